"""Erases one message's payload, with the replies that may quote it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select

from ..access import audit
from ..db.by_message import deliveries_of
from ..db.lookup import find
from ..db.models import Message, Payload
from ..db.store import Actor, Store, Transaction
from ..queue import transitions
from ..queue.rows import lock_endpoints
from .pruning import remove_excerpts

CHUNK = 500


def erase_payload(store: Store, actor: Actor, tenant: str | None, message_id: str) -> Message:
    """Returns when it is done. A repeat changes nothing, and finishes one that was interrupted.

    The payload goes with the last chunk of its deliveries, so that none is left waiting without it. A second round
    catches what was redelivered or recorded behind the first.
    """
    for is_first_round in (True, False):
        with store.read() as tx:
            message = find(tx, Message, tenant, message_id)
            deliveries = deliveries_of(tx, [message.id], "id", "endpoint_id")
        for start in range(0, len(deliveries) or 1, CHUNK):
            with store.write(actor) as tx:
                _clear(tx, message.id, deliveries[start : start + CHUNK])
                if is_first_round and start + CHUNK >= len(deliveries):
                    _remove_payload(tx, message)
    return message


def _clear(tx: Transaction, message_id: str, deliveries: Sequence[Any]) -> None:
    lock_endpoints(tx, {delivery.endpoint_id for delivery in deliveries}, wait=True)
    # Pruning changes the same rows under this lock, and a redelivery takes it before it relies on the payload.
    tx.execute(select(Payload.size).where(Payload.message_id == message_id).with_for_update())
    ids = [delivery.id for delivery in deliveries]
    transitions.give_up(tx, ids)
    remove_excerpts(tx, ids)


def _remove_payload(tx: Transaction, message: Message) -> None:
    if tx.execute(delete(Payload).where(Payload.message_id == message.id)).rowcount:
        audit.record(tx, "payload.erased", message.id, tenant=message.tenant)
