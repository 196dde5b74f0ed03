"""Which deliveries a bulk redelivery takes: counted beforehand, and read a chunk at a time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, false, func, literal, or_, select, union_all

from ..db.by_message import Table, deliveries_of
from ..db.models import (
    FAILED_OR_CANCELLED,
    Endpoint,
    FinishedDelivery,
    Message,
    Payload,
    QueuedDelivery,
    Recovery,
    Redelivery,
)
from ..db.sql import Keys, along_index, id_text
from ..db.store import Transaction
from ..errors import Invalid
from ..queue.missed import is_missed
from ..queue.transitions import Fanout, Recipient
from ..values.ids import id_floor
from ..values.names import wants
from ..values.statuses import Priority, RedeliveryStatus, Status
from ..values.times import MICROSECOND, check_past, check_range, rfc3339
from . import filtering

# A preview stops after so many rows, which takes about a second.
MOST_COUNTED, MOST_REPLAY_MESSAGES = 200_000, 50_000
_PREVIEW_CHUNK = 5000
# A batch's messages are stamped up to a millisecond after its transaction began.
_JUST_PUBLISHED = timedelta(seconds=1)

_IDS = Keys("ids")


@dataclass(frozen=True)
class Selection:
    """What somebody asks to have sent again. The range goes by when the messages were published."""

    since: datetime
    until: datetime | None = None
    include_cancelled: bool = False
    replay: bool = False  # also the messages that the endpoint wants and has no delivery of
    include_succeeded: bool = False

    @classmethod
    def for_replay(cls, since: datetime, until: datetime | None = None, include_succeeded: bool = False) -> "Selection":
        return cls(since, until, include_cancelled=True, replay=True, include_succeeded=include_succeeded)

    def end(self, now: datetime) -> datetime:
        """Never past the start of the run, which would chase live traffic for ever if the receiver still failed."""
        return min(self.until or now + _JUST_PUBLISHED, now + _JUST_PUBLISHED)

    def check(self, now: datetime, *, may_be_empty: bool = False) -> None:
        check_range(self.since, self.until)
        if may_be_empty:
            return
        if self.since == self.until:
            raise Invalid("until", f"the range is empty: it ends when it starts ({rfc3339(self.since)}).")
        check_past(self.since, "since", now)


@dataclass(frozen=True)
class Counts:
    queued: int
    skipped_pruned: int
    capped: bool = False  # the counting stopped early, so there may be more


class Taken(NamedTuple):
    """A delivery to start again, or with `fanout` one to make."""

    message_id: str
    pruned: bool
    delivery_id: str | None = None
    fanout: Fanout | None = None


class Chunk(NamedTuple):
    taken: list[Taken]
    cursor: str | None  # None after the last


def untouched_since(endpoint_id: Any, now: datetime, overlapping_since: datetime | None = None) -> Any:
    """What was redelivered after this belongs to a run that overlaps a new one, which must leave it alone."""
    of_running_recovery = select(Recovery.status).where(Recovery.id == Redelivery.recovery_id).scalar_subquery()
    overlaps = [Redelivery.status == RedeliveryStatus.RUNNING, of_running_recovery == RedeliveryStatus.RUNNING]
    if overlapping_since:
        overlaps.append(Redelivery.ended_at >= overlapping_since)
    earliest = select(func.min(Redelivery.untouched_since)).where(Redelivery.endpoint_id == endpoint_id, or_(*overlaps))
    return func.coalesce(earliest.scalar_subquery(), literal(now, Redelivery.untouched_since.type))


def created_within(since: datetime, until: datetime, table: Table = FinishedDelivery) -> ColumnElement[bool]:
    return and_(table.id >= id_floor("dlv", since), table.id < id_floor("dlv", until))


def count_missed_by_endpoint(
    tx: Transaction, endpoint_ids: Collection[str], selection: Selection, most: int
) -> dict[str, Counts]:
    """What runs that start now would count, for the endpoints that have any. It stops after `most` in all."""
    own = FinishedDelivery.endpoint_id
    wanted = (
        select(own, _is_pruned().label("pruned"))
        .where(_IDS.contains(own), created_within(selection.since, selection.end(tx.now)))
        .where(
            is_missed(include_cancelled=selection.include_cancelled), _untouched(untouched_since(id_text(own), tx.now))
        )
        .limit(most)
        .subquery()
        .c
    )
    query = select(wanted.endpoint_id, func.count(), func.count().filter(wanted.pruned)).group_by(wanted.endpoint_id)
    rows = tx.execute(query, _IDS.of(endpoint_ids)).all()
    capped = sum(total for _, total, _ in rows) >= most
    return {endpoint_id: Counts(total - pruned, pruned, capped) for endpoint_id, total, pruned in rows}


def count_replay(tx: Transaction, run: Redelivery, endpoint: Endpoint) -> Counts:
    cursor: str | None = run.cursor
    total = pruned = 0
    for _ in range(MOST_REPLAY_MESSAGES // _PREVIEW_CHUNK):
        if cursor is not None:
            taken, end = _replay_chunk(tx, run, endpoint, cursor, _PREVIEW_CHUNK)
            if endpoint.filter:
                passed = filtering.check(filtering.payloads_to_check(tx, taken, endpoint.filter), endpoint.filter)
                taken, end = filtering.narrowed(taken, cursor, end, passed)
            cursor = end
            total, pruned = total + len(taken), pruned + sum(each.pruned for each in taken)
    return Counts(total - pruned, pruned, capped=cursor is not None)


def next_chunk(tx: Transaction, run: Redelivery, endpoint: Endpoint, size: int) -> Chunk:
    """What the run takes of the next `size` rows."""
    if run.replay:
        return _replay_chunk(tx, run, endpoint, run.cursor, size)
    ahead = select(
        FinishedDelivery.id, FinishedDelivery.message_id, _is_pruned().label("pruned"), _is_wanted(run).label("wanted")
    ).where(
        FinishedDelivery.endpoint_id == run.endpoint_id,
        FAILED_OR_CANCELLED,
        FinishedDelivery.id > run.cursor,
        FinishedDelivery.id < id_floor("dlv", run.until),
    )
    rows = tx.execute(ahead.order_by(FinishedDelivery.id).limit(size)).all()
    taken = [Taken(row.message_id, row.pruned, delivery_id=row.id) for row in rows if row.wanted]
    return Chunk(taken, rows[-1].id if len(rows) == size else None)


def _replay_chunk(tx: Transaction, run: Redelivery, endpoint: Endpoint, cursor: str, size: int) -> Chunk:
    payload_size = select(Payload.size).where(Payload.message_id == Message.id).scalar_subquery()
    ahead = select(Message.id, Message.event_type, Message.created_at, Message.ordering_key, payload_size.label("size"))
    ahead = ahead.where(Message.id > cursor, Message.id < id_floor("msg", run.until))
    messages = tx.execute(along_index(ahead, Message.tenant, run.tenant, Message.id).limit(size)).all()
    if not messages:
        return Chunk([], None)
    span = messages[0].created_at, messages[-1].created_at + MICROSECOND
    # One statement reads both tables, so that no delivery is missed as it moves from one to the other.
    existing = union_all(
        select(FinishedDelivery.id, FinishedDelivery.message_id, _is_wanted(run).label("wanted")).where(
            FinishedDelivery.endpoint_id == endpoint.id, created_within(*span)
        ),
        select(QueuedDelivery.id, QueuedDelivery.message_id, false()).where(
            QueuedDelivery.endpoint_id == endpoint.id, created_within(*span, QueuedDelivery)
        ),
    )
    deliveries = {row.message_id: row for row in tx.execute(select(existing.subquery()))}
    # A test message is known by its one delivery.
    others = deliveries_of(
        tx, {message.id for message in messages} - deliveries.keys(), "message_id", "priority", each=1
    )
    tests = {row.message_id for row in others if row.priority == Priority.TEST}

    taken, recipients = [], [Recipient.of(endpoint)]
    wanted_types = {name for name in {message.event_type for message in messages} if wants(endpoint.event_types, name)}
    for message in messages:
        if delivery := deliveries.get(message.id):
            if delivery.wanted:
                taken.append(Taken(message.id, message.size is None, delivery_id=delivery.id))
        elif message.id not in tests and message.event_type in wanted_types:
            fanout = Fanout(
                message_id=message.id,
                tenant=run.tenant,
                event_type=message.event_type,
                created_at=message.created_at,
                payload_size=message.size or 0,
                ordering_key=message.ordering_key,
                recipients=recipients,
            )
            taken.append(Taken(message.id, message.size is None, fanout=fanout))
    return Chunk(taken, messages[-1].id if len(messages) == size else None)


def _is_wanted(run: Redelivery) -> ColumnElement[bool]:
    wanted = is_missed(include_cancelled=run.include_cancelled)
    if run.include_succeeded:
        wanted |= (FinishedDelivery.status == Status.SUCCEEDED) & (FinishedDelivery.priority != Priority.TEST)
    return and_(wanted, _untouched(run.untouched_since))


def _untouched(since: Any) -> ColumnElement[bool]:
    return or_(FinishedDelivery.redelivered_at.is_(None), FinishedDelivery.redelivered_at < since)


def _is_pruned() -> Any:
    return select(Payload.size).where(Payload.message_id == FinishedDelivery.message_id).scalar_subquery().is_(None)
