"""The facts behind "is it us or them?", "why did this not arrive?" and "has everything been resent?"."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select, tuple_

from ...rules.statuses import Priority
from ...rules.throttle import Throttle
from ...scheduling.due import WAITING
from ...scheduling.gate import Gate, Hold, HoldReason
from ...scheduling.overdue import most_overdue
from ...storage.models import Attempt, Delivery, Endpoint, Message, Redelivery, Worker
from ...storage.store import Transaction
from ..endpoints.listing import endpoints_by_id
from ..publishing.publisher import TEST_EVENT_TYPE
from ..recovery.missed import count_missed
from .backlog import backlog, count, oldest_due
from .workers import live_workers

# Counting stops here, so that a page is as quick during a large outage as during a small one.
CAP = 10_000
# A long wait is ended by the sweep, which runs once a minute.
_LATE = timedelta(minutes=2)
_MOST_LATE = 200
_BETWEEN_ATTEMPTS = timedelta(seconds=5)


class Late(NamedTuple):
    endpoint: Endpoint
    since: datetime
    hold: Hold | None


@dataclass(frozen=True)
class SystemHealth:
    """Whether the workers are alive and keeping up."""

    workers: list[Worker]
    backlog: int
    oldest_due: datetime | None
    late: list[Late]  # the longest wait first
    ever_published: bool  # tests apart

    @property
    def behind(self) -> bool:
        """Whether deliveries are late with no excuse on the receiver's side."""
        return any(not late.hold and not late.endpoint.failing_since for late in self.late)


@dataclass(frozen=True)
class Outstanding:
    """One endpoint's deliveries that have not arrived."""

    waiting: int
    due: int
    missed: int
    throttle: Throttle
    hold: Hold | None
    time_to_send: timedelta | None


class RunProgress(NamedTuple):
    """Where the deliveries that a bulk redelivery queued are now. `arrived` is None while a count is at `CAP`."""

    arrived: int | None
    under_way: int
    missed_again: int


def why_waiting(tx: Transaction, endpoint: Endpoint, *, test: bool = False) -> Hold | None:
    """What holds back the endpoint's due deliveries, given that it has some.

    A rate limit opens for a moment before each attempt, so a hold that has only just ended still counts.
    """
    gate = Gate(endpoint, tx.settings)
    # When a probe is due, the breaker lets one delivery through and still holds the others.
    probing = Hold(HoldReason.BREAKER, gate.probe_at) if gate.breaker_open and not test else None
    return gate.hold(tx.now - _BETWEEN_ATTEMPTS, exempt=test) or probing


def system_health(tx: Transaction) -> SystemHealth:
    overdue = most_overdue(tx, tx.now - _LATE, _MOST_LATE)
    endpoints = endpoints_by_id(tx, overdue)
    return SystemHealth(
        workers=live_workers(tx),
        backlog=backlog(tx, CAP),
        oldest_due=min(overdue.values(), default=None) or oldest_due(tx),
        late=[Late(endpoints[key], since, why_waiting(tx, endpoints[key])) for key, since in overdue.items()],
        ever_published=tx.execute(select(Message.id).where(Message.event_type != TEST_EVENT_TYPE).limit(1)).first()
        is not None,
    )


def outstanding(tx: Transaction, endpoint: Endpoint) -> Outstanding:
    own, gate = Delivery.endpoint_id == endpoint.id, Gate(endpoint, tx.settings)
    due = count(tx, own, Delivery.priority.in_(Priority), Delivery.due_at <= tx.now, cap=CAP)
    held = max((endpoint.held_until or tx.now) - tx.now, timedelta(0))
    return Outstanding(
        waiting=backlog(tx, CAP, endpoint.id),
        due=due,
        missed=count_missed(tx, endpoint.id),
        throttle=gate.throttle,
        hold=why_waiting(tx, endpoint) if due or held or endpoint.paused or gate.breaker_open else None,
        time_to_send=held + gate.throttle.interval * due if gate.throttle.limit and due else None,
    )


def ahead_of(tx: Transaction, delivery: Delivery) -> int:
    """How many of its endpoint's deliveries go before this one, if it is due."""
    if delivery.due_at is None or delivery.due_at > tx.now:
        return 0
    own = Delivery.endpoint_id == delivery.endpoint_id
    before = tuple_(Delivery.due_at, Delivery.id) < (delivery.due_at, delivery.id)
    more_urgent = Delivery.priority.in_([priority for priority in Priority if priority < delivery.priority])
    same = count(tx, own, WAITING, Delivery.priority == delivery.priority, before, cap=CAP)
    return min(same + count(tx, own, more_urgent, Delivery.due_at <= tx.now, cap=CAP), CAP)


def progress_of(tx: Transaction, run: Redelivery) -> RunProgress:
    return RunProgress(run.arrived, run.waiting, run.missed_again)


def latest_attempts(tx: Transaction, delivery_id: str, limit: int) -> list[Attempt]:
    query = select(Attempt).where(Attempt.delivery_id == delivery_id)
    return list(tx.session.scalars(query.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(limit)))


def last_attempts(tx: Transaction, deliveries: list[Delivery]) -> dict[str, Attempt]:
    """By delivery id, for those that have one."""
    own = select(Attempt.id).where(Attempt.delivery_id == Delivery.id).correlate(Delivery)
    last = own.order_by(Attempt.series.desc(), Attempt.number.desc()).limit(1).scalar_subquery()
    ids = tx.execute(select(last).where(Delivery.id.in_([delivery.id for delivery in deliveries]))).scalars().all()
    return {found.delivery_id: found for found in tx.session.scalars(select(Attempt).where(Attempt.id.in_(ids)))}


def statuses_of(tx: Transaction, messages: list[Message]) -> dict[str, dict[str, int]]:
    """For each message, how many of its deliveries have each status."""
    statuses: dict[str, dict[str, int]] = {message.id: {} for message in messages}
    key = (Delivery.message_id, Delivery.status)
    query = select(*key, func.count()).where(Delivery.message_id.in_(statuses)).group_by(*key).order_by(*key)
    for message_id, status, deliveries in tx.execute(query):
        statuses[message_id][status] = deliveries
    return statuses


def passed_over(tx: Transaction, message: Message, limit: int) -> list[Endpoint]:
    """The endpoints of the message's tenant that have no delivery of it."""
    served = select(Delivery.endpoint_id).where(Delivery.message_id == message.id)
    query = select(Endpoint).where(Endpoint.tenant == message.tenant, Endpoint.id.not_in(served))
    return list(tx.session.scalars(query.order_by(Endpoint.deleted_at.is_not(None), Endpoint.id).limit(limit)))
