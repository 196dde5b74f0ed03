"""Tenants, which come into being on first use."""

from collections.abc import Iterable, Mapping

from sqlalchemy import select

from ..db.models import Erasure, Tenant
from ..db.paging import PAGE_SIZE, NewestName, Page, fetch_page
from ..db.sql import Keys, upsert
from ..db.store import Store, Transaction
from ..errors import Conflict, NotFound, quoted

NAMES = Keys("names")
_EXISTING = select(Tenant.id, Erasure.id).outerjoin(Erasure).where(NAMES.contains(Tenant.id))
_BEING_ERASED = select(Erasure.tenant).where(NAMES.contains(Erasure.tenant))


def _refusal(tenant: str, place: str | None = None) -> Conflict:
    cause = f"The tenant {tenant} is being erased. Once that has ended, its id can be used afresh."
    field = f"{place}.tenant" if place else ""
    return Conflict("tenant_being_erased", f"{field}: {cause}" if field else cause, field=field)


def being_erased(tx: Transaction, names: Iterable[str]) -> set[str]:
    return set(tx.execute(_BEING_ERASED, NAMES.of(names)).scalars())


def refuse_if_being_erased(tx: Transaction, names: Iterable[str]) -> None:
    if erased := being_erased(tx, names):
        raise _refusal(min(erased))


def refuse_early(store: Store, name: str) -> None:
    """For a tenant that has just been refused. Its next publish would spoil a commit that it shares with others."""
    if ("being erased", name) in store.cache.at(store.clock()):
        with store.read() as tx:
            refuse_if_being_erased(tx, [name])


def ensure_tenants(tx: Transaction, names: Iterable[str], places: Mapping[str, str | None] | None = None) -> None:
    """For whoever adds something to them, so it refuses one that is being erased, with its place in a batch."""
    unknown = set(names)
    for name, erasure_id in tx.execute(_EXISTING, NAMES.of(unknown)).all() if unknown else ():
        if erasure_id:
            tx.store.cache.at(tx.now)["being erased", name] = True
            raise _refusal(name, places[name] if places else None)
        unknown.remove(name)
    if unknown:
        # In order, so that racing batches wait for each other and do not deadlock.
        rows = [{"id": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, Tenant).on_conflict_do_nothing(), rows)


def find_tenant(tx: Transaction, name: str) -> Tenant:
    if (tenant := tx.session.get(Tenant, name)) is None:
        raise NotFound(f"There is no tenant {quoted(name)}.", hint="Tenant ids are case-sensitive.")
    return tenant


def list_tenants(
    tx: Transaction, only: str | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Tenant]:
    query = select(Tenant) if only is None else select(Tenant).where(Tenant.id == only)
    return fetch_page(tx, query, NewestName(Tenant.id), cursor, limit)
