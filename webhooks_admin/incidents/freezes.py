"""Sets, lists and lifts freezes. A freeze holds the deliveries of the messages that it selects, and cancels nothing."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import func, select

from .. import chunked
from ..access import audit
from ..db.models import Delivery, Freeze, QueuedDelivery, freezes_of
from ..db.sql import first_rows
from ..db.store import Store, Transaction
from ..errors import Invalid, NotFound, quoted
from ..queue import withholding
from ..queue.rows import lock_endpoints
from ..retention import pull_expiry
from ..values.ids import clean_id, new_id
from ..values.names import clean_text
from ..values.statuses import Priority, Status
from .selector import Selector

MAX_FREEZES = 100  # Workers check each delivery against all of them.
MAX_REASON = 500
MOST_COUNTED = 200_000
CHUNK = 500


class Waiting(NamedTuple):
    deliveries: int
    capped: bool  # Whether the queue is too long to count in full, so that the real number may be higher.


def freeze(tx: Transaction, selector: Selector, reason: str = "") -> Freeze:
    """Set a freeze. Workers obey it from the commit on."""
    selector, reason = selector.checked(tx), clean_text(reason, "reason", MAX_REASON)
    if len(in_force(tx)) >= MAX_FREEZES:
        raise Invalid("freezes", f"{MAX_FREEZES} are in force already. Lift some, or replace them with a wider one.")
    made = {"id": new_id("frz", tx.now), "created_at": tx.now, "created_by": audit.actor_label(tx.actor)}
    tx.session.add(row := Freeze(**made, **vars(selector), reason=reason))
    audit.record(tx, "freeze.set", f"{row.id}: {selector}", tenant=selector.tenant)
    return row


def lift(tx: Transaction, freeze_id: str) -> Freeze:
    """Lift a freeze. A worker then sends the deliveries that waited, unless another freeze selects them."""
    # This locks endpoints, which must come before locking the freeze, as it does in a claim.
    pull_expiry.restart_after_freeze(tx, find_freeze(tx, freeze_id).tenant)
    tx.session.delete(row := find_freeze(tx, freeze_id, lock=True))
    chunked.start(tx, chunked.Kind.THAW, row.id)
    audit.record(tx, "freeze.lifted", f"{row.id}: {Selector.of(row)}", tenant=row.tenant)
    return row


def find_freeze(tx: Transaction, freeze_id: str, *, lock: bool = False) -> Freeze:
    if (row := tx.session.get(Freeze, clean_id(freeze_id), with_for_update=lock)) is None:
        raise NotFound(f"There is no freeze {quoted(freeze_id)}. It may have been lifted already.")
    return row


def in_force(tx: Transaction) -> Sequence[Freeze]:
    """Return every freeze, newest first."""
    return tx.session.scalars(select(Freeze).order_by(Freeze.id.desc())).all()


def holding(tx: Transaction, delivery: Delivery) -> Freeze | None:
    """Return a freeze that keeps this delivery from being sent, or None."""
    if delivery.priority == Priority.TEST or delivery.status not in (Status.PENDING, Status.RETRYING):
        return None
    first = freezes_of(QueuedDelivery, QueuedDelivery.message_id).order_by(Freeze.id).limit(1).scalar_subquery()
    freeze_id = tx.execute(select(first).where(QueuedDelivery.id == delivery.id)).scalar()
    return tx.session.get(Freeze, freeze_id) if freeze_id else None


def count_waiting(tx: Transaction, freeze_id: str | None = None, most: int = MOST_COUNTED) -> Waiting:
    """Count the waiting deliveries that this freeze, or any freeze, selects among the newest `most` of the queue."""
    newest = first_rows(select(QueuedDelivery).order_by(QueuedDelivery.id.desc()), most).subquery()
    selecting = freezes_of(newest.c, newest.c.message_id).where(*([Freeze.id == freeze_id] if freeze_id else []))
    is_held = (newest.c.priority != Priority.TEST) & (newest.c.status != Status.SENDING) & selecting.exists()
    read, held = tx.execute(select(func.count(), func.count().filter(is_held)).select_from(newest)).one()
    return Waiting(held, capped=read == most)


def find_chunk(store: Store, freeze_id: str, cursor: str, size: int = CHUNK) -> chunked.Chunk | None:
    """Return the next chunk of the job that thaws a lifted freeze's deliveries, for the runner in `chunked`.

    The job reads the whole queue once, oldest first, because an index of frozen rows would cost every publish.
    """
    ahead = select(QueuedDelivery.id, QueuedDelivery.endpoint_id, QueuedDelivery.frozen_by)
    with store.read() as tx:
        ahead = ahead.where(QueuedDelivery.id > cursor).order_by(QueuedDelivery.id)
        if not (rows := tx.execute(first_rows(ahead, size * 10)).all()):
            return None
    parked = {row.id: row.endpoint_id for row in [row for row in rows if row.frozen_by == freeze_id][:size]}
    if not parked:
        return chunked.Chunk(None, rows[-1].id)
    return chunked.Chunk(partial(_thaw, freeze_id, parked), max(parked), rest=1)


def _thaw(freeze_id: str, endpoint_by_delivery: dict[str, str], tx: Transaction) -> bool:
    lock_endpoints(tx, set(endpoint_by_delivery.values()), wait=True)
    withholding.thaw(tx, freeze_id, endpoint_by_delivery)
    return True
