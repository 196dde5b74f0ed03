"""Keeps frozen and retracted deliveries from being sent.

Every claim checks its deliveries here, so nothing that is frozen or retracted starts, however it came to be due. The
claim cancels a retracted delivery. It parks a frozen one: the row loses its `due_at` and names its freeze in
`frozen_by`, so that later claims do not read it again. Lifting the freeze thaws those rows, which makes them due.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, bindparam, null, select, union_all, update

from ..db.models import IN_FORCE, Freeze, QueuedDelivery, Retraction, freezes_of, retractions_of
from ..db.pipeline import Reply, Statement
from ..db.sql import Record
from ..db.store import Transaction
from ..values.ids import id_floor
from ..values.statuses import CancelReason, Priority
from ..values.times import to_micros
from . import transitions, wakeups
from .rows import IDS, EndpointRow, read_queued, replace_queued


def is_retracted(table: Any) -> ColumnElement[bool]:
    """Return the condition for the deliveries, in either table, whose message is retracted."""
    return (table.priority != Priority.TEST) & retractions_of(table, table.message_id).exists()


def may_be_retracted(endpoint: EndpointRow, delivery_id: str) -> bool:
    return endpoint.retracted_until is not None and delivery_id < id_floor("dlv", endpoint.retracted_until)


class Withheld(Record):
    """A delivery, with a freeze and a retraction that select it, if there are any."""

    id: str
    priority: int
    freeze_id: str | None
    retraction_id: str | None


_SELECTED = Statement(
    Withheld.select(
        QueuedDelivery,
        freeze_id=freezes_of(QueuedDelivery, QueuedDelivery.message_id).limit(1).scalar_subquery(),
        retraction_id=retractions_of(QueuedDelivery, QueuedDelivery.message_id).limit(1).scalar_subquery(),
    ).where(IDS.contains(QueuedDelivery.id)),
    Withheld,
)


_PARK: Statement[None] = Statement(
    update(QueuedDelivery)
    .where(IDS.contains(QueuedDelivery.id))
    .values(frozen_by=bindparam("freeze"), due_at=null(), dispatch_token=null())
)


def find_withheld(tx: Transaction, delivery_ids: Collection[str]) -> list[Withheld]:
    """Return those of the unfinished deliveries that are frozen or retracted."""
    rows = tx.send(_SELECTED, IDS.of(delivery_ids)).rows if delivery_ids else ()
    return [row for row in rows if row.priority != Priority.TEST and (row.freeze_id or row.retraction_id)]


def withhold(tx: Transaction, selected: Collection[Withheld]) -> None:
    """Cancel the retracted and park the frozen among these waiting deliveries.

    The caller has locked the deliveries' endpoints. Call this only once in a transaction: it locks retractions in id
    order, and a second call could break that order and deadlock with another worker.
    """
    if retracted := _still_retracted(tx, selected):
        transitions.cancel(tx, read_queued(tx, retracted).rows, CancelReason.RETRACTED)
        count_cancelled(tx, retracted.values())
    if frozen := {row.id: row.freeze_id for row in selected if row.freeze_id and not row.retraction_id}:
        # Lifting a freeze waits for this lock, so its job, which thaws the parked rows, cannot miss these.
        those = select(Freeze.id).where(Freeze.id.in_(set(frozen.values())))
        for freeze_id in tx.execute(those.with_for_update(read=True, key_share=True)).scalars().all():
            tx.send(_PARK, {"freeze": freeze_id, **IDS.of(key for key, own in frozen.items() if own == freeze_id)})


def retractions_by_delivery(tx: Transaction, delivery_ids: Collection[str]) -> dict[str, str]:
    """Return the id of a retraction for each of these unfinished deliveries that is retracted."""
    return _still_retracted(tx, find_withheld(tx, delivery_ids))


def count_cancelled(tx: Transaction, retraction_ids: Iterable[str]) -> None:
    """Add one to a retraction's count of cancelled deliveries for each time that it is named."""
    for retraction_id, count in Counter(retraction_ids).items():
        own = update(Retraction).where(Retraction.id == retraction_id)
        tx.execute(own.values(cancelled=Retraction.cancelled + count))


_INCIDENTS = Statement(
    union_all(select(Freeze.id), select(Retraction.id).where(Retraction.id >= bindparam("floor"))), str
)


def recent_incidents(tx: Transaction) -> Reply[str]:
    """Read the ids of all freezes and of the last hour's retractions."""
    return tx.send(_INCIDENTS, {"floor": id_floor("rtr", tx.now - timedelta(hours=1))})


def thaw(tx: Transaction, freeze_id: str, delivery_ids: Collection[str]) -> None:
    """Make those of the deliveries due that this freeze has parked. The caller has locked their endpoints.

    They are due from now on, so the time that they were frozen counts neither as lateness nor toward the breaker.
    """
    rows, now = [row for row in read_queued(tx, delivery_ids).rows if row.frozen_by == freeze_id], to_micros(tx.now)
    for row in rows:
        row.frozen_by, row.due_at, row.scheduled_at = None, now, row.scheduled_at and max(row.scheduled_at, now)
    replace_queued(tx, rows)
    wakeups.dispatch(tx, *{row.endpoint_id for row in rows})


def _still_retracted(tx: Transaction, selected: Iterable[Withheld]) -> dict[str, str]:
    """Lock the deliveries' retractions, and return them by delivery id, without those that have just been undone.

    An undo waits for this lock, so its job, which resends the cancelled deliveries, cannot miss these.
    """
    if not (found := {row.id: row.retraction_id for row in selected if row.retraction_id}):
        return {}
    those = select(Retraction.id).where(Retraction.id.in_(set(found.values())), IN_FORCE).order_by(Retraction.id)
    in_force = set(tx.execute(those.with_for_update(key_share=True)).scalars())
    return {delivery_id: own for delivery_id, own in found.items() if own in in_force}
