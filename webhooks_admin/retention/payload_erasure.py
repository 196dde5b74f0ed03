"""Erases one message's payload, and the stored excerpts of replies to it, which may quote the payload."""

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
    """Erase a message's payload and cancel its unfinished deliveries. Returns only when the erasure is complete.

    Calling it again is harmless, and completes an erasure that was interrupted.

    The deliveries are handled in chunks, and the payload is deleted with the last chunk, so that no delivery is left in
    the queue without a payload. A second pass handles deliveries that were redelivered, and attempts that were
    recorded, during the first pass.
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
    """Cancel the deliveries that are unfinished, and remove the reply excerpts from all their attempts."""
    lock_endpoints(tx, {delivery.endpoint_id for delivery in deliveries}, wait=True)
    # Lock the payload's row. Pruning holds this lock while it changes the same deliveries and attempts, and a
    # redelivery takes it before it relies on the payload.
    tx.execute(select(Payload.size).where(Payload.message_id == message_id).with_for_update())
    ids = [delivery.id for delivery in deliveries]
    transitions.give_up(tx, ids)
    remove_excerpts(tx, ids)


def _remove_payload(tx: Transaction, message: Message) -> None:
    if tx.execute(delete(Payload).where(Payload.message_id == message.id)).rowcount:
        audit.record(tx, "payload.erased", message.id, tenant=message.tenant)
