"""Removes the alerts that report on a tenant which is being erased, whether or not they have been sent."""

from sqlalchemy import delete, select

from ...rules.names import SYSTEM_TENANT
from ...rules.statuses import CancelReason
from ...scheduling import transitions
from ...scheduling.rows import lock_endpoints, read_queued
from ...storage.by_message import deliveries_of
from ...storage.models import Endpoint, Message, Payload, QueuedDelivery
from ...storage.sql import Keys, along_index
from ...storage.store import Transaction
from .retention import BATCH, delete_messages

_IDS = Keys("ids")


def next_alerts(tx: Transaction, tenant: str) -> list[str]:
    about = select(Message.id).where(Message.about_tenant.is_not(None))
    return list(tx.execute(along_index(about, Message.about_tenant, tenant, Message.id).limit(BATCH)).scalars())


def remove_alerts(tx: Transaction, message_ids: list[str]) -> int:
    """One that is being sent right now goes too, and its attempt is then not recorded."""
    lock_endpoints(tx, tx.execute(select(Endpoint.id).where(Endpoint.tenant == SYSTEM_TENANT)).scalars(), wait=True)
    tx.execute(delete(Payload).where(_IDS.contains(Payload.message_id)), _IDS.of(message_ids))
    unfinished = [row.id for row in deliveries_of(tx, message_ids, "id", tables=(QueuedDelivery,))]
    # Ending them frees the lines that they stand in, and keeps the counts of any run that queued them.
    transitions.cancel(tx, read_queued(tx, unfinished).rows, CancelReason.MANUAL, even_in_flight=True)
    return delete_messages(tx, message_ids)
