"""The rules that span all the endpoints of one tenant: their number and rate, unique uids, and the size of filters."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from ..access.actors import is_customer
from ..db.dialects import violates_unique_index
from ..db.models import Endpoint, Tenant
from ..db.sql import Keys
from ..db.store import Transaction
from ..errors import Invalid
from ..queue.throttle import exceeds
from ..shaping.filters import count_conditions

# Every batch of messages that names a tenant is checked against the tenant's filters, so large filters also slow down
# the other tenants' messages in that batch.
MAX_CONDITIONS_PER_TENANT = 500

_TENANTS = Keys("tenants")
_COUNTS = (
    select(Endpoint.tenant, func.count())
    .where(_TENANTS.contains(Endpoint.tenant), Endpoint.deleted_at.is_(None))
    .group_by(Endpoint.tenant)
)


class UidTaken(Invalid):
    """Another endpoint of the tenant has this uid. The caller must roll back its transaction or savepoint."""


def _uid_taken() -> UidTaken:
    return UidTaken("uid", "is already used by another endpoint of this tenant.")


def check_uid_is_free(tx: Transaction, tenant: str, uid: str) -> None:
    """Raise `UidTaken` before anything is written. The unique index still decides between two concurrent saves."""
    same = Endpoint.uid == uid, Endpoint.tenant == tenant, Endpoint.deleted_at.is_(None)
    if tx.execute(select(Endpoint.id).where(*same)).first():
        raise _uid_taken()


@contextmanager
def refusing_duplicate_uid() -> Iterator[None]:
    """Raise `UidTaken` if the database rejects an endpoint that the block writes because its uid is in use."""
    try:
        yield
    except IntegrityError as error:
        if not violates_unique_index(error, "ix_endpoints_uid"):
            raise
        raise _uid_taken() from None


def count_by_tenant(tx: Transaction, tenants: Iterable[str]) -> Counter[str]:
    """Return how many endpoints each of the tenants has, not counting deleted endpoints."""
    return Counter(dict(tx.execute(_COUNTS, _TENANTS.of(tenants)).all()))


def planned_maximums(tx: Transaction, tenants: Iterable[str]) -> dict[str, int]:
    """Return `max_endpoints` for each of the tenants whose plan has it."""
    planned = select(Tenant.id, Tenant.max_endpoints).where(_TENANTS.contains(Tenant.id), Tenant.max_endpoints > 0)
    return dict(tx.execute(planned, _TENANTS.of(tenants)).all())


def check_endpoint_limit(tx: Transaction, existing: int, planned: int | None) -> None:
    """Raise `Invalid` if nobody may add another endpoint to a tenant that has `existing` endpoints.

    A plan's maximum, `planned`, can only raise this limit. A lower one binds customers alone: see `check_plan_maximum`.
    """
    if existing >= (limit := max(tx.settings.max_endpoints_per_tenant, planned or 0)):
        source = (
            "The limit is max_endpoints in its plan."
            if planned == limit
            else "The setting is max_endpoints_per_tenant."
        )
        raise Invalid("tenant", f"has {limit:,} endpoints already; delete one first.", hint=source)


def check_plan_maximum(tx: Transaction, tenant: str, planned: int) -> None:
    """Raise `Invalid` if the tenant has more endpoints than its plan allows.

    Call this function after a customer's new endpoint has been written, and roll the transaction back if it raises.
    """
    # Of two concurrent additions, the second waits here until the first has committed, and then counts both.
    tx.store.database.lock_name(tx.connection, f"endpoints of {tenant}")
    if count_by_tenant(tx, [tenant])[tenant] > planned:
        raise Invalid("tenant", f"has as many endpoints as its plan allows, which is {planned:,}; delete one first.")


def planned_rate_limit(tx: Transaction, tenant: str) -> int | None:
    return tx.execute(select(Tenant.rate_limit_per_minute).where(Tenant.id == tenant)).scalar()


def check_customers_rate_limit(limit: int | None, planned: int | None) -> None:
    """Raise `Invalid` if a customer may not give an endpoint this rate limit, because the plan's is lower."""
    if limit is not None and exceeds(limit, planned):
        raise Invalid(
            "rate_limit_per_minute", f"must be from 1 to {planned:,}, which is the most that the plan allows."
        )


def throttle_left_behind(tx: Transaction, tenant: str) -> datetime | None:
    """Return the latest `rate_limit_due_at` of the tenant's deleted endpoints.

    A customer's new endpoint starts from there, so that deleting an endpoint and adding it again gives no new burst.
    """
    deleted = Endpoint.tenant == tenant, Endpoint.deleted_at.is_not(None)
    return tx.execute(select(func.max(Endpoint.rate_limit_due_at)).where(*deleted)).scalar()


def check_condition_limit(tx: Transaction, tenant: str, old_filter: str | None, new_filter: str | None) -> None:
    """Raise `Invalid` if a customer has just added filter conditions and the tenant's total is over the limit.

    A customer is a portal link or an API key that is tied to a tenant. Operators and other keys have no such limit.
    The filters of paused and disabled endpoints count too, so resuming or enabling an endpoint needs no check.

    Call this function after the endpoint's row has been written, and roll the transaction back if it raises.
    """
    if count_conditions(new_filter) <= count_conditions(old_filter) or not is_customer(tx):
        return
    # Of two concurrent saves, the second waits here until the first has committed, and then counts both. Locking the
    # tenant's row instead could deadlock: an erasure locks that row before the endpoints, and an edit after one.
    tx.store.database.lock_name(tx.connection, f"filters of {tenant}")
    filters = select(Endpoint.filter).where(
        Endpoint.tenant == tenant, Endpoint.deleted_at.is_(None), Endpoint.filter.is_not(None)
    )
    # Every filter has at least one condition, so one row more than the limit is enough to decide.
    stored = tx.execute(filters.limit(MAX_CONDITIONS_PER_TENANT + 1)).scalars()
    if sum(map(count_conditions, stored)) > MAX_CONDITIONS_PER_TENANT:
        raise Invalid(
            "filter",
            f"would bring the filters of all your endpoints to more than {MAX_CONDITIONS_PER_TENANT} conditions in "
            "total. Remove conditions from this filter or from another endpoint's; a whole $in list counts as one.",
            hint="The limit does not apply to an operator, or to a key that is not tied to a tenant.",
        )
