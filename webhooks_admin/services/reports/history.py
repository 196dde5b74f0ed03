"""Lists history under any mix of filters, at a cost that does not grow with the history.

No index serves every mix. So a page follows the index that reaches furthest back within `WINDOW` rows, checks the other
filters on those rows alone, and says where it stopped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast

from sqlalchemy import Select, Text, and_, func, literal, select

from ...rules.ids import clean_id, id_floor
from ...rules.statuses import Status
from ...rules.times import check_range, from_micros
from ...storage.models import (
    FAILED_OR_CANCELLED,
    NOT_2XX,
    NOT_SUCCEEDED,
    OUTCOME,
    STATUS_CLASS,
    TENANT_AND_TAG,
    Attempt,
    Delivery,
    Message,
    MessageTag,
)
from ...storage.sql import one_of
from ...storage.store import Transaction
from ..paging import PAGE_SIZE, NewestId, Page, clean_cursor, fetch_page
from . import replies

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
    tag: str | None = None  # for messages and deliveries
    since: datetime | None = None
    until: datetime | None = None


class _Bounds(NamedTuple):
    """A range of ids, which includes its start and not its end."""

    start: str | None
    end: str | None

    def on(self, column: Any) -> Iterator[Any]:
        if self.start:
            yield column >= self.start
        if self.end:
            yield column < self.end


@dataclass(frozen=True)
class _Index:
    """An index on a column and the id, or without a column the primary key."""

    model: Any
    column: Any = None
    value: Any = None
    partial: Any = True  # the index's own condition

    def floor(self, tx: Transaction, bounds: _Bounds) -> str | None:
        """The last id of its window; None if the window holds all that there is."""
        return _last_of_window(tx, self._follow(select(self.model.id), bounds))

    def window(self, query: Select[Any], bounds: _Bounds, floor: str | None) -> Select[Any]:
        # The limit keeps the planner from trying the other filters' indexes; it leaves room for rows that just arrived.
        return self._follow(query, _Bounds(floor or bounds.start, bounds.end)).limit(2 * WINDOW)

    def _follow(self, query: Select[Any], bounds: _Bounds) -> Select[Any]:
        query = query.where(*bounds.on(self.model.id))
        if self.column is None:
            return query.order_by(self.model.id.desc())
        return _newest_with(query.where(self.column.is_not(None), self.partial), self.column, self.value, self.model.id)


@dataclass(frozen=True)
class _TagIndex:
    """Leads to the messages that have a tag, and through them to their deliveries, whose ids have the same time."""

    model: Any
    tag: str
    tenant: str | None

    def floor(self, tx: Transaction, bounds: _Bounds) -> str | None:
        tagged = self._tagged(bounds)
        if self.model is Message:
            return _last_of_window(tx, tagged)
        # The id is bounded as an expression, so that deliveries are looked up by their message and not by that range.
        of_message = and_(Delivery.message_id == MessageTag.message_id, *bounds.on(Delivery.id.concat("")))
        last = _last_of_window(tx, tagged.outerjoin(Delivery, of_message))
        return last and f"dlv_{_time_of(last):0<32}"

    def window(self, query: Select[Any], bounds: _Bounds, floor: str | None) -> Select[Any]:
        bounds = _Bounds(floor or bounds.start, bounds.end)
        # The offsets keep the planner from trying other indexes. A limit could cut one message's deliveries short.
        rows = query.where(one_of(_message_id(self.model, self.model), self._tagged(bounds))).offset(0).subquery()
        return select(rows).where(*bounds.on(rows.c.id)).offset(0)

    def _tagged(self, bounds: _Bounds) -> Select[Any]:
        if self.model is Delivery:
            start, end = bounds
            bounds = _Bounds(start and f"msg_{_time_of(start)}", end and f"msg_{_time_of(end)}g")
        query = select(MessageTag.message_id).where(*bounds.on(MessageTag.message_id))
        if self.tenant is None:
            return _newest_with(query, MessageTag.tag, self.tag, MessageTag.message_id)
        return _newest_with(query, TENANT_AND_TAG, f"{self.tenant} {self.tag}", MessageTag.message_id)


def _newest_with(query: Select[Any], column: Any, value: Any, row_id: Any) -> Select[Any]:
    """Worded so that only the index on `column` and `row_id` gives that order.

    With a plain `=`, PostgreSQL reads the primary key backwards whenever its statistics say that the value is common,
    and so reads the whole table once the value has become rare.
    """
    return query.where(one_of(column, select(literal(str(value), Text)))).order_by(column.desc(), row_id.desc())


def _last_of_window(tx: Transaction, ids: Select[Any]) -> str | None:
    return tx.execute(ids.offset(WINDOW - 1).limit(1)).scalar()


def _time_of(row_id: str) -> str:
    return row_id.partition("_")[2][:13]


def _message_id(model: Any, columns: Any) -> Any:
    return columns.id if model is Message else columns.message_id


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
    tag: str | None = None if model is Attempt else filters.tag
    by_tag: list[_TagIndex] = [_TagIndex(model, tag, filters.tenant)] if tag else []
    bounds = _bounds(model, filters, cursor)
    index, floor = _best_index(tx, [*by_tag, *_indexes(model, wanted, filters.status)] or [_Index(model)], bounds)

    names = {"id", *wanted, *["error_code"] * (model is Attempt), *["message_id"] * bool(tag and model is Delivery)}
    window = index.window(select(*(getattr(model, name) for name in sorted(names))), bounds, floor).subquery().c
    matching = select(window.id).where(*(_matches(window[name], value) for name, value in wanted.items()))
    if model is Attempt and filters.status:
        matching = matching.where(window.error_code.is_(None) == (filters.status == Status.SUCCEEDED))
    if tag and index not in by_tag:
        # Not EXISTS, which PostgreSQL may answer by reading every message that has the tag.
        own = select(MessageTag.tag).where(MessageTag.message_id == _message_id(model, window), MessageTag.tag == tag)
        matching = matching.where(own.scalar_subquery().is_not(None))
    found = select(model).where(one_of(model.id, matching.order_by(window.id.desc()).limit(limit + 1)))
    page = fetch_page(tx, found, NewestId(model.id), None, limit)
    if model is Attempt:
        replies.prepare_for_reader(tx, cast(Any, page.items))
    if page.next_cursor or floor is None:
        return page
    return Page(page.items, floor, stopped_at=from_micros(int(_time_of(floor), 16)))


def _matches(column: Any, value: Any) -> Any:
    if isinstance(value, range):
        return column.between(value[0], value[-1])
    if column.name == "event_type" and value.endswith("*"):
        return func.substr(column, 1, len(value) - 1) == value[:-1]  # SQLite's LIKE would ignore letter case
    return column == value


def _bounds(model: Any, filters: Filters, cursor: str | None) -> _Bounds:
    check_range(filters.since, filters.until)
    start = id_floor(_PREFIXES[model], filters.since) if filters.since else None
    # One upper bound, since SQLite seeks by the first that it meets.
    ends = [id_floor(_PREFIXES[model], filters.until) if filters.until else None, cursor and clean_cursor(cursor)]
    return _Bounds(start, min(filter(None, ends), default=None))


def _best_index(
    tx: Transaction, indexes: Sequence[_Index | _TagIndex], bounds: _Bounds
) -> tuple[_Index | _TagIndex, str | None]:
    """The one whose window reaches furthest back, with its floor."""
    reaches = []
    for index in indexes:
        if (floor := index.floor(tx, bounds)) is None:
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
