"""Browses messages, deliveries and attempts."""

from collections.abc import Sequence

from sqlalchemy import select

from ..errors import Conflict
from ..storage.models import Delivery, Message
from ..storage.sql import Keys
from ..storage.store import Transaction
from .browsing import Filters, Listed, scan
from .fanout import DeliverySummary, MessageSummary
from .lookup import find
from .paging import PAGE_SIZE, Page

_MESSAGES = Keys("messages")
_DELIVERIES_OF = (
    select(Delivery.message_id, Delivery.id, Delivery.endpoint_id, Delivery.status)
    .where(_MESSAGES.hold(Delivery.message_id))
    .order_by(Delivery.endpoint_id)
)


def list_rows(
    tx: Transaction, model: type[Listed], filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Listed]:
    """A full page, however far back its rows are."""
    items: list[Listed] = []
    while True:
        window = scan(tx, model, filters, cursor, limit - len(items))
        items, cursor = items + window.items, window.next_cursor
        if cursor is None or len(items) == limit:
            return Page(items, cursor)


def summarise(tx: Transaction, messages: Sequence[Message]) -> list[MessageSummary]:
    """Each message with its deliveries."""
    summaries = {
        message.id: MessageSummary(
            message.id, message.tenant, message.event_type, message.created_at, message.payload_pruned
        )
        for message in messages
    }
    if summaries:
        for message_id, *delivery in tx.execute(_DELIVERIES_OF, _MESSAGES.of(summaries)).all():
            summaries[message_id].deliveries.append(DeliverySummary(*delivery))
    return [summaries[message.id] for message in messages]


def payload_of(tx: Transaction, tenant: str | None, message_id: str) -> bytes:
    message = find(tx, Message, tenant, message_id)
    payload = tx.execute(select(Message.payload).where(Message.id == message.id)).scalar()
    if payload is None:
        raise payload_pruned(message.id)
    return payload


def payload_pruned(message_id: str) -> Conflict:
    return Conflict(
        "payload_pruned",
        f"The payload of {message_id} was removed after payload_retention; have the producer publish the event again.",
    )
