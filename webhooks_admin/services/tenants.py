"""Tenants, which come into being on first use."""

from collections.abc import Iterable

from sqlalchemy import select

from ..storage.models import Tenant
from ..storage.sql import Keys, upsert
from ..storage.store import Transaction
from .paging import PAGE_SIZE, Page, page_by_name

_NAMES = Keys("names")
_EXISTING = select(Tenant.id).where(_NAMES.hold(Tenant.id))


def ensure_tenants(tx: Transaction, names: Iterable[str]) -> None:
    recent = tx.store.recent.at(tx.now)
    unknown = {name for name in names if ("tenant", name) not in recent}
    if not unknown:
        return
    for name in tx.execute(_EXISTING, _NAMES.of(unknown)).scalars().all():
        recent["tenant", name] = True
        unknown.remove(name)
    if unknown:
        # In order, so that racing batches wait for each other and do not deadlock.
        rows = [{"id": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, Tenant).on_conflict_do_nothing(), rows)


def list_tenants(
    tx: Transaction, only: str | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Tenant]:
    query = select(Tenant) if only is None else select(Tenant).where(Tenant.id == only)
    return page_by_name(tx, query, Tenant.id, cursor, limit)
