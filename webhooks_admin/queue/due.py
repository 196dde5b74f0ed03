"""Finds an endpoint's next due deliveries, at a cost that does not depend on the size of the backlog behind them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, func, select, type_coerce

from ..db.models import Endpoint, QueuedDelivery
from ..db.pipeline import Reply, Statement
from ..db.sql import Keys, Query, Record, Rows, first_rows, for_each, id_text, stored_like
from ..db.store import Transaction
from ..values.statuses import Priority
from ..values.times import to_micros
from . import ordering
from .rows import GateRow

_PRIORITIES = tuple(Priority)


class DueRow(Record):
    """The columns of a due delivery that a worker needs to claim and send it. Times are microseconds since 1970."""

    priority: int
    due_at: int
    id: str
    endpoint_id: str
    message_id: str
    event_type: str
    payload_size: int
    series: int
    attempts: int
    scheduled_at: int | None
    dispatch_token: str | None
    requeue_count: int
    dispatched_at: int | None
    is_first: bool | None  # Whether it is the first of its ordering group. None if it is in no group.


DUE_ROWS = DueRow.select(QueuedDelivery, is_first=ordering.IS_FIRST)


class Tier(Record):
    """Selects one endpoint's deliveries of one priority that fell due at `since` or later."""

    endpoint_id: str
    priority: int
    since: int = 0


TIERS = Rows("tiers", Tier)
DUE_IN_TIER = (
    QueuedDelivery.endpoint_id == stored_like(QueuedDelivery.endpoint_id, TIERS["endpoint_id"]),
    QueuedDelivery.priority == TIERS["priority"],
    QueuedDelivery.due_at.between(TIERS["since"], bindparam("now", type_=QueuedDelivery.due_at.type)),
)


def for_each_row(rows: Rows, query: Query) -> Statement[DueRow]:
    """Build a statement that runs `query` once for each of `rows`, and returns all the deliveries found."""
    return Statement(partial(for_each, source=rows.table, query=query, row_id=QueuedDelivery.id), DueRow)


_in_order = DUE_ROWS.where(*DUE_IN_TIER).order_by(QueuedDelivery.due_at, QueuedDelivery.id)
_FIRST_DUE = for_each_row(TIERS, first_rows(_in_order, bindparam("limit")))


@dataclass
class DueSince:
    """For each endpoint, a time before which it is known to have no due delivery, in microseconds since 1970.

    While another transaction holds a snapshot, as a backup does, PostgreSQL keeps the index entries of every delivery
    that was sent since. Starting the search at this time avoids reading through those dead entries.
    """

    by_endpoint: dict[str, int] = field(default_factory=dict)
    others: int = 0
    lowered: dict[str, int] = field(default_factory=dict)  # The changes made since the last poll.

    def of(self, endpoint_id: str) -> int:
        return self.by_endpoint.get(endpoint_id, self.others)

    def lower(self, endpoint_id: str, since: int) -> None:
        if since < self.of(endpoint_id):
            self.by_endpoint[endpoint_id] = self.lowered[endpoint_id] = since

    def after(self, earlier: "DueSince") -> "DueSince":
        """Carry over the times that were lowered in `earlier`, since the poll may have run before they were lowered."""
        self.by_endpoint |= {key: min(since, self.of(key)) for key, since in earlier.lowered.items()}
        return self


def first_due(tx: Transaction, endpoint_ids: Iterable[str], limit: int, since: DueSince | None = None) -> Reply[DueRow]:
    """Read each endpoint's oldest due deliveries, up to `limit` of each priority."""
    tiers = [Tier(key, priority, since.of(key) if since else 0) for key in endpoint_ids for priority in _PRIORITIES]
    return tx.send(_FIRST_DUE, {**TIERS.bind(tiers), "now": tx.now, "limit": limit})


def by_endpoint(rows: Iterable[DueRow]) -> dict[str, list[DueRow]]:
    """Group the rows by endpoint, with each endpoint's rows in the order in which they are to be sent."""
    grouped: dict[str, list[DueRow]] = {}
    for row in sorted(rows, key=lambda row: (row.priority, row.due_at, row.id)):
        grouped.setdefault(row.endpoint_id, []).append(row)
    return grouped


class DueEndpoint(NamedTuple):
    """An endpoint that has a due delivery, with what a worker needs in order to share its slots fairly."""

    id: str
    tenant: str
    fast: bool | None  # Whether its last attempt succeeded quickly. None if it has never had an attempt.

    @classmethod
    def of(cls, row: GateRow) -> "DueEndpoint":
        return cls(row.id, row.tenant, row.last_attempt_was_fast)


_TOKENS = Keys("tokens")
_was_fast = select(Endpoint.last_attempt_was_fast).where(Endpoint.id == id_text(QueuedDelivery.endpoint_id))
_earliest = func.min(type_coerce(QueuedDelivery.due_at, BigInteger))
_WITH_TOKENS = Statement(
    select(QueuedDelivery.endpoint_id, QueuedDelivery.tenant, _was_fast.scalar_subquery(), _earliest)
    .where(_TOKENS.contains(QueuedDelivery.dispatch_token), QueuedDelivery.dispatch_token.is_not(None))
    .group_by(QueuedDelivery.endpoint_id, QueuedDelivery.tenant),
    lambda endpoint_id, tenant, fast, due_at: (DueEndpoint(endpoint_id, tenant, fast), due_at),
)


def endpoints_with_tokens(tx: Transaction, dispatch_tokens: Collection[str]) -> list[tuple[DueEndpoint, int]]:
    """Return the endpoints whose due deliveries still have one of these tokens, and when the first of them fell due."""
    now, rows = to_micros(tx.now), tx.send(_WITH_TOKENS, _TOKENS.of(dispatch_tokens)).rows
    return [(endpoint, due_at) for endpoint, due_at in rows if due_at and due_at <= now]
