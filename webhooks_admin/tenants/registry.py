"""Creates, finds and lists tenants. A tenant is created automatically the first time that its name is used."""

from collections.abc import Iterable, Mapping

from sqlalchemy import func, select

from ..db.models import Erasure, Tenant
from ..db.paging import PAGE_SIZE, NewestName, Page, fetch_page
from ..db.sql import Keys, has_text, upsert
from ..db.store import Store, Transaction
from ..errors import Conflict, NotFound, quoted

NAMES = Keys("names")
_EXISTING = select(Tenant.id, Erasure.id).outerjoin(Erasure).where(NAMES.contains(Tenant.id))
_BEING_ERASED = select(Erasure.tenant).where(NAMES.contains(Erasure.tenant))


def _refusal(tenant: str, place: str | None = None) -> Conflict:
    cause = f"The tenant {tenant} is being erased. Its id can be used again once the erasure has finished."
    field = f"{place}.tenant" if place else ""
    return Conflict("tenant_being_erased", f"{field}: {cause}" if field else cause, field=field)


def being_erased(tx: Transaction, names: Iterable[str]) -> set[str]:
    """Return the names, among `names`, of the tenants that are currently being erased."""
    return set(tx.execute(_BEING_ERASED, NAMES.of(names)).scalars())


def refuse_if_being_erased(tx: Transaction, names: Iterable[str]) -> None:
    """Raise `Conflict` if any of the named tenants is currently being erased."""
    if erased := being_erased(tx, names):
        raise _refusal(min(erased))


def refuse_if_recently_seen_being_erased(store: Store, name: str) -> None:
    """Raise `Conflict` if this process refused the tenant within the last second and it is still being erased.

    Call this before a message joins a transaction that other publishes share, because a refusal inside that transaction
    rolls all of them back. For any other tenant it makes no query.
    """
    if ("being erased", name) in store.cache.at(store.clock()):
        with store.read() as tx:
            refuse_if_being_erased(tx, [name])


def ensure_tenants(tx: Transaction, names: Iterable[str], places: Mapping[str, str | None] | None = None) -> None:
    """Create the named tenants that do not exist yet. Call this before storing anything that belongs to a tenant.

    Raises `Conflict` if one of the tenants is being erased. `places` maps a tenant's name to its position in a batch
    request, so that the error can point at the entry.
    """
    unknown = set(names)
    for name, erasure_id in tx.execute(_EXISTING, NAMES.of(unknown)).all() if unknown else ():
        if erasure_id:
            tx.store.cache.at(tx.now)["being erased", name] = True
            raise _refusal(name, places[name] if places else None)
        unknown.remove(name)
    if unknown:
        # The rows are inserted in sorted order, so that concurrent batches wait for each other and do not deadlock.
        rows = [{"id": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, Tenant).on_conflict_do_nothing(), rows)


def find_tenant(tx: Transaction, name: str, *, lock: bool = False) -> Tenant:
    if (tenant := tx.session.get(Tenant, name, with_for_update={"key_share": True} if lock else None)) is None:
        raise NotFound(f"There is no tenant {quoted(name)}.", hint="Tenant ids are case-sensitive.")
    return tenant


def names_of(tx: Transaction, ids: Iterable[str]) -> dict[str, str | None]:
    """Return the `name` of each of these tenants that exists, by its id."""
    return dict(tx.execute(select(Tenant.id, Tenant.name).where(NAMES.contains(Tenant.id)), NAMES.of(ids)).all())


def ids_by_name(tx: Transaction, name: str, limit: int) -> list[str]:
    """Return the ids of the tenants that have this whole `name`, in any letter case."""
    named = select(Tenant.id).where(func.length(Tenant.name) == len(name), has_text(Tenant.name, name))
    return list(tx.execute(named.order_by(Tenant.id).limit(limit)).scalars())


def list_tenants(
    tx: Transaction, only: str | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Tenant]:
    """Return a page of tenants, newest first. With `only`, the page holds at most the tenant of that name."""
    query = select(Tenant) if only is None else select(Tenant).where(Tenant.id == only)
    return fetch_page(tx, query, NewestName(Tenant.id), cursor, limit)
