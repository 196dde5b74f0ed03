"""Keeps the deliveries of an ordered endpoint in order.

An ordering group is the unfinished deliveries of one endpoint that share an ordering key. Only the first delivery of a
group may be sent. That is the one that has already had an attempt, or else the one with the lowest position. The
others are set back, which means that they have no `due_at`, so no search for due deliveries finds them.

A publish takes no lock, so it cannot know whether the group's first delivery is just ending. It therefore always leaves
the first delivery that it adds to a group due. Two later steps, both under the endpoint's lock, put this right:

- A claim sets back the due deliveries that turn out not to be first (`set_back`).
- Whatever ends a delivery makes the next one of its group due (`advance`).

So the first delivery of a group is never left set back, however these steps race with a publish.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import BigInteger, Select, bindparam, case, literal, literal_column, null, select, tuple_, update

from ..db.models import RANK_IN_GROUP, Delivery, Endpoint, Message, QueuedDelivery
from ..db.pipeline import Statement
from ..db.sql import Keys, first_rows, id_text, one_of
from ..db.store import Transaction
from ..values.statuses import Priority, Status
from ..values.times import to_micros
from .rows import IDS, QUEUED_ROWS, QueuedRow, read_queued, replace_queued

_GROUPS = Keys("groups")
_member = QueuedDelivery.__table__.alias("member").c
_RANK = literal_column(RANK_IN_GROUP.format("member."), BigInteger)


def name_of(endpoint_id: str, ordering_key: str | None) -> str:
    """Return the name under which an ordering group is stored."""
    return f"{endpoint_id} {ordering_key or ''}"


def key_of(delivery: Delivery | QueuedDelivery) -> str:
    return (delivery.ordering_group or "").partition(" ")[2]


def members_of(group: Any) -> Select[Any]:
    """Return a query for the ids of an ordering group's deliveries, in the order in which they will be sent."""
    return select(_member.id).where(_member.ordering_group == group).order_by(_RANK, _member.id)


def members_before(delivery: Delivery) -> Select[Any]:
    """Return a query for the ids of the deliveries that must end before this one can be sent."""
    rank = select(_RANK).where(_member.id == delivery.id).correlate(None).scalar_subquery()
    own = tuple_(rank, literal(delivery.id, _member.id.type))
    return members_of(delivery.ordering_group).where(tuple_(_RANK, _member.id) < own)


def first_of(group: Any) -> Any:
    """Return a subquery for the id of an ordering group's first delivery."""
    return members_of(group).limit(literal_column("1")).correlate_except(_member.id.table).scalar_subquery()


def read_group(tx: Transaction, group: str, most: int) -> list[QueuedRow]:
    """Read the first `most` deliveries of an ordering group, in their order."""
    delivery_ids = tx.execute(first_rows(members_of(group), most)).scalars().all()
    rows = {row.id: row for row in read_queued(tx, delivery_ids).rows}
    return [rows[delivery_id] for delivery_id in delivery_ids]


IS_FIRST = case(
    (QueuedDelivery.ordering_group.is_not(None), QueuedDelivery.id == first_of(QueuedDelivery.ordering_group))
)
_status_of_first = members_of(QueuedDelivery.ordering_group).with_only_columns(_member.status).limit(1)
FIRST_IS_RETRYING = _status_of_first.correlate_except(_member.id.table).scalar_subquery() == Status.RETRYING

_last = members_of(_GROUPS["key"]).with_only_columns(_RANK).order_by(None).order_by(_RANK.desc())
_LAST_PLACES = Statement(
    _GROUPS.select(_GROUPS["key"], _last.limit(literal_column("1")).correlate(_GROUPS.table).scalar_subquery()),
    lambda group, position: (group, position or 0),
)


def place_at_the_end(tx: Transaction, rows: Sequence[QueuedRow]) -> None:
    """Give new deliveries their positions at the end of their ordering groups, in the order of `rows`.

    A position is the current time, or one more than the group's highest position if that is later, so a wrong clock
    cannot upset the order. No lock is needed: only publishes that run at the same time can get the same position.
    """
    if not rows:
        return
    last = dict(tx.send(_LAST_PLACES, _GROUPS.of({str(row.ordering_group) for row in rows})).rows)
    now, joined = to_micros(tx.now), set()
    for row in rows:
        row.group_position = last[row.ordering_group] = max(last[row.ordering_group] + 1, now)
        if row.ordering_group in joined:  # It cannot be first, since an earlier one is committed together with it.
            row.due_at = row.dispatch_token = None
        joined.add(row.ordering_group)


