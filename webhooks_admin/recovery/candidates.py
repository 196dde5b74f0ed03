"""Reads the deliveries and messages that a redelivery run should queue, one chunk at a time."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, false, func, literal, or_, select, union_all

from ..db.by_message import Table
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
from ..db.sql import along_index
from ..db.store import Transaction
from ..queue.missed import is_missed
from ..queue.transitions import Fanout, Recipient
from ..values.ids import id_floor
from ..values.names import wants
from ..values.statuses import Priority, RedeliveryStatus, Status
from ..values.times import MICROSECOND


class Candidate(NamedTuple):
    """A message that a run should send to its endpoint.

    If the endpoint already has a delivery of the message, `delivery_id` names that delivery. Otherwise `fanout`
    describes the delivery to create. `pruned` says that the payload is gone, so the message cannot be sent.
    """

    message_id: str
    pruned: bool
    delivery_id: str | None = None
    fanout: Fanout | None = None
    # Only a replay sets these two. It resends an existing delivery even if the endpoint no longer subscribes to it.
    payload_size: int = 0
    subscribed: bool = True


class Chunk(NamedTuple):
    """The candidates that were found in one stretch of rows, and the cursor at which the next stretch starts."""

    candidates: list[Candidate]
    cursor: str | None  # None when the run's range has been read to its end


def untouched_since(endpoint_id: Any, now: datetime, overlapping_since: datetime | None = None) -> Any:
    """Return an SQL expression for the time after which a new run must not resend a delivery again.

    A delivery that was redelivered after that time was queued by another run of the endpoint that overlaps the new run.
    The time is the earliest `untouched_since` of the overlapping runs, or `now` if there are none. A run overlaps if it
    or its recovery is still running, or if it ended at or after `overlapping_since`.
    """
    of_running_recovery = select(Recovery.status).where(Recovery.id == Redelivery.recovery_id).scalar_subquery()
    overlaps = [Redelivery.status == RedeliveryStatus.RUNNING, of_running_recovery == RedeliveryStatus.RUNNING]
    if overlapping_since:
        overlaps.append(Redelivery.ended_at >= overlapping_since)
    earliest = select(func.min(Redelivery.untouched_since)).where(Redelivery.endpoint_id == endpoint_id, or_(*overlaps))
    return func.coalesce(earliest.scalar_subquery(), literal(now, Redelivery.untouched_since.type))


def created_within(since: datetime, until: datetime, table: Table = FinishedDelivery) -> ColumnElement[bool]:
    """Return the condition for the deliveries that were created from `since` up to, but not including, `until`."""
    return and_(table.id >= id_floor("dlv", since), table.id < id_floor("dlv", until))


def next_chunk(tx: Transaction, run: Redelivery, endpoint: Endpoint, size: int) -> Chunk:
    """Read the run's next `size` rows, and return the candidates among them."""
    if run.replay:
        return replay_chunk(tx, run, endpoint, run.cursor, size)
    ahead = select(
        FinishedDelivery.id, FinishedDelivery.message_id, is_pruned().label("pruned"), _is_wanted(run).label("wanted")
    ).where(
        FinishedDelivery.endpoint_id == run.endpoint_id,
        FAILED_OR_CANCELLED,
        FinishedDelivery.id > run.cursor,
        FinishedDelivery.id < id_floor("dlv", run.until),
    )
    rows = tx.execute(ahead.order_by(FinishedDelivery.id).limit(size)).all()
    candidates = [Candidate(row.message_id, row.pruned, delivery_id=row.id) for row in rows if row.wanted]
    return Chunk(candidates, rows[-1].id if len(rows) == size else None)


def replay_chunk(tx: Transaction, run: Redelivery, endpoint: Endpoint, cursor: str, size: int) -> Chunk:
    """Read the tenant's next `size` messages after `cursor`, and return a replay's candidates among them.

    The endpoint's payload filter is not applied here; see `filtering`.
    """
    payload_size = select(Payload.size).where(Payload.message_id == Message.id).scalar_subquery()
    ahead = select(Message.id, Message.event_type, Message.created_at, Message.ordering_key, payload_size.label("size"))
    ahead = ahead.add_columns((Message.is_test | Message.retracted).label("left_out"))
    ahead = ahead.where(Message.id > cursor, Message.id < id_floor("msg", run.until))
    messages = tx.execute(along_index(ahead, Message.tenant, run.tenant, Message.id).limit(size)).all()
    if not messages:
        return Chunk([], None)
    span = messages[0].created_at, messages[-1].created_at + MICROSECOND
    # One statement reads both the queue and the history, so that a delivery that is moving between them is found.
    existing = union_all(
        select(FinishedDelivery.id, FinishedDelivery.message_id, _is_wanted(run).label("wanted")).where(
            FinishedDelivery.endpoint_id == endpoint.id, created_within(*span)
        ),
        select(QueuedDelivery.id, QueuedDelivery.message_id, false()).where(
            QueuedDelivery.endpoint_id == endpoint.id, created_within(*span, QueuedDelivery)
        ),
    )
    deliveries = {row.message_id: row for row in tx.execute(select(existing.subquery()))}

    candidates, recipients = [], [Recipient.of(endpoint)]
    wanted_types = {name for name in {message.event_type for message in messages} if wants(endpoint.event_types, name)}
    for message in messages:
        if message.left_out:
            continue
        subscribed = message.event_type in wanted_types
        candidate = Candidate(message.id, message.size is None, payload_size=message.size or 0, subscribed=subscribed)
        if delivery := deliveries.get(message.id):
            if delivery.wanted:
                candidates.append(candidate._replace(delivery_id=delivery.id))
        elif subscribed:
            fanout = Fanout(
                message_id=message.id,
                tenant=run.tenant,
                event_type=message.event_type,
                created_at=message.created_at,
                payload_size=candidate.payload_size,
                ordering_key=message.ordering_key,
                recipients=recipients,
            )
            candidates.append(candidate._replace(fanout=fanout))
    return Chunk(candidates, messages[-1].id if len(messages) == size else None)


def _is_wanted(run: Redelivery) -> ColumnElement[bool]:
    """Return the condition for the finished deliveries that the run should resend."""
    wanted = is_missed(include_cancelled=run.include_cancelled)
    if run.include_succeeded:
        wanted |= (FinishedDelivery.status == Status.SUCCEEDED) & (FinishedDelivery.priority != Priority.TEST)
    return and_(wanted, not_redelivered_since(run.untouched_since))


def not_redelivered_since(since: Any) -> ColumnElement[bool]:
    """Return the condition for the finished deliveries that have not been redelivered at or after `since`."""
    return or_(FinishedDelivery.redelivered_at.is_(None), FinishedDelivery.redelivered_at < since)


def is_pruned() -> Any:
    """Return the condition for the finished deliveries whose message has no payload any more."""
    return select(Payload.size).where(Payload.message_id == FinishedDelivery.message_id).scalar_subquery().is_(None)
