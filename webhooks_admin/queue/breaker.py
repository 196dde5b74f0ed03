"""The circuit breaker: it spares a dead receiver, and sends the backlog as soon as the receiver is back.

While it is open the gate holds the endpoint's deliveries, and `exemptions` finds the few that go. It never makes a
delivery fail sooner than its retry schedule would have: each retry keeps in `scheduled_at` the time at which the
undisturbed schedule has it, whether it was held or brought forward.
"""

from datetime import datetime

from ..db.models import Endpoint
from ..db.store import Transaction
from ..values.times import MILLISECOND, from_micros
from . import wakeups
from .due import DueRow
from .rows import EndpointRow


def open_breaker(tx: Transaction, endpoint: Endpoint) -> None:
    endpoint.breaker_opened_at, endpoint.probe_at = tx.now, tx.now + tx.settings.probe_interval
    endpoint.breaker_paused_ms = endpoint.breaker_resumed_at = None
    if not endpoint.retry_all:
        endpoint.retry_cursor = None  # what is left of a release would only be held again


def close_breaker(tx: Transaction, endpoint: Endpoint) -> None:
    """What it held goes out, and `breaker_after` counts afresh."""
    was_open = endpoint.breaker_opened_at is not None
    endpoint.breaker_opened_at = endpoint.probe_at = None
    endpoint.breaker_closed_at = tx.now
    if was_open:
        wakeups.dispatch(tx, endpoint.id)


def note_resume(tx: Transaction, endpoint: Endpoint) -> None:
    """Time spent paused does not count as held."""
    if endpoint.breaker_opened_at and endpoint.paused_at:
        pause = tx.now - max(endpoint.paused_at, endpoint.breaker_opened_at)
        endpoint.breaker_paused_ms = (endpoint.breaker_paused_ms or 0) + pause // MILLISECOND
        endpoint.breaker_resumed_at = tx.now


def held_since(endpoint: EndpointRow, delivery: DueRow) -> datetime:
    """From when a due delivery counts as held by the open breaker. After several pauses it may be later than exact."""
    due_at = from_micros(delivery.scheduled_at or delivery.due_at)
    since = max(due_at, endpoint.breaker_opened_at or due_at)
    if endpoint.breaker_resumed_at and since < endpoint.breaker_resumed_at:
        return min(since + MILLISECOND * (endpoint.breaker_paused_ms or 0), endpoint.breaker_resumed_at)
    return since