def assign_groups(tx: Transaction, rows: Iterable[QueuedRow]) -> list[QueuedRow]:
    """Set the ordering group of each delivery that needs one and has none. Return those, oldest message first."""
    rows = sorted(
        (row for row in rows if not row.ordering_group and row.priority != Priority.TEST), key=lambda row: row.id
    )
    keys = select(Message.id, Message.ordering_key).where(IDS.contains(Message.id))
    key_by_message = dict(tx.execute(keys, IDS.of(row.message_id for row in rows)).all())
    for row in rows:
        row.ordering_group = name_of(row.endpoint_id, key_by_message.get(row.message_id))
    return rows


def join_as_queued(tx: Transaction, rows: Iterable[QueuedRow]) -> None:
    """Put deliveries that were queued before their endpoint became ordered into groups, by when they were queued."""
    joining = assign_groups(tx, rows)
    for row in joining:
        row.group_position = row.redelivered_at or row.created_at
    replace_queued(tx, joining)


_SET_BACK: Statement[None] = Statement(
    update(QueuedDelivery).where(IDS.contains(QueuedDelivery.id)).values(due_at=null(), dispatch_token=null())
)


def set_back(tx: Transaction, delivery_ids: Collection[str]) -> None:
    tx.send(_SET_BACK, IDS.of(delivery_ids))


_NOW = bindparam("now", type_=QueuedDelivery.due_at.type)
_BREAKER_IS_OPEN = select(Endpoint.breaker_opened_at.is_not(None)).where(
    Endpoint.id == id_text(QueuedDelivery.endpoint_id)
)
_ADVANCE: Statement[None] = Statement(
    update(QueuedDelivery)
    .where(one_of(QueuedDelivery.id, _GROUPS.select(first_of(_GROUPS["key"]))), QueuedDelivery.status != Status.SENDING)
    .where(QueuedDelivery.frozen_by.is_(None))
    # A first delivery that was never set back is due already, but an open breaker must count its wait only from now.
    .where(
        QueuedDelivery.due_at.is_(None)
        | ((QueuedDelivery.status == Status.PENDING) & _BREAKER_IS_OPEN.scalar_subquery())
    )
    # The breaker times a retry from `scheduled_at`, and must not count the wait behind earlier deliveries.
    .values(
        due_at=_NOW, scheduled_at=case((QueuedDelivery.scheduled_at < _NOW, _NOW), else_=QueuedDelivery.scheduled_at)
    )
)


def advance(tx: Transaction, changed: Iterable[QueuedRow]) -> None:
    """Make the first delivery of each of these deliveries' ordering groups due. No job is queued for it."""
    if names := {row.ordering_group for row in changed if row.ordering_group}:
        tx.send(_ADVANCE, {**_GROUPS.of(names), "now": tx.now})


def dissolve_some(tx: Transaction, endpoint_id: str, most: int) -> int:
    """Take up to `most` of an endpoint's deliveries out of their ordering groups, and return how many.

    The deliveries that were set back become due.
    """
    # The names of all its groups begin with its id and a space, and "!" is the character after a space.
    own = QUEUED_ROWS.where(
        QueuedDelivery.ordering_group >= name_of(endpoint_id, None), QueuedDelivery.ordering_group < f"{endpoint_id}!"
    )
    order = QueuedDelivery.ordering_group, literal_column(RANK_IN_GROUP.format("queue."), BigInteger), QueuedDelivery.id
    rows, now = tx.read(first_rows(own.order_by(*order), most), QueuedRow), to_micros(tx.now)
    names = {str(row.ordering_group) for row in rows}
    for row in rows:
        row.ordering_group = row.group_position = None
        if row.due_at is None and row.status != Status.SENDING and not row.frozen_by:
            row.due_at, row.scheduled_at = now, row.scheduled_at and max(row.scheduled_at, now)
    replace_queued(tx, rows)
    tx.send(_ADVANCE, {**_GROUPS.of(names), "now": tx.now})
    return len(rows)
