"""Reads the installation's metrics. They come from the database, so every process reports the same values."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import func, select

from ..db.models import (
    DELAY_BUCKETS_MS,
    DURATION_BUCKETS_MS,
    EVERY_ENDPOINT,
    IN_TROUBLE,
    DeliveryRollup,
    Endpoint,
    Rollup,
    Total,
)
from ..db.store import Transaction
from ..db.tally import PUBLISHED, REFUSED
from ..endpoints.listing import count_endpoints
from ..endpoints.states import State
from ..incidents import freezes
from ..installation.workers import live_workers
from ..protocol.outcomes import ErrorCode
from ..queue.backlog import backlog, count, oldest_due
from ..values.times import EPOCH

SUCCESS = "success"


class Histogram:
    """All-time counts of durations, by the upper bound of their bucket."""

    def __init__(self, bounds_ms: Iterable[int]) -> None:
        self.by_bucket_ms = Counter(dict.fromkeys(bounds_ms, 0))
        self.total_ms = 0

    def add(self, bucket_ms: int, count: int, total_ms: int) -> None:
        self.by_bucket_ms[bucket_ms] += count
        self.total_ms += total_ms


@dataclass(frozen=True)
class Metrics:
    published: int
    refusals_by_code: dict[str, int]
    attempts_by_outcome: Counter[str]  # all-time counts, keyed by `SUCCESS` or an error code
    attempt_durations: Histogram
    delivery_delays: Histogram
    backlog: int
    oldest_due_age: timedelta
    workers: int
    in_flight: int
    endpoints_by_state: Counter[str]
    breakers_open: int
    freezes: int
    oldest_freeze_age: timedelta
    frozen_deliveries: int


def read_metrics(tx: Transaction) -> Metrics:
    # Report every outcome from zero. Prometheus's rate() would miss the first failures of a counter that appeared
    # later.
    outcomes = Counter(
        dict.fromkeys((SUCCESS, *(code.value for code in ErrorCode if code is not ErrorCode.NOT_PULLED)), 0)
    )
    durations = Histogram(DURATION_BUCKETS_MS)
    totals = select(Rollup).where(Rollup.endpoint_id == EVERY_ENDPOINT, Rollup.hour == EPOCH)
    for row in tx.session.scalars(totals):
        outcomes[row.error_code or SUCCESS] += row.attempts
        durations.add(row.bucket_ms, row.attempts, row.total_ms)
    workers = live_workers(tx)
    counted = tx.session.scalars(select(Total)).all()
    frozen_since = [freeze.created_at for freeze in freezes.in_force(tx)]
    return Metrics(
        published=sum(total.count for total in counted if total.name == PUBLISHED),
        refusals_by_code={total.label: total.count for total in counted if total.name == REFUSED},
        attempts_by_outcome=outcomes,
        attempt_durations=durations,
        delivery_delays=_delivery_delays(tx),
        backlog=backlog(tx),
        oldest_due_age=tx.now - (oldest_due(tx) or tx.now),
        workers=len(workers),
        in_flight=sum(worker.in_flight for worker in workers),
        endpoints_by_state=_endpoints_by_state(tx),
        breakers_open=_breakers_open(tx),
        freezes=len(frozen_since),
        oldest_freeze_age=tx.now - min([tx.now, *frozen_since]),
        frozen_deliveries=freezes.count_waiting(tx).deliveries if frozen_since else 0,
    )


def _delivery_delays(tx: Transaction) -> Histogram:
    delays = Histogram(DELAY_BUCKETS_MS)
    for row in tx.session.scalars(select(DeliveryRollup).where(DeliveryRollup.endpoint_id == EVERY_ENDPOINT)):
        delays.add(row.bucket_ms, row.deliveries, row.total_ms)
    return delays


def _endpoints_by_state(tx: Transaction) -> Counter[str]:
    off = Counter({state.value: count_endpoints(tx, [state]) for state in (State.PAUSED, State.DISABLED)})
    # Count all rows and subtract the deleted ones: that reads only indexes, whereas a filter would read the table.
    live = tx.execute(select(func.count()).select_from(Endpoint)).scalar_one() - count_endpoints(tx, [State.DELETED])
    return Counter({"active": live - off.total(), **off})


def _breakers_open(tx: Transaction) -> int:
    is_open = (IN_TROUBLE, Endpoint.disabled_at.is_(None), Endpoint.breaker_opened_at.is_not(None))
    return count(tx, *is_open, cap=None) if tx.settings.breaker_after else 0
