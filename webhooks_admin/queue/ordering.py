"""Lines: the unfinished deliveries of an ordered endpoint that share an ordering key. Only a line's head may be sent.

The head is the delivery that has had an attempt, or else the one with the lowest `place`. The others are *set back*:
they have no `due_at`, so no search for due deliveries meets them.

A publish takes no lock, so it cannot know that the head which it sees is not just ending. It therefore leaves its first
delivery of each line due. What is decided about a line is decided under the endpoint's lock, in two places:

- a claim sets back the due deliveries that turn out not to be heads (`set_back`);
- whatever ends a delivery makes the new head of its line due (`advance`).

So a head is never left set back, however the two race with a publish.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import BigInteger, Select, bindparam, case, literal, literal_column, null, select, tuple_, update

from ..db.models import RANK_IN_LINE, Delivery, Endpoint, Message, QueuedDelivery
from ..db.pipeline import Statement
from ..db.sql import Keys, first_rows, id_text, one_of
from ..db.store import Transaction
from ..values.statuses import Priority, Status
from ..values.times import to_micros
from .rows import IDS, QUEUED_ROWS, QueuedRow, replace_queued

_LINES = Keys("lines")
_member = QueuedDelivery.__table__.alias("member").c
_RANK = literal_column(RANK_IN_LINE.format("member."), BigInteger)


def name_of(endpoint_id: str, ordering_key: str | None) -> str:
    return f"{endpoint_id} {ordering_key or ''}"


def key_of(delivery: Delivery) -> str:
    return (delivery.line or "").partition(" ")[2]


def members_of(line: Any) -> Select[Any]:
    """A query for the ids of a line's deliveries, head first."""
    return select(_member.id).where(_member.line == line).order_by(_RANK, _member.id)


def members_before(delivery: Delivery) -> Select[Any]:
    rank = select(_RANK).where(_member.id == delivery.id).correlate(None).scalar_subquery()
    own = tuple_(rank, literal(delivery.id, _member.id.type))
    return members_of(delivery.line).where(tuple_(_RANK, _member.id) < own)


def head_of(line: Any) -> Any:
    """The id of a line's head, as a subquery."""
    return members_of(line).limit(literal_column("1")).correlate_except(_member.id.table).scalar_subquery()


IS_HEAD = case((QueuedDelivery.line.is_not(None), QueuedDelivery.id == head_of(QueuedDelivery.line)))

_last = members_of(_LINES["key"]).with_only_columns(_RANK).order_by(None).order_by(_RANK.desc())
_LAST_PLACES = Statement(
    _LINES.select(_LINES["key"], _last.limit(literal_column("1")).correlate(_LINES.table).scalar_subquery()),
    lambda line, place: (line, place or 0),
)


def place_at_the_end(tx: Transaction, rows: Sequence[QueuedRow]) -> None:
    """Gives new rows their places, in order. It needs no lock: only publishes that race can get the same place.

    A place is the time, unless that would not be after every place that is committed. So no clock can upset the order.
    """
    if not rows:
        return
    last = dict(tx.send(_LAST_PLACES, _LINES.of({str(row.line) for row in rows})).rows)
    now, joined = to_micros(tx.now), set()
    for row in rows:
        row.place = last[row.line] = max(last[row.line] + 1, now)
        if row.line in joined:  # it is sure not to be the head, since one before it is committed together with it
            row.due_at = row.token = None
        joined.add(row.line)


def name_lines(tx: Transaction, rows: Iterable[QueuedRow]) -> list[QueuedRow]:
    """Gives a `line` to those that need one and have none. Returns them, in the order of their messages."""
    rows = sorted((row for row in rows if not row.line and row.priority != Priority.TEST), key=lambda row: row.id)
    keys = select(Message.id, Message.ordering_key).where(IDS.contains(Message.id))
    key_by_message = dict(tx.execute(keys, IDS.of(row.message_id for row in rows)).all())
    for row in rows:
        row.line = name_of(row.endpoint_id, key_by_message.get(row.message_id))
    return rows


def join_as_queued(tx: Transaction, rows: Iterable[QueuedRow]) -> None:
    """For deliveries from before their endpoint was ordered. Each stands where it would have stood."""
    joining = name_lines(tx, rows)
    for row in joining:
        row.place = row.redelivered_at or row.created_at
    replace_queued(tx, joining)


_SET_BACK: Statement[None] = Statement(
    update(QueuedDelivery).where(IDS.contains(QueuedDelivery.id)).values(due_at=null(), token=null())
)


def set_back(tx: Transaction, delivery_ids: Collection[str]) -> None:
    tx.send(_SET_BACK, IDS.of(delivery_ids))


_NOW = bindparam("now", type_=QueuedDelivery.due_at.type)
_BREAKER_IS_OPEN = select(Endpoint.breaker_opened_at.is_not(None)).where(
    Endpoint.id == id_text(QueuedDelivery.endpoint_id)
)
_ADVANCE: Statement[None] = Statement(
    update(QueuedDelivery)
    .where(one_of(QueuedDelivery.id, _LINES.select(head_of(_LINES["key"]))), QueuedDelivery.status != Status.SENDING)
    # A head that no claim had set back yet is due already, but an open breaker may time it only from now.
    .where(
        QueuedDelivery.due_at.is_(None)
        | ((QueuedDelivery.status == Status.PENDING) & _BREAKER_IS_OPEN.scalar_subquery())
    )
    # The breaker times a retry from `scheduled_at`, and must not count the wait in a line.
    .values(
        due_at=_NOW, scheduled_at=case((QueuedDelivery.scheduled_at < _NOW, _NOW), else_=QueuedDelivery.scheduled_at)
    )
)


def advance(tx: Transaction, changed: Iterable[QueuedRow]) -> None:
    """Make the head of each of these deliveries' lines due. It gets no job."""
    if names := {row.line for row in changed if row.line}:
        tx.send(_ADVANCE, {**_LINES.of(names), "now": tx.now})


def dissolve_some(tx: Transaction, endpoint_id: str, most: int) -> int:
    """Take an endpoint's deliveries out of their lines. Those that were set back become due."""
    # All its lines' names begin with its id and a space, and "!" is the character after that.
    own = QUEUED_ROWS.where(QueuedDelivery.line >= name_of(endpoint_id, None), QueuedDelivery.line < f"{endpoint_id}!")
    order = QueuedDelivery.line, literal_column(RANK_IN_LINE.format("queue."), BigInteger), QueuedDelivery.id
    rows, now = tx.read(first_rows(own.order_by(*order), most), QueuedRow), to_micros(tx.now)
    names = {str(row.line) for row in rows}
    for row in rows:
        row.line = row.place = None
        if row.due_at is None and row.status != Status.SENDING:
            row.due_at, row.scheduled_at = now, row.scheduled_at and max(row.scheduled_at, now)
    replace_queued(tx, rows)
    tx.send(_ADVANCE, {**_LINES.of(names), "now": tx.now})
    return len(rows)
