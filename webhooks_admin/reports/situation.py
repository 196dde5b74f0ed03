"""Reads all of the data for the console's overview, at a cost that does not grow with endpoints or history."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from ..db.by_message import BOTH_TABLES, deliveries_of
from ..db.models import EVERY_ENDPOINT, Endpoint, Message
from ..db.store import Transaction
from ..endpoints.listing import endpoints_by_id, find_endpoints
from ..endpoints.states import State, state_of
from ..installation.workers import Fleet, read_fleet
from ..protocol.outcomes import SENDING_SIDE_ERRORS
from ..queue.backlog import backlog
from ..queue.gate import Hold
from ..queue.overdue import most_overdue
from ..values.statuses import Priority
from . import attention, charts, withheld
from .correlated_failures import FailureGroup
from .diagnosis import CAP, hold_at_gate
from .verdict import Facts, QueueState

SHOWN = 8  # the number of rows shown in each list
# A delivery counts as late after two minutes, which gives the sweep (a check for overdue deliveries that runs every
# minute) time to requeue it.
_LATE = timedelta(minutes=2)
_MOST_LATE = 200
_MOST_TESTS = 200  # the most test messages to skip when looking for a message that matched no endpoint
JUST_NOW = timedelta(minutes=15)


class Late(NamedTuple):
    """A healthy endpoint whose deliveries are overdue."""

    endpoint: Endpoint
    since: datetime
    hold: Hold | None


class Unrouted(NamedTuple):
    """A published message that matched no endpoint."""

    message: Message
    tenant_has_endpoints: bool


@dataclass(frozen=True)
class Situation:
    fleet: Fleet
    frozen: bool  # whether any freeze is in force
    backlog: int
    oldest_due: datetime | None
    activity: charts.Activity
    sending_side_errors: list[str]  # the error codes of recent attempts that failed on the sending side
    failure_group: FailureGroup | None
    succeeding: int
    late: list[Late]  # the longest wait first
    troubled: attention.Troubled
    not_resent: attention.NotResent
    routed: bool  # whether any message other than a test has had a delivery
    unrouted: Unrouted | None  # the latest message, if `routed` is False

    def facts(self, queue: QueueState) -> Facts:
        return Facts(
            workers=len(self.fleet.alive),
            queue=queue,
            frozen=self.frozen,
            differing_workers=len(self.fleet.differing),
            sending_side_errors=bool(self.sending_side_errors),
            failure_group=self.failure_group,
            succeeding=self.succeeding,
            late=any(late.hold is None for late in self.late),
            troubled=self.troubled.total + sum(late.endpoint.id not in self.troubled.stuck for late in self.late),
            not_resent=self.not_resent.total,
            published=self.routed or self.unrouted is not None,
            routed=self.routed,
        )


def read_situation(tx: Transaction, span: charts.Span) -> Situation:
    due = most_overdue(tx, tx.now, _MOST_LATE, thorough=False)
    if frozen := withheld.any_freeze(tx):
        due = withheld.without_frozen(tx, due)
    activity, failure_group = charts.activity(tx, EVERY_ENDPOINT, span), attention.latest_failure_group(tx)
    recent = (failure.error_code for failure in activity.failures if tx.now - failure.last_at < JUST_NOW)
    real = (select(table.id).where(table.priority != Priority.TEST).order_by(table.id.desc()) for table in BOTH_TABLES)
    routed = any(tx.execute(query.limit(1)).first() for query in real)
    return Situation(
        fleet=read_fleet(tx),
        frozen=frozen,
        backlog=backlog(tx, CAP),
        oldest_due=min(due.values(), default=None),
        activity=activity,
        sending_side_errors=sorted(SENDING_SIDE_ERRORS.intersection(recent)),
        failure_group=failure_group,
        succeeding=attention.count_succeeding(tx, failure_group.since) if failure_group else 0,
        late=_late(tx, {key: since for key, since in due.items() if since <= tx.now - _LATE}),
        troubled=attention.troubled(tx, SHOWN),
        not_resent=attention.not_resent(tx, SHOWN),
        routed=routed,
        unrouted=None if routed else _latest_unrouted(tx),
    )


def _late(tx: Transaction, overdue: dict[str, datetime]) -> list[Late]:
    endpoints = endpoints_by_id(tx, overdue)
    healthy = (endpoints[key] for key in overdue if state_of(endpoints[key]) is State.HEALTHY)
    return [Late(endpoint, overdue[endpoint.id], hold_at_gate(tx, endpoint)) for endpoint in healthy]


def _latest_unrouted(tx: Transaction) -> Unrouted | None:
    latest = tx.session.scalars(select(Message).order_by(Message.id.desc()).limit(_MOST_TESTS)).all()
    tests = {row.message_id for row in deliveries_of(tx, (message.id for message in latest), "message_id")}
    message = next((message for message in latest if message.id not in tests), None)
    return Unrouted(message, bool(find_endpoints(tx, message.tenant, limit=1).items)) if message else None
