"""Lists history under any mix of filters, at a cost that does not grow with the history.

No index serves every mix. So a page follows the index that reaches furthest back within `WINDOW` rows, checks the other
filters on those rows alone, and says where it stopped.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Select, Text, func, literal, select

from ...rules.ids import clean_id, id_floor
from ...rules.statuses import Status
from ...rules.times import check_range, from_micros
from ...storage.models import (
    FAILED_OR_CANCELLED,
    NOT_2XX,
    NOT_SUCCEEDED,
    OUTCOME,
    STATUS_CLASS,
    Attempt,
    Delivery,
    Message,
)
from ...storage.sql import one_of
from ...storage.store import Transaction
from ..paging import PAGE_SIZE, NewestId, Page, clean_cursor, fetch_page

WINDOW = 2000
_MOST_WINDOWS = 5  # for one page of the API

Listed = TypeVar("Listed", Message, Delivery, Attempt)

_PREFIXES: dict[Any, str] = {Message: "msg", Delivery: "dlv", Attempt: "att"}
_INDEXED: dict[Any, tuple[str, ...]] = {
    Message: ("idempotency_key", "tenant"),
    Delivery: ("message_id", "endpoint_id", "error_code", "tenant", "event_type"),
    Attempt: ("delivery_id", "endpoint_id", "error_code", "tenant"),
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Clean values; None does not filter. A list ignores the filters that its rows have no column for."""

    tenant: str | None = None
    endpoint_id: str | None = None
    message_id: str | None = None
    delivery_id: str | None = None
    status: Status | None = None
    event_type: str | None = None  # or a prefix, as in invoice.*
    error_code: str | None = None
    status_code: int | range | None = None
    idempotency_key: str | None = None
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True)
class _Index:
    """An index on a column and the id, or without a column the primary key."""

    model: Any
    column: Any = None
    value: Any = None
    partial: Any = True  # the index's own condition

    def follow(self, query: Select[Any]) -> Select[Any]:
        """Newest first, worded so that no other index gives that order.

        With a plain `=`, PostgreSQL reads the primary key backwards whenever its statistics say that the value is
        common, and so reads the whole table once the value has become rare.
        """
        if self.column is None:
            return query.order_by(self.model.id.desc())
        equal = one_of(self.column, select(literal(str(self.value), Text)))
        return query.where(equal, self.column.is_not(None), self.partial).order_by(
            self.column.desc(), self.model.id.desc()
        )


def list_rows(
    tx: Transaction, model: type[Listed], filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Listed]:
    """Like `scan`, but over several windows. A page that is short or empty can still have a `next_cursor`."""
    items: list[Listed] = []
    for _ in range(_MOST_WINDOWS):
        window = scan(tx, model, filters, cursor, limit - len(items))
        items, cursor = items + window.items, window.next_cursor
        if cursor is None or len(items) == limit:
            break
    return Page(items, cursor)


def scan(
    tx: Transaction, model: type[Listed], filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Listed]:
    """Newest first. For attempts, the `status` filter tells those that succeeded from those that did not."""
    wanted: dict[str, Any] = {
        name: clean_id(value) if name.endswith("_id") else value
        for name, value in vars(filters).items()
        if value is not None and hasattr(model, name)
    }
    bounds = list(_bounds(model, filters, cursor))
    index, floor = _best_index(tx, list(_indexes(model, wanted, filters.status)) or [_Index(model)], bounds)

    columns = {"id", *wanted, *(["error_code"] if model is Attempt else [])}
    within = index.follow(select(*(getattr(model, name) for name in sorted(columns))).where(*bounds))
    if floor:
        within = within.where(model.id >= floor)
    # The limit keeps the planner from trying the other filters' indexes; it leaves room for rows that just arrived.
    window = within.limit(2 * WINDOW).subquery().c
    matching = select(window.id).where(*(_matches(window[name], value) for name, value in wanted.items()))
    if model is Attempt and filters.status:
        matching = matching.where(window.error_code.is_(None) == (filters.status == Status.SUCCEEDED))
    found = select(model).where(one_of(model.id, matching.order_by(window.id.desc()).limit(limit + 1)))
    page = fetch_page(tx, found, NewestId(model.id), None, limit)
    if page.next_cursor or floor is None:
        return page
    return Page(page.items, floor, stopped_at=from_micros(int(floor.partition("_")[2][:13], 16)))


def _matches(column: Any, value: Any) -> Any:
    if isinstance(value, range):
        return column.between(value[0], value[-1])
    if column.name == "event_type" and value.endswith("*"):
        return func.substr(column, 1, len(value) - 1) == value[:-1]  # SQLite's LIKE would ignore letter case
    return column == value


def _bounds(model: Any, filters: Filters, cursor: str | None) -> Iterator[Any]:
    check_range(filters.since, filters.until)
    if filters.since:
        yield model.id >= id_floor(_PREFIXES[model], filters.since)
    # One upper bound, since SQLite seeks by the first that it meets.
    ends = [filters.until and id_floor(_PREFIXES[model], filters.until), cursor and clean_cursor(cursor)]
    if end := min(filter(None, ends), default=None):
        yield model.id < end


def _best_index(tx: Transaction, indexes: list[_Index], bounds: list[Any]) -> tuple[_Index, str | None]:
    """An index, and the last id of its window; None if the window holds all that there is."""
    reaches = []
    for index in indexes:
        ids = index.follow(select(index.model.id).where(*bounds))
        floor = tx.execute(ids.offset(WINDOW - 1).limit(1)).scalar()
        if floor is None:
            return index, None
        reaches.append((index, floor))
    return min(reaches, key=lambda reach: reach[1])


def _indexes(model: Any, wanted: dict[str, Any], outcome: Status | None) -> Iterator[_Index]:
    status = wanted.get("status")
    if model is Attempt and outcome not in (None, Status.SUCCEEDED):
        yield _Index(model, OUTCOME, Status.FAILED)
    if status in (Status.FAILED, Status.CANCELLED) and "endpoint_id" in wanted:
        yield _Index(model, model.endpoint_id, wanted["endpoint_id"], FAILED_OR_CANCELLED)
    if status not in (None, Status.SUCCEEDED):
        yield _Index(model, model.status, status, NOT_SUCCEEDED)
    code = wanted.get("status_code", 0)
    if (status_class := (code[0] if isinstance(code, range) else code) // 100) >= 3:
        yield _Index(model, STATUS_CLASS, status_class, NOT_2XX)
    for name in _INDEXED[model]:
        if name in wanted and not (name == "event_type" and wanted[name].endswith("*")):
            yield _Index(model, getattr(model, name), wanted[name])
