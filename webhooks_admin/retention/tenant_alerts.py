"""Deletes the alert messages about a tenant that is being erased, whether or not they have been sent."""

from sqlalchemy import delete, select

from ..db.by_message import deliveries_of
from ..db.models import Endpoint, Message, Payload, QueuedDelivery
from ..db.sql import Keys, along_index
from ..db.store import Transaction
from ..queue import transitions
from ..queue.rows import lock_endpoints, read_queued
from ..values.names import SYSTEM_TENANT
from ..values.statuses import CancelReason
from .pruning import BATCH, delete_messages

_IDS = Keys("ids")


def next_alerts(tx: Transaction, tenant: str) -> list[str]:
    """Return the message ids of the next batch of alerts about the tenant."""
    about = select(Message.id).where(Message.about_tenant.is_not(None))
    return list(tx.execute(along_index(about, Message.about_tenant, tenant, Message.id).limit(BATCH)).scalars())


def remove_alerts(tx: Transaction, message_ids: list[str]) -> int:
    """Delete these alert messages with their deliveries, and return how many were deleted.

    An alert that is being sent at this moment is deleted too, and its attempt is then not recorded.
    """
    lock_endpoints(tx, tx.execute(select(Endpoint.id).where(Endpoint.tenant == SYSTEM_TENANT)).scalars(), wait=True)
    tx.execute(delete(Payload).where(_IDS.contains(Payload.message_id)), _IDS.of(message_ids))
    unfinished = [row.id for row in deliveries_of(tx, message_ids, "id", tables=(QueuedDelivery,))]
    # The deliveries are cancelled before they are deleted. That releases the next delivery of each ordering group, and
    # updates the counts of any redelivery run that queued them.
    transitions.cancel(tx, read_queued(tx, unfinished).rows, CancelReason.MANUAL, even_in_flight=True)
    return delete_messages(tx, message_ids)
