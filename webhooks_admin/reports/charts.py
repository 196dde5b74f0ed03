"""Reads charts, success rates, response times and delays from the roll-ups, which are hourly totals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from ..db.models import DELAY_BUCKETS_MS, DURATION_BUCKETS_MS, DeliveryOutcome, DeliveryRollup, Rollup
from ..db.sql import Keys, Query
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
    return Activity(span, bars, total, failures)


class Percentiles(NamedTuple):
    """Times in milliseconds, estimated from a histogram. They are None if nothing was measured."""

    p50: int | None = None
    p95: int | None = None
    p99: int | None = None


@dataclass(frozen=True)
class Stats:
    """How an endpoint's deliveries have ended, and how long they took."""

    since: datetime
    succeeded: int
    failed: int
    delay_ms: Percentiles  # from a message's publishing to its delivery's first success
    response_ms: Percentiles  # from an attempt's start to its end


def stats(tx: Transaction, endpoint_id: str, since: datetime) -> Stats:
    """Summarise the endpoint's deliveries and attempts from the start of the hour that `since` lies in."""
    start, table = since - (since - EPOCH) % DAY.step, DeliveryRollup
    ended = select().where(table.endpoint_id == endpoint_id, table.hour >= start)
    by_outcome = ended.add_columns(table.outcome, func.sum(table.deliveries)).group_by(table.outcome)
    counts = {outcome: int(deliveries) for outcome, deliveries in tx.execute(by_outcome)}
    failed = counts.pop(DeliveryOutcome.FAILED, 0)
    delays = _histogram(tx, ended.where(table.outcome == DeliveryOutcome.FIRST_SUCCESS), table, table.deliveries)
    attempts = select().where(Rollup.endpoint_id == endpoint_id, Rollup.hour >= start)
    durations = _histogram(tx, attempts, Rollup, Rollup.attempts)
    return Stats(
        start,
        sum(counts.values()),
        failed,
        percentiles(delays, DELAY_BUCKETS_MS),
        percentiles(durations, DURATION_BUCKETS_MS),
    )


class Bucket(NamedTuple):
    bound_ms: int  # It holds the values up to this one that no lower bucket holds.
    size: int
    total_ms: int


def _histogram(tx: Transaction, rows: Query, table: type[Rollup | DeliveryRollup], count: Any) -> list[Bucket]:
    sums = rows.add_columns(table.bucket_ms, func.sum(count), func.sum(table.total_ms)).group_by(table.bucket_ms)
    return sorted(Bucket(*map(int, row)) for row in tx.execute(sums))


def percentiles(buckets: Sequence[Bucket], bounds: Sequence[int]) -> Percentiles:
    """Estimate the percentiles from the buckets that are not empty, in ascending order. `bounds` are those of all."""
    size = sum(bucket.size for bucket in buckets)
    ranks = (ceil(size * percent / 100) for percent in (50, 95, 99))
    return Percentiles(*(_value_at(rank, buckets, bounds) for rank in ranks))


def _value_at(rank: int, buckets: Sequence[Bucket], bounds: Sequence[int]) -> int | None:
    """Estimate the `rank`th smallest value. The estimate always lies in the same bucket as the true value.

    A bucket's values are taken to be spread evenly around their mean, as far as the nearer of its bounds allows.
    """
    for bucket in buckets:
        if rank <= bucket.size:
            lowest = max((bound + 1 for bound in bounds if bound < bucket.bound_ms), default=0)
            mean = bucket.total_ms / bucket.size
            reach = min(mean - lowest, bucket.bound_ms - mean)
            return round(mean + reach * ((2 * rank - 1) / bucket.size - 1))
        rank -= bucket.size
    return None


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
