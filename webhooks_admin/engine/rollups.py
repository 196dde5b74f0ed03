"""Adds attempts and finished deliveries to hourly totals, from which the charts, statistics and /metrics are read."""

from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence

from sqlalchemy import Executable, case, select

from ..db.models import (
    DELAY_BUCKETS_MS,
    DURATION_BUCKETS_MS,
    EVERY_ENDPOINT,
    Attempt,
    DeliveryOutcome,
    DeliveryRollup,
    Rollup,
)
from ..db.pipeline import Reply, Statement
from ..db.sql import Record, Rows, upsert
from ..db.store import Transaction
from ..queue.rows import IDS, DeliveryRow
from ..sending.results import Result
from ..values.statuses import Priority, Status
from ..values.times import to_micros

_HOUR = 3_600_000_000


def _bucket_of(milliseconds: int, buckets: Sequence[int]) -> int:
    return buckets[bisect_left(buckets, milliseconds, hi=len(buckets) - 1)]


_Key = tuple[str, int, str, int, int]  # The first fields of `_Count`, which are the primary key.


class _Count(Record):
    endpoint_id: str
    hour: int
    error_code: str
    status_code: int
    bucket_ms: int
    attempts: int = 0
    total_ms: int = 0
    last_at: int = 0


_COUNTS = Rows("counts", _Count)


def count_attempts(tx: Transaction, results: Sequence[Result]) -> None:
    """Add each attempt to its endpoint's hour, to the installation's hour, and to the all-time total in hour 0."""
    counts: dict[_Key, _Count] = {}
    for result in results:
        at, outcome = to_micros(result.started_at), result.outcome
        bucket_ms = _bucket_of(result.duration_ms, DURATION_BUCKETS_MS)
        key = (result.claim.target.id, at - at % _HOUR, outcome.error_code or "", outcome.status_code or 0, bucket_ms)
        _add(counts, key, 1, result.duration_ms, at)
    for count in list(counts.values()):
        for hour in (count.hour, 0):
            total = (EVERY_ENDPOINT, hour, count.error_code, count.status_code, count.bucket_ms)
            _add(counts, total, count.attempts, count.total_ms, count.last_at)
    # The rows are sorted, so that two workers lock them in the same order and cannot deadlock.
    tx.send(_ADD, _COUNTS.bind([counts[key] for key in sorted(counts)]))


def _add(counts: dict[_Key, _Count], key: _Key, attempts: int, total_ms: int, at: int) -> None:
    if (count := counts.get(key)) is None:
        count = counts[key] = _Count(*key)
    count.attempts += attempts
    count.total_ms += total_ms
    count.last_at = max(count.last_at, at)


def _statement(dialect: str) -> Executable:
    insert = _COUNTS.insert(upsert(dialect, Rollup))
    new = insert.excluded
    return insert.on_conflict_do_update(
        index_elements=list(Rollup.__table__.primary_key),
        set_={
            "attempts": Rollup.attempts + new.attempts,
            "total_ms": Rollup.total_ms + new.total_ms,
            "last_at": case((new.last_at > Rollup.last_at, new.last_at), else_=Rollup.last_at),
        },
    )


_ADD: Statement[None] = Statement(_statement)


_SUCCESSES = Statement(
    select(Attempt.delivery_id).where(IDS.contains(Attempt.delivery_id), Attempt.error_code.is_(None)), str
)


def earlier_successes(tx: Transaction, results: Iterable[Result]) -> Reply[str] | None:
    """Ask which of the redelivered deliveries that have now succeeded had succeeded before. None if there are none.

    Call this before the transaction reads its first result, so that it needs no round trip of its own.
    """
    resent = [result.claim.delivery_id for result in results if result.claim.series > 1 and result.outcome.accepted]
    return tx.send(_SUCCESSES, IDS.of(resent)) if resent else None


class _Ended(Record):
    endpoint_id: str
    hour: int
    outcome: str
    bucket_ms: int
    deliveries: int = 0
    total_ms: int = 0


_ENDED = Rows("ended", _Ended)


def count_deliveries(
    tx: Transaction, ended: Iterable[tuple[DeliveryRow, Status, int]], succeeded_before: Container[str] = ()
) -> None:
    """Add the deliveries that have succeeded or failed, tests aside, to their endpoints' hours.

    Each is given with its new status and the time of the change. The delay of a first success is also added to the
    all-time total in hour 0.
    """
    counts: dict[tuple[str, int, str, int], _Ended] = {}

    def add(key: tuple[str, int, str, int], deliveries: int, total_ms: int) -> None:
        if (count := counts.get(key)) is None:
            count = counts[key] = _Ended(*key)
        count.deliveries += deliveries
        count.total_ms += total_ms

    for row, status, at in ended:
        if row.priority == Priority.TEST or status not in (Status.SUCCEEDED, Status.FAILED):
            continue
        made_by_replay = row.series == 1 and row.redelivered_at is not None
        if status is Status.FAILED:
            add((row.endpoint_id, at - at % _HOUR, DeliveryOutcome.FAILED, 0), 1, 0)
        elif made_by_replay or row.id in succeeded_before:
            add((row.endpoint_id, at - at % _HOUR, DeliveryOutcome.OTHER_SUCCESS, 0), 1, 0)
        else:
            delay_ms = max(at - row.created_at, 0) // 1000
            bucket_ms = _bucket_of(delay_ms, DELAY_BUCKETS_MS)
            add((row.endpoint_id, at - at % _HOUR, DeliveryOutcome.FIRST_SUCCESS, bucket_ms), 1, delay_ms)
    for count in [count for count in counts.values() if count.outcome == DeliveryOutcome.FIRST_SUCCESS]:
        add((EVERY_ENDPOINT, 0, count.outcome, count.bucket_ms), count.deliveries, count.total_ms)
    if counts:
        tx.send(_ADD_ENDED, _ENDED.bind([counts[key] for key in sorted(counts)]))


_ADD_ENDED: Statement[None] = Statement(
    lambda dialect: _ENDED.add_to(dialect, DeliveryRollup, "deliveries", "total_ms")
)
