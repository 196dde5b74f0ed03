"""Browses messages, deliveries and attempts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, select

from ..errors import Conflict
from ..rules.ids import clean_id, id_floor
from ..rules.statuses import Status
from ..rules.times import check_range
from ..storage.models import MISSED, NOT_SUCCEEDED, Attempt, Delivery, Message
from ..storage.sql import Keys
from ..storage.store import Transaction
from .fanout import DeliverySummary, MessageSummary
from .lookup import find
from .paging import PAGE_SIZE, Page, page_by_id


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Clean values; None does not filter. A list ignores the filters that its rows have no column for."""

    tenant: str | None = None
    endpoint_id: str | None = None
    message_id: str | None = None
    delivery_id: str | None = None
    status: Status | None = None
    event_type: str | None = None
    error_code: str | None = None
    status_code: int | None = None
    idempotency_key: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self, model: type[Message | Delivery | Attempt], prefix: str) -> list[Any]:
        check_range(self.since, self.until)
        conditions: list[ColumnElement[bool]] = [
            getattr(model, name) == (clean_id(value) if name.endswith("_id") else value)
            for name, value in vars(self).items()
            if value is not None and hasattr(model, name)
        ]
        if self.since:
            conditions.append(model.id >= id_floor(prefix, self.since))
        if self.until:
            conditions.append(model.id < id_floor(prefix, self.until))
        return conditions


_MESSAGES = Keys("messages")
_DELIVERIES_OF = (
    select(Delivery.message_id, Delivery.id, Delivery.endpoint_id, Delivery.status)
    .where(_MESSAGES.hold(Delivery.message_id))
    .order_by(Delivery.endpoint_id)
)


def list_messages(
    tx: Transaction, filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Message]:
    return page_by_id(tx, select(Message).where(*filters.conditions(Message, "msg")), Message.id, cursor, limit)


def list_deliveries(
    tx: Transaction, filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Delivery]:
    query = select(Delivery).where(*filters.conditions(Delivery, "dlv"))
    if filters.status in (Status.FAILED, Status.CANCELLED):
        query = query.where(MISSED)
    if filters.status not in (None, Status.SUCCEEDED):
        query = query.where(NOT_SUCCEEDED)
    return page_by_id(tx, query, Delivery.id, cursor, limit)


def list_attempts(
    tx: Transaction, filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Attempt]:
    return page_by_id(tx, select(Attempt).where(*filters.conditions(Attempt, "att")), Attempt.id, cursor, limit)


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
