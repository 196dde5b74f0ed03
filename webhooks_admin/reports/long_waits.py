"""Finds the endpoints whose backlogs have waited long or will take long. This counts the queue, so no page uses it."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import func, select

from ..db.models import QUEUED_AT, QueuedDelivery
from ..db.sql import for_each
from ..db.store import Transaction
from ..queue.gate import Gate, cancel_reason
from ..queue.rows import IDS, GateRow, read_gates

_PAGE = 500
_WAITING = QueuedDelivery.claim_expires_at.is_(None)


class LongWait(NamedTuple):
    endpoint: GateRow
    deliveries: int
    waited: timedelta  # How long its oldest delivery has been queued, or zero if a freeze has parked that one.
    rate_limit: int
    time_to_send: timedelta  # How long its rate limit needs for all the deliveries.


def long_waits(tx: Transaction, at_least: timedelta) -> list[LongWait]:
    """Return the endpoints whose backlogs have waited or will take `at_least` that long, the longest first."""
    by_endpoint = select(QueuedDelivery.endpoint_id, func.count()).where(_WAITING).group_by(QueuedDelivery.endpoint_id)
    counts = tx.execute(by_endpoint).all()
    waits = (wait for start in range(0, len(counts), _PAGE) for wait in _waits(tx, dict(counts[start : start + _PAGE])))
    return sorted((wait for wait in waits if _length(wait) >= at_least), key=_length, reverse=True)


def _length(wait: LongWait) -> timedelta:
    return max(wait.waited, wait.time_to_send)


def _waits(tx: Transaction, counts: Mapping[str, int]) -> Iterator[LongWait]:
    queued = QueuedDelivery
    own = select(queued.endpoint_id, QUEUED_AT.label("queued_at"), queued.frozen_by).where(_WAITING)
    first = (
        own.where(queued.endpoint_id == IDS.like(queued.endpoint_id)).order_by(queued.endpoint_id, queued.id).limit(1)
    )
    rows = tx.execute(for_each(tx.dialect, IDS.table, first, queued.id), IDS.of(counts))
    waited = {endpoint_id: tx.now - queued_at for endpoint_id, queued_at, frozen_by in rows if not frozen_by}
    for endpoint in read_gates(tx, counts):
        if not (cancel_reason(endpoint) or endpoint.being_erased):
            count, throttle = counts[endpoint.id], Gate(endpoint, tx.settings).throttle
            time_to_send = throttle.time_to_send(count) or timedelta(0)
            yield LongWait(endpoint, count, waited.get(endpoint.id, timedelta(0)), throttle.limit, time_to_send)
