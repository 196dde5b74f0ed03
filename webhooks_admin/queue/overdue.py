"""Finds the endpoints that have a due delivery, and how long each has been waiting.

Reading the `WINDOW` oldest due rows of the whole queue nearly always finds them all. Only when large backlogs fill that
window are the endpoints visited one by one, and then only the endpoints that have a delivery waiting.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select
from sqlalchemy.exc import DBAPIError

from ..db.models import QueuedDelivery
from ..db.pipeline import Reply, Statement
from ..db.sql import Record, distinct_values, first_rows
from ..db.store import Store, Transaction
from ..errors import run_batch_isolating_failures
from ..settings import Settings
from ..values.statuses import EndpointKind, Priority
from ..values.times import EPOCH, from_micros, to_micros
from .due import by_endpoint, first_due
from .gate import Gate, is_paused
from .rows import GateRow, read_gates

WINDOW = 2000
_PAGE = 500


class Overdue(NamedTuple):
    endpoint: GateRow
    since: int  # When its oldest delivery fell due, in microseconds since 1970.
    has_test: bool
    lacks_job: bool  # Whether a due delivery without a dispatch token was seen.

    def may_start(self, settings: Settings, now: datetime, *, pulling: bool = False) -> bool:
        """Return whether the endpoint's gate lets one of its due deliveries through."""
        return not Gate(self.endpoint, settings, pulling=pulling).hold(now, bypassing=self.has_test)


class _Oldest(Record):
    endpoint_id: str
    due_at: int
    priority: int
    without_job: int
    rows: int = 0


_due = select(QueuedDelivery.endpoint_id, QueuedDelivery.due_at, QueuedDelivery.priority, QueuedDelivery.dispatch_token)
_due = _due.where(QueuedDelivery.claim_expires_at.is_(None), QueuedDelivery.due_at <= bindparam("before"))
_due = _due.where(QueuedDelivery.due_at >= bindparam("after"))
_window = first_rows(_due.order_by(QueuedDelivery.due_at), bindparam("window")).subquery().c
_summary: dict[str, Any] = {
    "due_at": func.min(_window.due_at),
    "priority": func.min(_window.priority),
    "rows": func.count(),
}
_summary["without_job"] = func.count() - func.count(_window.dispatch_token)
_WINDOW = Statement(
    _Oldest.select(QueuedDelivery, endpoint_id=_window.endpoint_id, **_summary).group_by(_window.endpoint_id), _Oldest
)


def all_have_timely_jobs(tx: Transaction, late_before: int) -> bool:
    """Return whether the oldest due deliveries all have a job, and all fell due after `late_before`."""
    return not any(row.without_job or row.due_at <= late_before for row in _read_window(tx, tx.now)[0])


def all_overdue(store: Store, before: datetime) -> list[Overdue]:
    """Return every endpoint with a delivery that fell due before `before`, the longest wait first."""
    with store.read() as tx:
        oldest, is_complete = _read_window(tx, before)
        if is_complete:
            return _with_endpoints(tx, oldest)
    return sorted(chain.from_iterable(_visit_endpoints(store.read, before)), key=lambda each: each.since)


def due_between(store: Store, after: datetime, before: datetime) -> set[str] | None:
    """Return the endpoints with a delivery that fell due in this time, or None if too many deliveries did.

    This takes a single round trip, because a web process with waiting pulls calls it ten times a second.
    """
    with store.read() as tx:
        oldest = _send_window(tx, after, before)
    return {row.endpoint_id for row in oldest.rows} if _is_complete(oldest.rows) else None


def overdue_among(tx: Transaction, endpoint_ids: Iterable[str], before: datetime) -> list[Overdue]:
    """Return those of the endpoints that have a delivery that fell due before `before`."""
    oldest = (
        _Oldest(key, min(r.due_at for r in rows), rows[0].priority, sum(not r.dispatch_token for r in rows))
        for key, rows in by_endpoint(first_due(tx, endpoint_ids, 1).rows).items()
    )
    return _with_endpoints(tx, [row for row in oldest if row.due_at <= to_micros(before)])


def most_overdue(tx: Transaction, before: datetime, most: int, *, thorough: bool = True) -> dict[str, datetime]:
    """Return up to `most` endpoints that have waited longest, each with the time when its oldest delivery fell due.

    This is for pages, so its cost is bounded: behind a very large backlog it visits only `WINDOW` endpoints. With
    `thorough`, it goes on beyond that until it has found one. Paused endpoints and pull endpoints are left out, and so
    are those with an open circuit breaker, or one dead receiver would hide real lateness for a day.
    """
    found: dict[str, int] = {}

    def note(page: list[Overdue]) -> None:
        pushed = (each for each in page if each.endpoint.kind == EndpointKind.PUSH)
        found.update((e.id, since) for e, since, *_ in pushed if not (is_paused(e) or e.breaker_opened_at))

    oldest, is_complete = _read_window(tx, before)
    for start in range(0, len(oldest), _PAGE):
        if len(found) < most:
            note(_with_endpoints(tx, oldest[start : start + _PAGE]))
    if not is_complete and len(found) < most:
        for pages, page in enumerate(_visit_endpoints(lambda: nullcontext(tx), before), 1):
            note(page)
            if pages * _PAGE >= WINDOW and (found or not thorough):
                break
    return {key: from_micros(found[key]) for key in sorted(found, key=lambda key: (found[key], key))[:most]}


def _read_window(tx: Transaction, before: datetime) -> tuple[list[_Oldest], bool]:
    """Return the endpoints of the oldest due rows, the longest wait first, and whether those were all the due rows."""
    oldest = sorted(_send_window(tx, EPOCH, before).rows, key=lambda row: row.due_at)
    return oldest, _is_complete(oldest)


def _send_window(tx: Transaction, after: datetime, before: datetime) -> Reply[_Oldest]:
    return tx.send(_WINDOW, {"after": after, "before": before, "window": WINDOW})


def _is_complete(oldest: Iterable[_Oldest]) -> bool:
    return sum(row.rows for row in oldest) < WINDOW


def _visit_endpoints(
    read: Callable[[], AbstractContextManager[Transaction]], before: datetime
) -> Iterator[list[Overdue]]:
    """Yield the overdue endpoints in the order of their ids, a page at a time, each page in a transaction of `read`."""
    cursor: str | None = ""
    while cursor is not None:
        with read() as tx:
            waiting = distinct_values(QueuedDelivery.endpoint_id, QueuedDelivery.due_at.is_not(None), after=cursor)
            endpoint_ids = tx.execute(waiting.limit(_PAGE)).scalars().all()
            page = overdue_among(tx, endpoint_ids, before)
        yield page
        cursor = endpoint_ids[-1] if len(endpoint_ids) == _PAGE else None


def _with_endpoints(tx: Transaction, oldest: list[_Oldest]) -> list[Overdue]:
    """Read each endpoint's row. Leave out an endpoint whose row cannot be read, or whose tenant is being erased."""
    ids = [row.endpoint_id for row in oldest]
    parts = (
        run_batch_isolating_failures(partial(read_gates, tx), ids, "read {}".format, fatal=DBAPIError) if ids else []
    )
    endpoints = {endpoint.id: endpoint for endpoint in chain.from_iterable(parts) if not endpoint.being_erased}
    return [
        Overdue(endpoints[row.endpoint_id], row.due_at, row.priority == Priority.TEST, row.without_job > 0)
        for row in oldest
        if row.endpoint_id in endpoints
    ]
