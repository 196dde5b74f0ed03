"""Finds out which deliveries and endpoints on a page are affected by a freeze or a retraction."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from sqlalchemy import exists, func, select

from ..db.models import Delivery, Endpoint, Freeze, Message, QueuedDelivery, freezes_of
from ..db.sql import Keys
from ..db.store import Transaction
from ..queue.due import first_due
from ..values.names import SYSTEM_TENANT
from ..values.statuses import FINAL, Priority, Status
from ..values.times import from_micros

_IDS = Keys("ids")
_DUE_PER_ENDPOINT = 10


def any_freeze(tx: Transaction) -> bool:
    return tx.execute(select(Freeze.id).limit(1)).first() is not None


def is_wholly_frozen(tx: Transaction, endpoint: Endpoint) -> bool:
    """Return whether a freeze selects every message of the endpoint's tenant, whatever its event type and tags."""
    every_message = Freeze.covers(endpoint.tenant), Freeze.tag.is_(None), func.coalesce(Freeze.event_type, "*") == "*"
    return endpoint.tenant != SYSTEM_TENANT and bool(tx.execute(select(exists().where(*every_message))).scalar())


def frozen_among(tx: Transaction, deliveries: Iterable[Delivery]) -> set[str]:
    """Return the ids of the deliveries that a freeze holds."""
    return _frozen(tx, [each.id for each in deliveries if each.status not in FINAL])


def retracted_among(tx: Transaction, deliveries: Iterable[Delivery]) -> set[str]:
    """Return the ids of the deliveries' messages that are retracted."""
    retracted = select(Message.id).where(_IDS.contains(Message.id), Message.retracted)
    return set(tx.execute(retracted, _IDS.of({each.message_id for each in deliveries})).scalars())


def without_frozen(tx: Transaction, overdue: Mapping[str, datetime]) -> dict[str, datetime]:
    """Return, for each overdue endpoint, when its oldest delivery that is not frozen fell due, the longest wait first.

    A frozen delivery stays due until a worker parks it. Only the first few due deliveries of each endpoint are read,
    and an endpoint is left out if all of those are frozen.
    """
    rows = first_due(tx, list(overdue), _DUE_PER_ENDPOINT).rows if overdue else []
    frozen, oldest = _frozen(tx, [row.id for row in rows]), dict[str, datetime]()
    for row in sorted(rows, key=lambda row: row.due_at):
        if row.id not in frozen and (due_at := from_micros(row.due_at)) <= tx.now:
            oldest.setdefault(row.endpoint_id, due_at)
    return oldest


def _frozen(tx: Transaction, delivery_ids: list[str]) -> set[str]:
    queued = QueuedDelivery
    held = (
        queued.priority != Priority.TEST,
        queued.status != Status.SENDING,
        freezes_of(queued, queued.message_id).exists(),
    )
    query = select(queued.id).where(_IDS.contains(queued.id), *held)
    return set(tx.execute(query, _IDS.of(delivery_ids)).scalars()) if delivery_ids else set()
