"""Adds attempts to the roll-ups."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

from sqlalchemy import Executable, case

from ..rules.times import to_micros
from ..storage.models import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Rollup
from ..storage.sql import Rows, upsert
from ..storage.store import Transaction
from .results import Result

_HOUR = 3_600_000_000
_BOUNDS = DURATION_BUCKETS_MS[:-1]
_COUNTS = Rows(
    "counts",
    endpoint_id=str,
    hour=int,
    error_code=str,
    status_code=int,
    bucket_ms=int,
    attempts=int,
    total_ms=int,
    last_at=int,
)
_Key = tuple[str, int, str, int, int]


def count_attempts(tx: Transaction, results: Sequence[Result]) -> None:
    counts: dict[_Key, list[int]] = {}
    for result in results:
        at, outcome = to_micros(result.started_at), result.outcome
        bucket = DURATION_BUCKETS_MS[bisect_left(_BOUNDS, result.duration_ms)]
        key = (result.claim.target.id, at - at % _HOUR, outcome.error_code or "", outcome.status_code or 0, bucket)
        _add(counts, key, 1, result.duration_ms, at)
    for key, figures in list(counts.items()):
        _add(counts, (EVERY_ENDPOINT, *key[1:]), *figures)
        _add(counts, (EVERY_ENDPOINT, 0, *key[2:]), *figures)
    # In order, so that workers wait for each other and do not deadlock.
    rows = [(*key, *figures) for key, figures in sorted(counts.items())]
    tx.execute(_statement(tx.dialect), _COUNTS.bind(rows))


def _add(counts: dict[_Key, list[int]], key: _Key, attempts: int, total_ms: int, at: int) -> None:
    if figures := counts.get(key):
        figures[:] = figures[0] + attempts, figures[1] + total_ms, max(figures[2], at)
    else:
        counts[key] = [attempts, total_ms, at]


@cache
def _statement(dialect: str) -> Executable:
    insert = upsert(dialect, Rollup).from_select(list(_COUNTS.columns), _COUNTS.select())
    new = insert.excluded
    return insert.on_conflict_do_update(
        index_elements=list(Rollup.__table__.primary_key),
        set_={
            "attempts": Rollup.attempts + new.attempts,
            "total_ms": Rollup.total_ms + new.total_ms,
            "last_at": case((new.last_at > Rollup.last_at, new.last_at), else_=Rollup.last_at),
        },
    )
