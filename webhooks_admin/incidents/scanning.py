"""Reads the messages that a retraction selects, with their deliveries, a bounded stretch at a time and oldest first."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from ..db.by_message import deliveries_of
from ..db.models import TENANT_AND_TAG, Attempt, Message, MessageTag, Retraction
from ..db.sql import Query, along_index, first_rows
from ..db.store import Transaction
from ..protocol.outcomes import ErrorCode
from ..queue.rows import IDS
from ..values.ids import id_floor
from ..values.names import SYSTEM_TENANT, wants
from ..values.statuses import Status
from .selector import Selector


class Scope(NamedTuple):
    """The messages that `selector` selects among those published from `since` until just before `until`."""

    selector: Selector
    since: datetime
    until: datetime

    @classmethod
    def of(cls, retraction: Retraction) -> "Scope":
        return cls(Selector.of(retraction), retraction.since, retraction.until)


class SelectedDelivery(NamedTuple):
    id: str
    message_id: str
    endpoint_id: str
    tenant: str
    status: str
    error_code: str | None
    status_code: int | None

    @property
    def was_sent(self) -> bool:
        """Whether it has had an attempt, or has one in flight, so that the receiver may have the message."""
        return self.status == Status.SENDING or bool(self.error_code or self.status_code)


class Stretch(NamedTuple):
    message_ids: list[str]  # A message whose deliveries fill several stretches is listed in the last of them.
    deliveries: list[SelectedDelivery]
    cursor: str | None  # Where the next stretch begins, or None if this is the last.


def stretches(tx: Transaction, scope: Scope, size: int, cursor: str | None = "") -> Iterator[Stretch]:
    while cursor is not None:
        yield (stretch := read_stretch(tx, scope, cursor, size))
        cursor = stretch.cursor


def read_stretch(tx: Transaction, scope: Scope, cursor: str, size: int) -> Stretch:
    """Read up to `size` messages after `cursor`, and return the selected ones with up to `size` of their deliveries.

    The cursor is the id of the last message that is done. Within a message that has more than `size` deliveries, the
    id of the last delivery that is done follows it.
    """
    last_message, _, last_delivery = (cursor or id_floor("msg", scope.since)).partition(" ")
    rows = tx.execute(first_rows(_messages_after(scope, last_message), size)).all()
    end = rows[-1].id if len(rows) == size else None
    message_ids = [row.id for row in rows if _is_selected(scope.selector, row)]
    if last_delivery and len(message_ids) > 1:
        message_ids, end = message_ids[:1], message_ids[0]
    while len(deliveries := _deliveries(tx, message_ids, size + 1)) > size and len(message_ids) > 1:
        message_ids = message_ids[: max(1, len({each.message_id for each in deliveries}) - 1)]
        end = message_ids[-1]
    if len(deliveries) > size:
        deliveries = _deliveries(tx, message_ids, None)
    deliveries = sorted(each for each in deliveries if each.id > last_delivery)
    if len(deliveries) > size:
        return Stretch([], deliveries[:size], f"{last_message} {deliveries[size - 1].id}")
    return Stretch(message_ids, deliveries, end)


def _messages_after(scope: Scope, message_id: str) -> Query:
    """Return a query for the messages in the range, narrowed by the tag or the tenant as far as an index can."""
    selector, end = scope.selector, id_floor("msg", scope.until)
    columns = select(Message.id, Message.tenant, Message.event_type, Message.is_test)
    if selector.tag is None:
        ahead = columns.where(Message.id > message_id, Message.id < end)
        by_tenant = selector.tenant is not None
        return (
            along_index(ahead, Message.tenant, selector.tenant, Message.id) if by_tenant else ahead.order_by(Message.id)
        )
    key = MessageTag.message_id
    ahead = columns.select_from(MessageTag).join(Message, Message.id == key).where(key > message_id, key < end)
    if selector.tenant is None:
        return along_index(ahead, MessageTag.tag, selector.tag, key)
    return along_index(ahead, TENANT_AND_TAG, f"{selector.tenant} {selector.tag}", key)


def _is_selected(selector: Selector, message: Any) -> bool:
    if message.is_test or message.tenant == SYSTEM_TENANT:
        return False
    return selector.event_type is None or wants([selector.event_type], message.event_type)


def _deliveries(tx: Transaction, message_ids: Sequence[str], most: int | None) -> list[SelectedDelivery]:
    rows = deliveries_of(tx, message_ids, *SelectedDelivery._fields, most=most) if message_ids else ()
    deliveries = list(map(SelectedDelivery._make, rows))
    # `not_pulled` is the one error code that does not come from an attempt, so it says nothing about what was sent.
    if untried := {each.id for each in deliveries if each.error_code == ErrorCode.NOT_PULLED}:
        tried = select(Attempt.delivery_id).where(IDS.contains(Attempt.delivery_id))
        untried -= set(tx.execute(tried, IDS.of(untried)).scalars())
    return [each._replace(error_code=None) if each.id in untried else each for each in deliveries]
