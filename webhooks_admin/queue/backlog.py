"""Counts the deliveries that are waiting, and finds how long the oldest has waited."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, func, literal_column, or_, select

from ..db.models import QUEUED_AT, RETRYING, Endpoint, QueuedDelivery
from ..db.store import Transaction
from ..values.statuses import Priority
from .gate import Gate
from .ordering import FIRST_IS_RETRYING
from .overdue import most_overdue
from .rows import IDS, GateRow


def count(tx: Transaction, *conditions: Any, cap: int | None) -> int:
    """Count the rows that meet `conditions`, and stop counting at `cap`."""
    rows = select(literal_column("1")).where(*conditions).limit(cap).subquery()
    return tx.execute(select(func.count()).select_from(rows)).scalar_one()


def backlog(tx: Transaction, cap: int | None = None, endpoint_id: str | None = None) -> int:
    """Count the pending and retrying deliveries, whether or not they are due yet."""
    own = [] if endpoint_id is None else [QueuedDelivery.endpoint_id == endpoint_id]
    return count(tx, QueuedDelivery.claim_expires_at.is_(None), *own, cap=cap)


def oldest_due(tx: Transaction) -> datetime | None:
    """Return when the longest-waiting delivery fell due. Pauses, open breakers and pull endpoints are ignored."""
    return min(most_overdue(tx, tx.now, 1).values(), default=None)


class HeldBack(NamedTuple):
    """Describes the waiting deliveries of an endpoint that "retry now" or a recovery lets go.

    These are its retries, and the deliveries that wait behind a retry in an ordering group. While the circuit breaker
    or a Retry-After holds the whole endpoint, they are all its waiting deliveries. An old backlog that is being
    cancelled is never among them.
    """

    wholly: bool
    ordered: bool
    cancelling_before: datetime | None

    @classmethod
    def at(cls, tx: Transaction, endpoint: Endpoint | GateRow) -> "HeldBack":
        wholly = Gate(endpoint, tx.settings).breaker_open or (endpoint.held_until or tx.now) > tx.now
        return cls(wholly, endpoint.ordered, endpoint.cancelling_before)

    def condition(self) -> ColumnElement[bool]:
        waiting = QueuedDelivery.claim_expires_at.is_(None)
        if self.wholly:
            held = and_(waiting, QueuedDelivery.priority != Priority.TEST)
        else:
            held = and_(waiting, or_(RETRYING, FIRST_IS_RETRYING)) if self.ordered else and_(RETRYING)
        return and_(held, self.cancelling_before < QUEUED_AT) if self.cancelling_before else held


def count_held_back(tx: Transaction, endpoints: Iterable[Endpoint | GateRow], cap: int | None = None) -> dict[str, int]:
    """Count, by endpoint id, the deliveries that are `HeldBack`. Counting stops at `cap` deliveries in total."""
    alike: dict[HeldBack, list[str]] = defaultdict(list)
    for endpoint in endpoints:
        alike[HeldBack.at(tx, endpoint)].append(endpoint.id)
    counts: dict[str, int] = {}
    for held_back, endpoint_ids in alike.items():
        own = select(QueuedDelivery.endpoint_id).where(IDS.contains(QueuedDelivery.endpoint_id), held_back.condition())
        rows = own.limit(cap and cap - sum(counts.values())).subquery().c
        by_endpoint = select(rows.endpoint_id, func.count()).group_by(rows.endpoint_id)
        counts |= dict(tx.execute(by_endpoint, IDS.of(endpoint_ids)).all())
    return counts
