"""Tenants, which come into being on first use."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import func, select

from ...storage.models import Endpoint, Tenant
from ...storage.sql import Keys, upsert
from ...storage.store import Transaction
from ..paging import PAGE_SIZE, Alphabetical, NewestName, Page, fetch_page
from .states import NEEDING_ATTENTION, in_state

_NAMES = Keys("names")
_EXISTING = select(Tenant.id).where(_NAMES.contains(Tenant.id))


def ensure_tenants(tx: Transaction, names: Iterable[str]) -> None:
    cache = tx.store.cache.at(tx.now)
    unknown = {name for name in names if ("tenant", name) not in cache}
    if not unknown:
        return
    for name in tx.execute(_EXISTING, _NAMES.of(unknown)).scalars().all():
        cache["tenant", name] = True
        unknown.remove(name)
    if unknown:
        # In order, so that racing batches wait for each other and do not deadlock.
        rows = [{"id": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, Tenant).on_conflict_do_nothing(), rows)


def list_tenants(
    tx: Transaction, only: str | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Tenant]:
    query = select(Tenant) if only is None else select(Tenant).where(Tenant.id == only)
    return fetch_page(tx, query, NewestName(Tenant.id), cursor, limit)


class TenantSummary(NamedTuple):
    tenant: Tenant
    endpoints: int
    troubled: int


def find_tenants(tx: Transaction, text: str = "", after: str = "", limit: int = PAGE_SIZE) -> Page[TenantSummary]:
    """By name."""
    query = select(Tenant).where(Tenant.id.icontains(text, autoescape=True))
    page = fetch_page(tx, query, Alphabetical(Tenant.id), after, limit)
    counts = (
        select(Endpoint.tenant, func.count(), func.count().filter(in_state(*NEEDING_ATTENTION)))
        .where(_NAMES.contains(Endpoint.tenant), Endpoint.deleted_at.is_(None))
        .group_by(Endpoint.tenant)
    )
    found = {name: figures for name, *figures in tx.execute(counts, _NAMES.of(tenant.id for tenant in page.items))}
    return Page([TenantSummary(tenant, *found.get(tenant.id, (0, 0))) for tenant in page.items], page.next_cursor)
