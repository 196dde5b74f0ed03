"""Adds attempts to the hourly totals in the table `rollups`, from which the charts and /metrics are read."""

from bisect import bisect_left
from collections.abc import Sequence

from sqlalchemy import Executable, case

from ..db.models import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Rollup
from ..db.pipeline import Statement
from ..db.sql import Record, Rows, upsert
from ..db.store import Transaction
from ..sending.results import Result
from ..values.times import to_micros

_HOUR = 3_600_000_000
_BOUNDS = DURATION_BUCKETS_MS[:-1]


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
        bucket_ms = DURATION_BUCKETS_MS[bisect_left(_BOUNDS, result.duration_ms)]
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
