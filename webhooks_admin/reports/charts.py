"""Reads the data for charts, success rates and latencies from the roll-ups, which are hourly totals of attempts."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import case, func, select

from ..db.models import Rollup
from ..db.sql import Keys
from ..db.store import Transaction
from ..values.times import EPOCH

_ENDPOINTS = Keys("endpoints")
_SUCCEEDED = func.sum(case((Rollup.error_code == "", Rollup.attempts), else_=0))
_ATTEMPTS = func.sum(Rollup.attempts)


class Span(NamedTuple):
    title: str
    bars: int
    step: timedelta

    def start(self, now: datetime) -> datetime:
        return now - (now - EPOCH) % self.step - self.step * (self.bars - 1)


DAY = Span("24 hours", 24, timedelta(hours=1))
WEEK = Span("7 days", 28, timedelta(hours=6))


@dataclass
class Tally:
    succeeded: int = 0
    attempts: int = 0

    @property
    def failed(self) -> int:
        return self.attempts - self.succeeded


class Failure(NamedTuple):
    error_code: str
    status_code: int | None
    attempts: int
    last_at: datetime


@dataclass(frozen=True)
class Activity:
    span: Span
    bars: dict[datetime, Tally]
    total: Tally
    failures: list[Failure]  # the most frequent first
    mean_ms: int | None
    p95_ms: int | None  # the upper bound of the histogram bucket that contains the 95th percentile


def activity(tx: Transaction, endpoint_id: str, span: Span) -> Activity:
    """Summarise the attempts within `span` for one endpoint, or for all if `endpoint_id` is `EVERY_ENDPOINT`."""
    start = span.start(tx.now)
    rows = select().where(Rollup.endpoint_id == endpoint_id, Rollup.hour >= start, Rollup.hour <= tx.now)

    bars = {start + span.step * index: Tally() for index in range(span.bars)}
    total = Tally()
    for hour, succeeded, attempts in tx.execute(
        rows.add_columns(Rollup.hour, _SUCCEEDED, _ATTEMPTS).group_by(Rollup.hour)
    ):
        for tally in (bars[hour - (hour - start) % span.step], total):
            tally.succeeded += int(succeeded)
            tally.attempts += int(attempts)

    cause = (Rollup.error_code, Rollup.status_code)
    causes = rows.add_columns(*cause, _ATTEMPTS, func.max(Rollup.last_at)).where(Rollup.error_code != "")
    failures = [
        Failure(error_code, status_code or None, int(attempts), last_at)
        for error_code, status_code, attempts, last_at in tx.execute(causes.group_by(*cause).order_by(_ATTEMPTS.desc()))
    ]

    durations = rows.add_columns(Rollup.bucket_ms, _ATTEMPTS, func.sum(Rollup.total_ms))
    buckets = tx.execute(durations.group_by(Rollup.bucket_ms).order_by(Rollup.bucket_ms)).all()
    if not buckets:
        return Activity(span, bars, total, failures, None, None)
    running = list(accumulate(int(attempts) for _, attempts, _ in buckets))
    p95_ms = next(bucket[0] for bucket, seen in zip(buckets, running, strict=True) if seen >= running[-1] * 0.95)
    return Activity(span, bars, total, failures, sum(int(ms) for *_, ms in buckets) // running[-1], p95_ms)


def day_tallies(tx: Transaction, endpoint_ids: Collection[str]) -> dict[str, Tally]:
    """Count each endpoint's attempts and successes in the last 24 hours, keyed by endpoint id."""
    query = (
        select(Rollup.endpoint_id, _SUCCEEDED, _ATTEMPTS)
        .where(_ENDPOINTS.contains(Rollup.endpoint_id), Rollup.hour >= DAY.start(tx.now))
        .group_by(Rollup.endpoint_id)
    )
    rows = tx.execute(query, _ENDPOINTS.of(endpoint_ids))
    found = {endpoint_id: Tally(int(succeeded), int(attempts)) for endpoint_id, succeeded, attempts in rows}
    return {endpoint_id: found.get(endpoint_id, Tally()) for endpoint_id in endpoint_ids}


def last_success(tx: Transaction, endpoint_id: str) -> datetime | None:
    query = select(Rollup.last_at).where(Rollup.endpoint_id == endpoint_id, Rollup.error_code == "")
    return tx.execute(query.order_by(Rollup.hour.desc(), Rollup.last_at.desc()).limit(1)).scalar()
