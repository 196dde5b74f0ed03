"""Gathers the facts with which the console explains why a webhook has not arrived."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import Select, select, tuple_

from ..db.by_message import count_by_status, deliveries_of
from ..db.models import Attempt, AuditEntry, Delivery, Endpoint, Message, QueuedDelivery
from ..db.sql import Keys
from ..db.store import Transaction
from ..protocol.outcomes import NOT_RETRIED
from ..queue.backlog import backlog, count
from ..queue.gate import Gate, Hold, HoldReason
from ..queue.missed import count_missed
from ..queue.rows import GateRow
from ..queue.throttle import Throttle
from ..values.ids import id_floor
from ..values.statuses import CancelReason, EndedSeries, EndpointKind, Priority
from ..values.times import from_micros
from . import replies, withheld

# Counts stop at this limit, so that a page loads as quickly during a large outage as during a small one.
CAP = 10_000
_IDS = Keys("ids")
_BETWEEN_ATTEMPTS = timedelta(seconds=5)


@dataclass(frozen=True)
class Outstanding:
    """Counts of one endpoint's waiting and missed deliveries, and what is delaying the waiting ones."""

    waiting: int
    due: int
    missed: int
    throttle: Throttle
    hold: Hold | None
    test_hold: Hold | None  # the hold that would delay a test message
    time_to_send: timedelta | None


class Cancel(NamedTuple):
    reason: str
    at: datetime | None  # None if the delivery was created as cancelled, or was cancelled during an attempt


def why_waiting(tx: Transaction, endpoint: Endpoint, *, test: bool = False) -> Hold | None:
    """Return the hold that delays the endpoint's due deliveries, assuming that it has some, or None.

    A hold is a reason not to send to an endpoint yet, such as a pause or a rate limit. A rate limit lifts briefly
    before each attempt, so a hold that ended in the last few seconds is still reported. A freeze counts only if it
    selects all of the tenant's messages.
    """
    if not (test or endpoint.paused) and withheld.is_wholly_frozen(tx, endpoint):
        return Hold(HoldReason.FROZEN, None)
    return hold_at_gate(tx, endpoint, test=test)


def hold_at_gate(tx: Transaction, endpoint: Endpoint | GateRow, *, test: bool = False) -> Hold | None:
    """Return the hold that delays those of the endpoint's due deliveries that are not frozen, or None."""
    gate = Gate(endpoint, tx.settings, pulling=True)
    # When a probe is due, the open circuit breaker lets one trial delivery through but still holds the others.
    probing = Hold(HoldReason.BREAKER, gate.probe_at) if gate.breaker_open and not test else None
    hold = gate.hold(tx.now - _BETWEEN_ATTEMPTS, bypassing=test) or probing
    # A consumer is named as the cause only if a pull would get the deliveries.
    return hold or (Hold(HoldReason.CONSUMER, None) if endpoint.kind == EndpointKind.PULL else None)


def outstanding(tx: Transaction, endpoint: Endpoint) -> Outstanding:
    own, gate = QueuedDelivery.endpoint_id == endpoint.id, Gate(endpoint, tx.settings)
    due = count(tx, own, QueuedDelivery.priority.in_(Priority), QueuedDelivery.due_at <= tx.now, cap=CAP)
    held = max((endpoint.held_until or tx.now) - tx.now, timedelta(0))
    hold = why_waiting(tx, endpoint)
    is_frozen = hold is not None and hold.reason is HoldReason.FROZEN
    return Outstanding(
        waiting=backlog(tx, CAP, endpoint.id),
        due=due,
        missed=count_missed(tx, endpoint.id),
        throttle=gate.throttle,
        hold=hold if due or held or is_frozen or endpoint.paused or gate.is_selective else None,
        test_hold=gate.hold(tx.now, bypassing=True),
        time_to_send=held + gate.throttle.interval * due if gate.throttle.limit and due else None,
    )


