"""Finds the endpoints that a recovery includes, and previews what the recovery would do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import literal, or_, select

from ..db.by_message import Table
from ..db.models import RETRYING, Endpoint, FinishedDelivery, QueuedDelivery, Tenant
from ..db.sql import stored_like
from ..db.store import Transaction
from ..errors import Invalid, quoted
from ..protocol.outcomes import ErrorCode
from ..queue.backlog import count_held_back
from ..queue.missed import is_missed
from ..queue.rows import read_gates
from ..queue.throttle import Throttle, rate_limit_of
from ..tenants.registry import refuse_if_being_erased
from ..values.names import clean_name
from ..values.statuses import DisabledReason
from . import selection as selecting
from .candidates import created_within
from .selection import Counts, Selection

WINDOW = 500  # one query examines at most this many endpoints
MOST_PREVIEWED = 50_000  # a preview examines at most this many endpoints


@dataclass(frozen=True)
class Scope:
    """The time range, tenant and error codes that a recovery covers."""

    since: datetime
    until: datetime | None = None
    tenant: str | None = None
    error_codes: Sequence[str] = ()

    @property
    def selection(self) -> Selection:
        return Selection(self.since, self.until, include_cancelled=True)

    def checked(self, tx: Transaction) -> "Scope":
        """Validate a scope that a user gave, and return it normalised and with a definite end time."""
        self.selection.check(tx.now)
        tenant = None if self.tenant is None else clean_name(self.tenant, "tenant")
        if tenant and tx.session.get(Tenant, tenant) is None:
            raise Invalid("tenant", f"there is no tenant {quoted(tenant)}.")
        if tenant:
            refuse_if_being_erased(tx, [tenant])
        return Scope(self.since, self.selection.end(tx.now), tenant, _clean_codes(self.error_codes))


@dataclass
class Preview:
    """The numbers of endpoints and deliveries that a recovery would affect if it started now."""

    endpoints: int = 0
    enabled: int = 0  # how many of `endpoints` the recovery would enable
    paused: int = 0  # how many of `endpoints` are paused; a recovery does not resume them
    skipped_endpoints: int = 0
    retried: int = 0
    queued: int = 0
    skipped_pruned: int = 0
    capped: bool = False  # true if counting stopped at a limit, so the real numbers may be higher
    takes: timedelta = field(default_factory=timedelta)  # the minimum duration, given the rate limits


class Affected(NamedTuple):
    """Some of the endpoints that a recovery affects, and the cursor at which the search continues."""

    endpoints: Sequence[Any]  # with `id`, `tenant`, `disabled_reason`, `paused_at` and the attributes of `Limited`
    cursor: str | None  # None when every endpoint has been examined


def is_skipped_by_recovery(endpoint: Any) -> bool:
    """Return whether the endpoint was disabled on purpose: by hand, or by a 410 response from its receiver."""
    return endpoint.disabled_reason in (DisabledReason.GONE, DisabledReason.MANUAL)


def affected_endpoints(tx: Transaction, scope: Scope, cursor: str, most: int = WINDOW) -> Affected:
    """Return up to `most` endpoints after `cursor` that have a retrying or a missed delivery within the scope.

    One call examines at most `WINDOW` endpoints, so the result can be empty while its cursor says that more remain.
    """
    ahead = [Endpoint.id > cursor, *([] if scope.tenant is None else [Endpoint.tenant == scope.tenant])]
    last = tx.execute(select(Endpoint.id).where(*ahead).order_by(Endpoint.id).offset(WINDOW - 1).limit(1)).scalar()
    troubled = or_(_has_any(tx, scope, FinishedDelivery, is_missed()), _has_any(tx, scope, QueuedDelivery, RETRYING))
    query = select(
        *(Endpoint.id, Endpoint.tenant, Endpoint.kind),
        *(Endpoint.disabled_reason, Endpoint.paused_at, Endpoint.rate_limit_per_minute),
        *(Endpoint.rate_limit_by_customer, Endpoint.planned_rate_limit.label("planned_rate_limit")),
    )
    query = query.where(*ahead, *([Endpoint.id <= last] if last else []), Endpoint.deleted_at.is_(None), troubled)
    found = tx.execute(query.order_by(Endpoint.id).limit(most)).all()
    return Affected(found, found[-1].id if len(found) == most else last)


def _has_any(tx: Transaction, scope: Scope, table: Table, kind: Any) -> Any:
    """Return a condition on `Endpoint`: it has a delivery in `table` that matches `kind` and is within the scope."""
    own = select(table.error_code).where(table.endpoint_id == stored_like(table.endpoint_id, Endpoint.id), kind)
    in_range = own.where(created_within(scope.since, scope.selection.end(tx.now), table))
    # The OFFSET stops the planner from using the index on error codes, which covers the deliveries of all endpoints.
    rows = in_range.correlate(Endpoint).offset(0).subquery().c
    with_code = [rows.error_code.in_(scope.error_codes)] if scope.error_codes else []
    return (
        select(literal(1)).select_from(rows.error_code.table).where(*with_code).limit(1).scalar_subquery().is_not(None)
    )


def preview(tx: Transaction, scope: Scope) -> Preview:
    """Count what a recovery with this scope would do, without changing anything."""
    scope, counts = scope.checked(tx), Preview()
    cursor: str | None = ""
    for _ in range(MOST_PREVIEWED // WINDOW):
        if cursor is None or counts.capped:
            return counts
        endpoints, cursor = affected_endpoints(tx, scope, cursor)
        taken = {endpoint.id: endpoint for endpoint in endpoints if not is_skipped_by_recovery(endpoint)}
        counts.skipped_endpoints += len(endpoints) - len(taken)
        if taken:
            _count(tx, scope, taken, counts)
    counts.capped |= cursor is not None
    return counts


def _count(tx: Transaction, scope: Scope, endpoints: dict[str, Any], counts: Preview) -> None:
    """Add these endpoints, and the deliveries that they missed or that are held back, to `counts`."""
    most = selecting.MOST_COUNTED
    missed = selecting.count_missed_by_endpoint(
        tx, endpoints, scope.selection, most - counts.queued - counts.skipped_pruned
    )
    held_back = count_held_back(tx, read_gates(tx, endpoints), most - counts.retried)
    for endpoint_id, endpoint in endpoints.items():
        own, retried = missed.get(endpoint_id, Counts(0, 0)), held_back.get(endpoint_id, 0)
        counts.endpoints += 1
        counts.enabled += endpoint.disabled_reason is not None
        counts.paused += endpoint.paused_at is not None
        counts.retried += retried
        counts.queued += own.queued
        counts.skipped_pruned += own.skipped_pruned
        takes = Throttle(rate_limit_of(endpoint, tx.settings)).time_to_send(own.queued + retried)
        counts.takes = max(counts.takes, takes or timedelta(0))
    counts.capped = max(counts.queued + counts.skipped_pruned, counts.retried) >= most


def _clean_codes(typed: Sequence[str]) -> list[str]:
    codes = list(dict.fromkeys(" ".join(typed).replace(",", " ").lower().split()))
    if typed and not codes:
        # A blank value, such as an unset variable in a script, must not widen the recovery to every endpoint.
        raise Invalid("error_codes", "is blank; name a code, or leave it out to include every endpoint.")
    for code in codes:
        if code not in set(ErrorCode):
            raise Invalid("error_codes", f"{quoted(code)} is not one of {', '.join(ErrorCode)}.")
    return codes
