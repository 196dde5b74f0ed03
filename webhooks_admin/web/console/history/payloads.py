"""Loads a payload for a page, and records in the audit log that an operator has seen it."""

from datetime import timedelta

from ....access import audit
from ....db.disclosure import payloads_are_visible, retracted_is_hidden
from ....db.lookup import find
from ....db.models import Message
from ...request import Request

_VIEWED = "payload.viewed"
# A page that follows an unfinished delivery fetches itself every few seconds, and that is all one look.
_ONE_LOOK = timedelta(minutes=10)


def visible_payload(message: Message) -> bytes | None:
    """Return the message's payload, or None if it is gone or hidden from the visitor.

    Call this inside the transaction that loaded the message, and call `record_look` before showing the payload.
    """
    is_hidden = not payloads_are_visible() or (message.retracted and retracted_is_hidden())
    return None if is_hidden else message.payload


def record_look(request: Request, tenant: str, message_id: str) -> None:
    """Record that an operator is shown this message's payload. Call this outside any transaction.

    If the entry cannot be written, this raises, so that no payload is shown without a record.
    """
    if request.in_portal:
        return
    with request.store.read() as tx:
        if audit.has_done(tx, request.identity.actor, _VIEWED, message_id, since=tx.now - _ONE_LOOK):
            return
    with request.write() as tx:
        find(tx, Message, tenant, message_id)  # A tenant that was erased meanwhile must get no new entry.
        audit.record(tx, _VIEWED, message_id, tenant=tenant)
