"""The circuit breaker stops sending to a receiver that is down, and sends the backlog as soon as it is back.

While the breaker is open, the gate holds the endpoint's deliveries, and `bypass.py` finds the few that are sent anyway.
The breaker never makes a delivery fail sooner than its retry schedule would have. To ensure that, each retry keeps in
`scheduled_at` the time at which it would have been due if the breaker had neither held it nor brought it forward.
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
        endpoint.retry_cursor = None  # Stop bringing retries forward, since the breaker would only hold them again.


def close_breaker(tx: Transaction, endpoint: Endpoint) -> None:
    """Close the breaker and wake a worker for the held deliveries. The wait of `breaker_after` starts again."""
    was_open = endpoint.breaker_opened_at is not None
    endpoint.breaker_opened_at = endpoint.probe_at = None
    endpoint.breaker_closed_at = tx.now
    if was_open:
        wakeups.dispatch(tx, endpoint.id)


def note_resume(tx: Transaction, endpoint: Endpoint) -> None:
    """Add up how long the endpoint was paused with its breaker open, since that time does not count as held."""
    if endpoint.breaker_opened_at and endpoint.paused_at:
        pause = tx.now - max(endpoint.paused_at, endpoint.breaker_opened_at)
        endpoint.breaker_paused_ms = (endpoint.breaker_paused_ms or 0) + pause // MILLISECOND
        endpoint.breaker_resumed_at = tx.now


def held_since(endpoint: EndpointRow, delivery: DueRow) -> datetime:
    """Return the time from which the open breaker counts as having held a due delivery.

    Pauses are not counted. After several pauses the time may be later than the exact one, but it is never earlier.
    """
    due_at = from_micros(delivery.scheduled_at or delivery.due_at)
    since = max(due_at, endpoint.breaker_opened_at or due_at)
    if endpoint.breaker_resumed_at and since < endpoint.breaker_resumed_at:
        return min(since + MILLISECOND * (endpoint.breaker_paused_ms or 0), endpoint.breaker_resumed_at)
    return since