def ahead_of(tx: Transaction, delivery: Delivery) -> int:
    """Count the endpoint's deliveries that will be sent before this delivery. Return 0 if this one is not due yet."""
    if delivery.due_at is None or delivery.due_at > tx.now:
        return 0
    own, due_at, priority = (
        QueuedDelivery.endpoint_id == delivery.endpoint_id,
        QueuedDelivery.due_at,
        QueuedDelivery.priority,
    )
    before = tuple_(due_at, QueuedDelivery.id) < (delivery.due_at, delivery.id)
    same = count(tx, own, due_at <= delivery.due_at, priority == delivery.priority, before, cap=CAP)
    more_urgent = priority.in_([each for each in Priority if each < delivery.priority])
    return min(same + count(tx, own, more_urgent, due_at <= tx.now, cap=CAP), CAP)


def erased_at(tx: Transaction, message: Message) -> datetime | None:
    """Return when the message's payload was erased on request, or None if it is still there or was pruned."""
    if not message.payload_pruned:
        return None
    later = AuditEntry.tenant == message.tenant, AuditEntry.id >= id_floor("aud", message.created_at)
    erasure = AuditEntry.action == "payload.erased", AuditEntry.detail == message.id
    return tx.execute(select(AuditEntry.created_at).where(*later, *erasure).limit(1)).scalar()


def cancels_of(delivery: Delivery, payload_erased_at: datetime | None = None) -> dict[int, Cancel]:
    """Return the delivery's cancellations, keyed by series number.

    A series is one round of attempts, and each redelivery starts a new series. Only the cancellations of the current
    and the previous series are stored. A cancellation that came with the payload's erasure has the reason `erased`.
    """
    cancels = {}
    if delivery.cancel_reason:
        at, is_manual = delivery.cancelled_at, delivery.cancel_reason == CancelReason.MANUAL
        by_erasure = is_manual and payload_erased_at and (at is None or at >= payload_erased_at)
        cancels[delivery.series] = Cancel("erased" if by_erasure else delivery.cancel_reason, at)
    if delivery.previous_series:
        before = msgspec.json.decode(delivery.previous_series, type=EndedSeries)
        if before.cancel_reason:
            at = from_micros(before.cancelled_at) if before.cancelled_at else None
            cancels[delivery.series - 1] = Cancel(before.cancel_reason, at)
    return cancels


def is_never_retried(tx: Transaction, delivery: Delivery) -> bool:
    """Return whether the delivery's last error is of a kind that fails a delivery without any retry."""
    return delivery.error_code in NOT_RETRIED or (delivery.status_code == 410 and tx.settings.disable_on_gone)


def latest_attempts(tx: Transaction, delivery_id: str, limit: int) -> list[Attempt]:
    query = select(Attempt).where(Attempt.delivery_id == delivery_id)
    return _readable(tx, query.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(limit))


def last_attempts(tx: Transaction, deliveries: list[Delivery]) -> dict[str, Attempt]:
    """Return the latest attempt of each delivery, keyed by delivery id. Deliveries without attempts are left out."""
    own = select(Attempt.id).where(Attempt.delivery_id == _IDS.like(Attempt.delivery_id)).correlate(_IDS.table)
    last = own.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(1).scalar_subquery()
    ids = tx.execute(_IDS.select(last), _IDS.of(delivery.id for delivery in deliveries)).scalars().all()
    return {found.delivery_id: found for found in _readable(tx, select(Attempt).where(Attempt.id.in_(ids)))}


def _readable(tx: Transaction, query: Select[Attempt]) -> list[Attempt]:
    attempts = list(tx.session.scalars(query))
    replies.prepare_for_reader(tx, attempts)
    return attempts


def statuses_of(tx: Transaction, messages: list[Message]) -> dict[str, dict[str, int]]:
    """Count each message's deliveries by status, and return the counts keyed by message id."""
    statuses: dict[str, dict[str, int]] = {message.id: {} for message in messages}
    for (message_id, status), deliveries in sorted(count_by_status(tx, statuses).items()):
        statuses[message_id][status] = deliveries
    return statuses


def endpoints_without_delivery(tx: Transaction, message: Message, limit: int) -> list[Endpoint]:
    """Return the endpoints of the message's tenant that have no delivery of this message."""
    served = _IDS.of(row.endpoint_id for row in deliveries_of(tx, [message.id], "endpoint_id"))
    query = select(Endpoint).where(Endpoint.tenant == message.tenant, Endpoint.id.not_in(_IDS.select()))
    return list(tx.session.scalars(query.order_by(Endpoint.deleted_at.is_not(None), Endpoint.id).limit(limit), served))
