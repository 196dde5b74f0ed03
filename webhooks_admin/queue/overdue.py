"""Which endpoints have had a delivery due since before some time.

The oldest few thousand waiting rows of the whole installation nearly always tell. Only when large backlogs fill that
window are the endpoints visited one by one, and then only those that have something waiting.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from sqlalchemy import bindparam, func, select
from sqlalchemy.exc import DBAPIError

from ..db.models import QueuedDelivery
from ..db.pipeline import Statement
from ..db.sql import Record, distinct_values, first_rows
from ..db.store import Store, Transaction
from ..errors import isolating_failures
from ..values.statuses import Priority
from ..values.times import from_micros, to_micros
from .due import by_endpoint, first_due
from .gate import is_paused
from .rows import GateRow, read_gates

WINDOW = 2000
_PAGE = 500


class _Oldest(Record):
    endpoint_id: str
    due_at: int
    priority: int
    jobless: int  # how many have no job
    rows: int = 0


class Overdue(NamedTuple):
    endpoint: GateRow
    since: int  # when its oldest delivery fell due, in microseconds since 1970
    has_test: bool
    lacks_job: bool  # whether a due delivery was seen that no job stands for


_rows = select(QueuedDelivery.endpoint_id, QueuedDelivery.due_at, QueuedDelivery.priority, QueuedDelivery.token)
_rows = _rows.where(QueuedDelivery.claim_expires_at.is_(None), QueuedDelivery.due_at <= bindparam("before"))
_oldest = first_rows(_rows.order_by(QueuedDelivery.due_at), bindparam("window")).subquery().c
_WINDOW = Statement(
    _Oldest.select(
        QueuedDelivery,
        endpoint_id=_oldest.endpoint_id,
        due_at=func.min(_oldest.due_at),
        priority=func.min(_oldest.priority),
        jobless=func.count() - func.count(_oldest.token),
        rows=func.count(),
    ).group_by(_oldest.endpoint_id),
    _Oldest,
)


def oldest_await_their_jobs(tx: Transaction, late_before: int) -> bool:
    """Whether the longest-due deliveries all have jobs that are not late. Those that fell due later are less late."""
    oldest = tx.send(_WINDOW, {"before": tx.now, "window": WINDOW}).rows
    return not any(row.jobless or row.due_at <= late_before for row in oldest)


def all_overdue(store: Store, before: datetime) -> list[Overdue]:
    """The longest wait first. Each page of endpoints is read in a transaction of its own."""
    with store.read() as tx:
        oldest = tx.send(_WINDOW, {"before": before, "window": WINDOW}).rows
        if sum(row.rows for row in oldest) < WINDOW:
            return _described(tx, oldest)
    found: list[Overdue] = []
    cursor: str | None = ""
    while cursor is not None:
        with store.read() as tx:
            page, cursor = _page(tx, before, cursor)
        found += page
    return sorted(found, key=lambda each: each.since)


def most_overdue(tx: Transaction, before: datetime, most: int, *, thorough: bool = True) -> dict[str, datetime]:
    """For pages, at a bounded cost: with thousands of endpoints behind a large backlog, some are passed over.

    Endpoints that are paused or being erased are left out. So are those whose breaker is open, or one dead receiver
    would hide real lateness for a day. If `thorough`, it goes on for as long as it has found none at all.
    """
    oldest = sorted(tx.send(_WINDOW, {"before": before, "window": WINDOW}).rows, key=lambda row: row.due_at)
    found: dict[str, int] = {}
    for start in range(0, len(oldest), _PAGE):
        if len(found) < most:
            found |= _late(_described(tx, oldest[start : start + _PAGE]))
    cursor: str | None = "" if sum(row.rows for row in oldest) == WINDOW and len(found) < most else None
    visited = 0
    while cursor is not None and not (visited >= WINDOW and (found or not thorough)):
        page, cursor = _page(tx, before, cursor)
        found, visited = found | dict(_late(page)), visited + _PAGE
    longest_first = sorted(found.items(), key=lambda item: (item[1], item[0]))
    return {endpoint_id: from_micros(since) for endpoint_id, since in islice(longest_first, most)}


def _late(overdue: list[Overdue]) -> Iterator[tuple[str, int]]:
    for endpoint, since, *_ in overdue:
        if not (is_paused(endpoint) or endpoint.being_erased or endpoint.breaker_opened_at):
            yield endpoint.id, since


def _page(tx: Transaction, before: datetime, cursor: str) -> tuple[list[Overdue], str | None]:
    waiting = distinct_values(QueuedDelivery.endpoint_id, QueuedDelivery.due_at.is_not(None), after=cursor)
    endpoint_ids = tx.execute(waiting.limit(_PAGE)).scalars().all()
    firsts = by_endpoint(first_due(tx, endpoint_ids, 1).rows)
    oldest = [
        _Oldest(key, min(row.due_at for row in rows), rows[0].priority, sum(not row.token for row in rows))
        for key, rows in firsts.items()
    ]
    found = _described(tx, [row for row in oldest if row.due_at <= to_micros(before)])
    return found, endpoint_ids[-1] if len(endpoint_ids) == _PAGE else None


def _described(tx: Transaction, oldest: list[_Oldest]) -> list[Overdue]:
    ids = [row.endpoint_id for row in oldest]
    parts = isolating_failures(partial(read_gates, tx), ids, "read {}".format, fatal=DBAPIError) if ids else []
    endpoints = {endpoint.id: endpoint for endpoint in chain.from_iterable(parts)}
    return [
        Overdue(endpoints[row.endpoint_id], row.due_at, row.priority == Priority.TEST, row.jobless > 0)
        for row in sorted(oldest, key=lambda row: row.due_at)
        if row.endpoint_id in endpoints
    ]
