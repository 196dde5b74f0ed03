"""Which endpoints a recovery takes, and the preview of what it would do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, literal, or_, select

from ..db.by_message import Table
from ..db.models import RETRYING, Endpoint, FinishedDelivery, QueuedDelivery, Tenant
from ..db.sql import Keys, stored_like
from ..db.store import Transaction
from ..errors import Invalid, quoted
from ..protocol.outcomes import ErrorCode
from ..queue.missed import is_missed
from ..queue.throttle import Throttle
from ..tenants.registry import refuse_if_being_erased
from ..values.names import clean_name
from ..values.statuses import DisabledReason
from . import selection as selecting
from .selection import Counts, Selection

WINDOW = 500  # endpoints looked at in one query
MOST_PREVIEWED = 50_000  # endpoints

_IDS = Keys("ids")


@dataclass(frozen=True)
class Scope:
    """What a recovery covers. `checked` makes one from what somebody typed."""

    since: datetime
    until: datetime | None = None
    tenant: str | None = None
    error_codes: Sequence[str] = ()

    @property
    def selection(self) -> Selection:
        return Selection(self.since, self.until, include_cancelled=True)

    def checked(self, tx: Transaction) -> "Scope":
        self.selection.check(tx.now)
        tenant = None if self.tenant is None else clean_name(self.tenant, "tenant")
        if tenant and tx.session.get(Tenant, tenant) is None:
            raise Invalid("tenant", f"there is no tenant {quoted(tenant)}.")
        if tenant:
            refuse_if_being_erased(tx, [tenant])
        return Scope(self.since, self.selection.end(tx.now), tenant, _clean_codes(self.error_codes))


@dataclass
class Preview:
    endpoints: int = 0
    enabled: int = 0  # of those
    paused: int = 0  # of those; they stay paused
    skipped_endpoints: int = 0
    retried: int = 0
    queued: int = 0
    skipped_pruned: int = 0
    capped: bool = False  # the counting stopped early, so there may be more of each
    takes: timedelta = field(default_factory=timedelta)  # at least: what the slowest endpoint's rate limit needs


class Affected(NamedTuple):
    endpoints: Sequence[Any]  # with `id`, `tenant`, `disabled_reason`, `paused_at` and `rate_limit_per_minute`
    cursor: str | None  # None after the last


def is_left_alone(endpoint: Any) -> bool:
    """Somebody, or the receiver itself, wanted it off."""
    return endpoint.disabled_reason in (DisabledReason.GONE, DisabledReason.MANUAL)


def affected_endpoints(tx: Transaction, scope: Scope, cursor: str, most: int = WINDOW) -> Affected:
    """The next that have a retrying or a missed delivery in the range. It may be none, with more still to come."""
    ahead = [Endpoint.id > cursor, *([] if scope.tenant is None else [Endpoint.tenant == scope.tenant])]
    last = tx.execute(select(Endpoint.id).where(*ahead).order_by(Endpoint.id).offset(WINDOW - 1).limit(1)).scalar()
    troubled = or_(_has_any(tx, scope, FinishedDelivery, is_missed()), _has_any(tx, scope, QueuedDelivery, RETRYING))
    query = select(
        Endpoint.id, Endpoint.tenant, Endpoint.disabled_reason, Endpoint.paused_at, Endpoint.rate_limit_per_minute
    )
    query = query.where(*ahead, *([Endpoint.id <= last] if last else []), Endpoint.deleted_at.is_(None), troubled)
    found = tx.execute(query.order_by(Endpoint.id).limit(most)).all()
    return Affected(found, found[-1].id if len(found) == most else last)


def _has_any(tx: Transaction, scope: Scope, table: Table, kind: Any) -> Any:
    """For a query of endpoints: whether one has a delivery of this kind in the scope."""
    own = select(table.error_code).where(table.endpoint_id == stored_like(table.endpoint_id, Endpoint.id), kind)
    in_range = own.where(selecting.created_within(scope.since, scope.selection.end(tx.now), table))
    # The OFFSET keeps the codes from being looked up in their own index, which holds every endpoint's.
    rows = in_range.correlate(Endpoint).offset(0).subquery().c
    with_code = [rows.error_code.in_(scope.error_codes)] if scope.error_codes else []
    return (
        select(literal(1)).select_from(rows.error_code.table).where(*with_code).limit(1).scalar_subquery().is_not(None)
    )


def preview(tx: Transaction, scope: Scope) -> Preview:
    scope, counts = scope.checked(tx), Preview()
    cursor: str | None = ""
    for _ in range(MOST_PREVIEWED // WINDOW):
        if cursor is None or counts.capped:
            return counts
        endpoints, cursor = affected_endpoints(tx, scope, cursor)
        taken = {endpoint.id: endpoint for endpoint in endpoints if not is_left_alone(endpoint)}
        counts.skipped_endpoints += len(endpoints) - len(taken)
        if taken:
            _count(tx, scope, taken, counts)
    counts.capped |= cursor is not None
    return counts


def _count(tx: Transaction, scope: Scope, endpoints: dict[str, Any], counts: Preview) -> None:
    most = selecting.MOST_COUNTED
    missed = selecting.count_missed_by_endpoint(
        tx, endpoints, scope.selection, most - counts.queued - counts.skipped_pruned
    )
    retries = select(QueuedDelivery.endpoint_id).where(RETRYING, _IDS.contains(QueuedDelivery.endpoint_id))
    rows = retries.limit(most - counts.retried).subquery().c
    retrying = dict(
        tx.execute(select(rows.endpoint_id, func.count()).group_by(rows.endpoint_id), _IDS.of(endpoints)).all()
    )
    for endpoint_id, endpoint in endpoints.items():
        own, retried = missed.get(endpoint_id, Counts(0, 0)), retrying.get(endpoint_id, 0)
        counts.endpoints += 1
        counts.enabled += endpoint.disabled_reason is not None
        counts.paused += endpoint.paused_at is not None
        counts.retried += retried
        counts.queued += own.queued
        counts.skipped_pruned += own.skipped_pruned
        limit = tx.settings.rate_limit(endpoint.tenant, endpoint.rate_limit_per_minute)
        takes = Throttle(limit).time_to_send(own.queued + retried)
        counts.takes = max(counts.takes, takes or timedelta(0))
    counts.capped = max(counts.queued + counts.skipped_pruned, counts.retried) >= most


def _clean_codes(typed: Sequence[str]) -> list[str]:
    codes = list(dict.fromkeys(" ".join(typed).replace(",", " ").lower().split()))
    if typed and not codes:
        # A script's empty variable must not widen the recovery to every endpoint.
        raise Invalid("error_codes", "is blank; name a code, or leave it out to take every endpoint.")
    for code in codes:
        if code not in set(ErrorCode):
            raise Invalid("error_codes", f"{quoted(code)} is not one of {', '.join(ErrorCode)}.")
    return codes
