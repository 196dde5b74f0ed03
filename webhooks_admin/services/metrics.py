"""The installation's figures. They come from the database, so every process gives the same answer."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import case, func, select

from ..rules.outcomes import ErrorCode
from ..rules.times import EPOCH
from ..storage.models import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Endpoint, Rollup
from ..storage.store import Transaction
from .backlog import backlog, oldest_due
from .workers import live_workers

SUCCESS = "success"


@dataclass(frozen=True)
class Figures:
    attempts_by_outcome: Counter[str]  # of all time; `SUCCESS` or an error code
    attempts_by_bucket_ms: Counter[int]
    total_ms: int
    backlog: int
    oldest_due_age: timedelta
    workers: int
    in_flight: int
    endpoints_by_state: Counter[str]


def figures(tx: Transaction) -> Figures:
    # Each is there from the start, or a rate over its first failures would miss them.
    outcomes = Counter(dict.fromkeys((SUCCESS, *(code.value for code in ErrorCode)), 0))
    buckets, total_ms = Counter(dict.fromkeys(DURATION_BUCKETS_MS, 0)), 0
    totals = select(Rollup).where(Rollup.endpoint_id == EVERY_ENDPOINT, Rollup.hour == EPOCH)
    for row in tx.session.scalars(totals):
        outcomes[row.error_code or SUCCESS] += row.attempts
        buckets[row.bucket_ms] += row.attempts
        total_ms += row.total_ms
    workers = live_workers(tx)
    return Figures(
        attempts_by_outcome=outcomes,
        attempts_by_bucket_ms=buckets,
        total_ms=total_ms,
        backlog=backlog(tx),
        oldest_due_age=tx.now - (oldest_due(tx) or tx.now),
        workers=len(workers),
        in_flight=sum(worker.in_flight for worker in workers),
        endpoints_by_state=_endpoints_by_state(tx),
    )


def _endpoints_by_state(tx: Transaction) -> Counter[str]:
    state = case(
        (Endpoint.disabled_at.is_not(None), "disabled"), (Endpoint.paused_at.is_not(None), "paused"), else_="active"
    )
    states = select(state.label("state")).where(Endpoint.deleted_at.is_(None)).subquery()
    counts = Counter(active=0, paused=0, disabled=0)
    counts.update(dict(tx.execute(select(states.c.state, func.count()).group_by(states.c.state)).all()))
    return counts
