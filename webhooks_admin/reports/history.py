"""Lists history under any mix of filters, at a cost that does not grow with the history.

No index serves every mix. So a page follows the index that reaches furthest back within `WINDOW` rows, checks the other
filters on those rows alone, and says where it stopped. Unfinished deliveries are added from the queue, which is
searched as far back as that; see `unfinished`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast

from sqlalchemy import Select, func, select

from ..db.by_message import of_message
from ..db.models import (
    FAILED_OR_CANCELLED,
    NOT_2XX,
    NOT_SUCCEEDED,
    STATUS_CLASS,
    TENANT_AND_TAG,
    Attempt,
    Delivery,
    FinishedDelivery,
    Message,
    MessageTag,
    QueuedDelivery,
)
from ..db.paging import PAGE_SIZE, Page, clean_cursor
from ..db.sql import along_index, for_each, id_text
from ..db.store import Transaction
from ..queue.unfinished import newest_unfinished
from ..values.ids import clean_id, created_at_of, id_floor
from ..values.statuses import FINAL, Status
from ..values.times import MICROSECOND, check_range
from . import replies

WINDOW = 2000
_MOST_WINDOWS = 5  # for one page of the API

Listed = TypeVar("Listed", Message, Delivery, Attempt)

_PREFIXES: dict[Any, str] = {Message: "msg", Delivery: "dlv", Attempt: "att"}
_INDEXED: dict[Any, tuple[str, ...]] = {
    Message: ("idempotency_key", "tenant"),
    FinishedDelivery: ("endpoint_id", "error_code", "tenant", "event_type"),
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
    """An index on a column and the id, or without a column on the id alone."""

    model: Any
    column: Any = None
    value: Any = None
    partial: Any = True  # the index's own condition

    def floor(self, tx: Transaction, bounds: _Bounds) -> str | None:
        """The last id of its window; None if the window holds all that there is."""
        return _last_of_window(tx, self._follow(select(self.model.id), bounds))

    def window(self, tx: Transaction, query: Select[Any], bounds: _Bounds, floor: str | None) -> Select[Any]:
        # The limit keeps the planner from trying the other filters' indexes; it leaves room for rows that just arrived.
        return self._follow(query, _Bounds(floor or bounds.start, bounds.end)).limit(2 * WINDOW)

    def _follow(self, query: Select[Any], bounds: _Bounds) -> Select[Any]:
        query = query.where(*bounds.on(self.model.id))
        if self.column is None:
            return query.where(self.partial).order_by(self.model.id.desc())
        query = query.where(self.column.is_not(None), self.partial)
        return along_index(query, self.column, self.value, self.model.id, newest_first=True)


@dataclass(frozen=True)
class _TagIndex:
    """Leads to the messages that have a tag, and through them to their deliveries, whose ids have the same time."""

    model: Any
    tag: str
    tenant: str | None

    def floor(self, tx: Transaction, bounds: _Bounds) -> str | None:
        last = _last_of_window(tx, self._tagged(bounds))
        if self.model is Message:
            return last
        # A window holds neither more messages than that, nor the deliveries of many more messages than fill it.
        last = _last_of_window(tx, self._rows(tx, select(self.model.id), bounds, WINDOW)) or last
        return last and f"dlv_{_time_of(last):0<32}"

    def window(self, tx: Transaction, query: Select[Any], bounds: _Bounds, floor: str | None) -> Select[Any]:
        # The limit leaves room for messages that just arrived.
        return self._rows(tx, query, _Bounds(floor or bounds.start, bounds.end), 2 * WINDOW)

    def _rows(self, tx: Transaction, query: Select[Any], bounds: _Bounds, messages: int) -> Select[Any]:
        tagged = self._tagged(bounds).limit(messages).subquery("tagged")
        if self.model is Message:
            own = query.where(Message.id == tagged.c.message_id)
        else:
            own = query.where(of_message(self.model, id_text(tagged.c.message_id)), *bounds.on(self.model.id))
        return for_each(tx.dialect, tagged, own, self.model.id)

    def _tagged(self, bounds: _Bounds) -> Select[Any]:
        if self.model is not Message:
            start, end = bounds
            bounds = _Bounds(start and f"msg_{_time_of(start)}", end and _after_the_time_of(end, "msg"))
        query = select(MessageTag.message_id).where(*bounds.on(MessageTag.message_id))
        column, value = (TENANT_AND_TAG, f"{self.tenant} {self.tag}") if self.tenant else (MessageTag.tag, self.tag)
        return along_index(query, column, value, MessageTag.message_id, newest_first=True)


def _last_of_window(tx: Transaction, ids: Select[Any]) -> str | None:
    return tx.execute(ids.offset(WINDOW - 1).limit(1)).scalar()


def _time_of(row_id: str) -> str:
    return row_id.partition("_")[2][:13]


def _after_the_time_of(row_id: str, prefix: str) -> str:
    return id_floor(prefix, created_at_of(row_id) + MICROSECOND)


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
    bounds = _bounds(model, filters, cursor)
    stored: Any = FinishedDelivery if model is Delivery else model
    status = wanted.get("status")
    by_tag: list[_TagIndex] = [_TagIndex(stored, tag, filters.tenant)] if tag else []
    ids: list[str] = []
    index, floor = None, None
    if status is None or status in FINAL:
        # For one message, the bounds are narrow enough that the primary key serves best.
        indexes: list[_Index | _TagIndex] = [*by_tag, *_indexes(stored, wanted, filters.status)]
        index, floor = _best_index(tx, indexes if indexes and "message_id" not in wanted else [_Index(stored)], bounds)
    elif by_tag:
        index, floor = _best_index(tx, by_tag, bounds)

    def matching(index: _Index | _TagIndex) -> list[str]:
        names = {"id", *wanted, *["error_code"] * (stored is Attempt), *["message_id"] * (stored is FinishedDelivery)}
        window = index.window(tx, select(*(getattr(index.model, name) for name in sorted(names))), bounds, floor)
        columns = window.subquery().c
        query = select(columns.id).where(*_conditions(columns, wanted, None if isinstance(index, _TagIndex) else tag))
        if stored is Attempt and filters.status:
            query = query.where(columns.error_code.is_(None) == (filters.status == Status.SUCCEEDED))
        return list(tx.execute(query.order_by(columns.id.desc()).limit(limit + 1)).scalars())

    # The queue comes first, so that a delivery that ends in between is found in the history.
    if stored is FinishedDelivery and status not in FINAL:
        if isinstance(index, _TagIndex):
            ids += matching(replace(index, model=QueuedDelivery))
        else:
            within: Iterator[Any] = _Bounds(floor or bounds.start, bounds.end).on(QueuedDelivery.id)
            conditions = [*within, *_conditions(QueuedDelivery.__table__.c, wanted, tag)]
            by: Any = {} if "message_id" in wanted else {name: wanted.get(name) for name in ("tenant", "endpoint_id")}
            ids += newest_unfinished(tx, conditions, limit + 1, status=status, **by)
    if index and (status is None or status in FINAL):
        ids += matching(index)
    return _page(tx, model, sorted(set(ids), reverse=True), limit, floor, status)


def _page(
    tx: Transaction, model: type[Listed], ids: list[str], limit: int, floor: str | None, status: str | None
) -> Page[Listed]:
    found = select(model).where(model.id.in_(ids[:limit]), *([Delivery.status == status] if status else []))
    items = sorted(tx.session.scalars(found), key=lambda row: row.id, reverse=True)
    if model is Attempt:
        replies.prepare_for_reader(tx, cast(Any, items))
    if len(ids) > limit:
        return Page(items, ids[limit - 1])
    return Page(items, floor, stopped_at=created_at_of(floor)) if floor else Page(items)


def _conditions(columns: Any, wanted: dict[str, Any], tag: str | None) -> Iterator[Any]:
    yield from (_matches(columns[name], value) for name, value in wanted.items())
    if tag:
        # Not EXISTS, which PostgreSQL may answer by reading every message that has the tag.
        its_own = MessageTag.message_id == columns.get("message_id", columns.id)
        yield select(MessageTag.tag).where(its_own, MessageTag.tag == tag).scalar_subquery().is_not(None)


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
    if model is Delivery and (message_id := clean_id(filters.message_id or "")):  # its deliveries' ids have its time
        start = max(start or "", f"dlv_{_time_of(message_id)}")
        ends.append(_after_the_time_of(message_id, "dlv"))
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
        yield _Index(model, partial=Attempt.error_code.is_not(None))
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
