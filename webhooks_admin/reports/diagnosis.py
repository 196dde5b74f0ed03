"""The facts behind "why did this not arrive?"."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import Select, select, tuple_

from ..db.by_message import count_by_status, deliveries_of
from ..db.models import Attempt, Delivery, Endpoint, Message, QueuedDelivery
from ..db.sql import Keys
from ..db.store import Transaction
from ..protocol.outcomes import NOT_RETRIED
from ..queue.backlog import backlog, count
from ..queue.gate import Gate, Hold, HoldReason
from ..queue.missed import count_missed
from ..queue.throttle import Throttle
from ..values.statuses import EndedSeries, Priority
from ..values.times import from_micros
from . import replies

# Counting stops here, so that a page is as quick during a large outage as during a small one.
CAP = 10_000
_IDS = Keys("ids")
_BETWEEN_ATTEMPTS = timedelta(seconds=5)


@dataclass(frozen=True)
class Outstanding:
    """One endpoint's deliveries that have not arrived."""

    waiting: int
    due: int
    missed: int
    throttle: Throttle
    hold: Hold | None
    test_hold: Hold | None  # what a test would wait for
    time_to_send: timedelta | None


class Cancel(NamedTuple):
    reason: str
    at: datetime | None  # unknown if it was never waiting, or an attempt was under way


def why_waiting(tx: Transaction, endpoint: Endpoint, *, test: bool = False) -> Hold | None:
    """What holds back the endpoint's due deliveries, given that it has some.

    A rate limit opens for a moment before each attempt, so a hold that has only just ended still counts.
    """
    gate = Gate(endpoint, tx.settings)
    # When a probe is due, the breaker lets one delivery through and still holds the others.
    probing = Hold(HoldReason.BREAKER, gate.probe_at) if gate.breaker_open and not test else None
    return gate.hold(tx.now - _BETWEEN_ATTEMPTS, bypassing=test) or probing


def outstanding(tx: Transaction, endpoint: Endpoint) -> Outstanding:
    own, gate = QueuedDelivery.endpoint_id == endpoint.id, Gate(endpoint, tx.settings)
    due = count(tx, own, QueuedDelivery.priority.in_(Priority), QueuedDelivery.due_at <= tx.now, cap=CAP)
    held = max((endpoint.held_until or tx.now) - tx.now, timedelta(0))
    return Outstanding(
        waiting=backlog(tx, CAP, endpoint.id),
        due=due,
        missed=count_missed(tx, endpoint.id),
        throttle=gate.throttle,
        hold=why_waiting(tx, endpoint) if due or held or endpoint.paused or gate.is_selective else None,
        test_hold=gate.hold(tx.now, bypassing=True),
        time_to_send=held + gate.throttle.interval * due if gate.throttle.limit and due else None,
    )


def ahead_of(tx: Transaction, delivery: Delivery) -> int:
    """How many of its endpoint's deliveries go before this one, if it is due."""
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


def cancels_of(delivery: Delivery) -> dict[int, Cancel]:
    """By the series that each ended: the present one, and the one before. Older ones are not kept."""
    cancels = {}
    if delivery.cancel_reason:
        cancels[delivery.series] = Cancel(delivery.cancel_reason, delivery.cancelled_at)
    if delivery.previous_series:
        before = msgspec.json.decode(delivery.previous_series, type=EndedSeries)
        if before.cancel_reason:
            at = from_micros(before.cancelled_at) if before.cancelled_at else None
            cancels[delivery.series - 1] = Cancel(before.cancel_reason, at)
    return cancels


def is_never_retried(tx: Transaction, delivery: Delivery) -> bool:
    """Whether its last failure is of a kind that ends a delivery at once."""
    return delivery.error_code in NOT_RETRIED or (delivery.status_code == 410 and tx.settings.disable_on_gone)


def latest_attempts(tx: Transaction, delivery_id: str, limit: int) -> list[Attempt]:
    query = select(Attempt).where(Attempt.delivery_id == delivery_id)
    return _readable(tx, query.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(limit))


def last_attempts(tx: Transaction, deliveries: list[Delivery]) -> dict[str, Attempt]:
    """By delivery id, for those that have one."""
    own = select(Attempt.id).where(Attempt.delivery_id == _IDS.like(Attempt.delivery_id)).correlate(_IDS.table)
    last = own.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(1).scalar_subquery()
    ids = tx.execute(_IDS.select(last), _IDS.of(delivery.id for delivery in deliveries)).scalars().all()
    return {found.delivery_id: found for found in _readable(tx, select(Attempt).where(Attempt.id.in_(ids)))}


def _readable(tx: Transaction, query: Select[Attempt]) -> list[Attempt]:
    attempts = list(tx.session.scalars(query))
    replies.prepare_for_reader(tx, attempts)
    return attempts


def statuses_of(tx: Transaction, messages: list[Message]) -> dict[str, dict[str, int]]:
    """For each message, how many of its deliveries have each status."""
    statuses: dict[str, dict[str, int]] = {message.id: {} for message in messages}
    for (message_id, status), deliveries in sorted(count_by_status(tx, statuses).items()):
        statuses[message_id][status] = deliveries
    return statuses


def passed_over(tx: Transaction, message: Message, limit: int) -> list[Endpoint]:
    """The endpoints of the message's tenant that have no delivery of it."""
    served = _IDS.of(row.endpoint_id for row in deliveries_of(tx, [message.id], "endpoint_id"))
    query = select(Endpoint).where(Endpoint.tenant == message.tenant, Endpoint.id.not_in(_IDS.select()))
    return list(tx.session.scalars(query.order_by(Endpoint.deleted_at.is_not(None), Endpoint.id).limit(limit), served))
