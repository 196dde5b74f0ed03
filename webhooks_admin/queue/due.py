"""Finds the deliveries that are next, at a cost that does not depend on the backlog behind them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from ..db.models import Endpoint, QueuedDelivery
from ..db.pipeline import Reply, Statement
from ..db.sql import Keys, Query, Record, Rows, first_rows, for_each, id_text, stored_like
from ..db.store import Transaction
from ..values.statuses import Priority
from ..values.times import to_micros
from . import ordering

_PRIORITIES = tuple(Priority)


class DueRow(Record):
    """What choosing a due delivery and making its attempt need of its row. Instants are microseconds since 1970."""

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
    token: str | None
    requeue_count: int
    dispatched_at: int | None
    is_head: bool | None  # of its line; None if it stands in none


DUE_ROWS = DueRow.select(QueuedDelivery, is_head=ordering.IS_HEAD)


class Tier(Record):
    """An endpoint's deliveries of one priority, from the instant `since` on."""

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
    return Statement(partial(for_each, source=rows.table, query=query, row_id=QueuedDelivery.id), DueRow)


_in_order = DUE_ROWS.where(*DUE_IN_TIER).order_by(QueuedDelivery.due_at, QueuedDelivery.id)
_FIRST_DUE = for_each_row(TIERS, first_rows(_in_order, bindparam("limit")))


@dataclass
class DueSince:
    """For each endpoint, an instant before which it is known to have nothing due, in microseconds since 1970.

    While another transaction holds a snapshot, as a backup does, PostgreSQL keeps the index entries of all that was
    sent since. Searching from this instant spares reading through them.
    """

    by_endpoint: dict[str, int] = field(default_factory=dict)
    others: int = 0
    lowered: dict[str, int] = field(default_factory=dict)  # since these were found

    def of(self, endpoint_id: str) -> int:
        return self.by_endpoint.get(endpoint_id, self.others)

    def lower(self, endpoint_id: str, since: int) -> None:
        if since < self.of(endpoint_id):
            self.by_endpoint[endpoint_id] = self.lowered[endpoint_id] = since

    def after(self, earlier: "DueSince") -> "DueSince":
        """These may have been found before `earlier` was last lowered, so that still counts."""
        self.by_endpoint |= {key: min(since, self.of(key)) for key, since in earlier.lowered.items()}
        return self


def first_due(tx: Transaction, endpoint_ids: Iterable[str], limit: int, since: DueSince | None = None) -> Reply[DueRow]:
    """Up to `limit` of each priority for each endpoint."""
    tiers = [Tier(key, priority, since.of(key) if since else 0) for key in endpoint_ids for priority in _PRIORITIES]
    return tx.send(_FIRST_DUE, {**TIERS.bind(tiers), "now": tx.now, "limit": limit})


def by_endpoint(rows: Iterable[DueRow]) -> dict[str, list[DueRow]]:
    """Each endpoint's, in the order in which they are to go."""
    grouped: dict[str, list[DueRow]] = {}
    for row in sorted(rows, key=lambda row: (row.priority, row.due_at, row.id)):
        grouped.setdefault(row.endpoint_id, []).append(row)
    return grouped


class DueEndpoint(NamedTuple):
    """An endpoint with something due, and what a worker needs to know to give it its turn."""

    id: str
    tenant: str
    prompt: bool | None


class _Holder(Record):
    endpoint_id: str
    tenant: str
    prompt: bool | None
    due_at: int | None


_TOKENS = Keys("tokens")
_HOLDERS = Statement(
    _Holder.select(
        QueuedDelivery,
        prompt=select(Endpoint.prompt).where(Endpoint.id == id_text(QueuedDelivery.endpoint_id)).scalar_subquery(),
        due_at=func.min(QueuedDelivery.due_at),
    )
    .where(_TOKENS.contains(QueuedDelivery.token), QueuedDelivery.token.is_not(None))
    .group_by(QueuedDelivery.endpoint_id, QueuedDelivery.tenant),
    _Holder,
)


def token_holders(tx: Transaction, tokens: Collection[str]) -> dict[DueEndpoint, int]:
    """The endpoints with a due delivery that still has one of these jobs' tokens, and since when that is due."""
    now, rows = to_micros(tx.now), tx.send(_HOLDERS, _TOKENS.of(tokens)).rows
    return {DueEndpoint(r.endpoint_id, r.tenant, r.prompt): r.due_at for r in rows if r.due_at and r.due_at <= now}
