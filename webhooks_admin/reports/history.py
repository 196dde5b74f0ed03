"""Lists messages, deliveries and attempts with any combination of filters, at a cost that history does not raise.

No single index serves every combination. Each query therefore reads one window: the next `WINDOW` rows, newest first,
of one index that matches one of the filters. It picks the index whose window reaches furthest back in time, applies the
other filters to those rows only, and returns a cursor that says where it stopped. The oldest id in a window is called
the window's floor. Unfinished deliveries are in the queue table, which is searched back to the same floor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar, cast

from sqlalchemy import Select, func, select

from ..db import windows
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
from ..db.windows import Bounds, Index, best_index, last_of_window
from ..queue.unfinished import newest_unfinished
from ..values.ids import clean_id, created_at_of, id_floor
from ..values.statuses import FINAL, Status
from ..values.times import MICROSECOND, check_range
from . import replies

_MOST_WINDOWS = 5  # the most windows that are read for one page of an API list

Listed = TypeVar("Listed", Message, Delivery, Attempt)

_PREFIXES: dict[Any, str] = {Message: "msg", Delivery: "dlv", Attempt: "att"}
_INDEXED: dict[Any, tuple[str, ...]] = {
    Message: ("idempotency_key", "ordering_key", "tenant"),
    FinishedDelivery: ("endpoint_id", "error_code", "tenant", "event_type"),
    Attempt: ("delivery_id", "endpoint_id", "error_code", "tenant"),
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Validated filters for a history list. A filter that is None, or does not apply to the listed rows, is ignored."""

    tenant: str | None = None
    endpoint_id: str | None = None
    message_id: str | None = None
    delivery_id: str | None = None
    status: Status | None = None
    event_type: str | None = None  # an exact name, or a prefix such as invoice.*
    error_code: str | None = None
    status_code: int | range | None = None
    idempotency_key: str | None = None
    ordering_key: str | None = None  # applies only to messages
    tag: str | None = None  # applies only to messages and deliveries
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True)
class _TagIndex:
    """Finds messages by tag, or the deliveries of those messages, with the same methods as `Index`.

    Deliveries are found through their ids, which begin with the same timestamp as their message's id.
    """

    model: Any
    tag: str
    tenant: str | None

    def floor(self, tx: Transaction, bounds: Bounds) -> str | None:
        last = last_of_window(tx, self._tagged(bounds))
        if self.model is Message:
            return last
        # End the window after `WINDOW` messages or about `WINDOW` deliveries, whichever comes first.
        last = last_of_window(tx, self._rows(tx, select(self.model.id), bounds, windows.WINDOW)) or last
        return last and f"dlv_{_time_of(last):0<32}"

    def window(self, tx: Transaction, query: Select[Any], bounds: Bounds, floor: str | None) -> Select[Any]:
        # The limit is doubled to allow for messages that were published after the floor was read.
        return self._rows(tx, query, Bounds(floor or bounds.start, bounds.end), 2 * windows.WINDOW)

    def _rows(self, tx: Transaction, query: Select[Any], bounds: Bounds, messages: int) -> Select[Any]:
        tagged = self._tagged(bounds).limit(messages).subquery("tagged")
        if self.model is Message:
            own = query.where(Message.id == tagged.c.message_id)
        else:
            own = query.where(of_message(self.model, id_text(tagged.c.message_id)), *bounds.on(self.model.id))
        return for_each(tx.dialect, tagged, own, self.model.id)

    def _tagged(self, bounds: Bounds) -> Select[Any]:
        if self.model is not Message:
            start, end = bounds
            bounds = Bounds(start and f"msg_{_time_of(start)}", end and _after_the_time_of(end, "msg"))
        query = select(MessageTag.message_id).where(*bounds.on(MessageTag.message_id))
        column, value = (TENANT_AND_TAG, f"{self.tenant} {self.tag}") if self.tenant else (MessageTag.tag, self.tag)
        return along_index(query, column, value, MessageTag.message_id, newest_first=True)


def _time_of(row_id: str) -> str:
    return row_id.partition("_")[2][:13]


def _after_the_time_of(row_id: str, prefix: str) -> str:
    return id_floor(prefix, created_at_of(row_id) + MICROSECOND)


def list_rows(
    tx: Transaction, model: type[Listed], filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Listed]:
    """Return a page of matching rows, newest first, reading several windows if necessary to fill it.

    The page can be short or empty and still have a `next_cursor`.
    """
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
    """Return the matching rows from one window of the history, newest first.

    For attempts, a `status` filter of `succeeded` selects the successful attempts, and any other selects the failed
    ones.
    """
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
        # With a `message_id` filter the range of ids is so narrow that the primary key is the best index.
        indexes: list[Index | _TagIndex] = [*by_tag, *_indexes(stored, wanted, filters.status)]
        index, floor = best_index(tx, indexes if indexes and "message_id" not in wanted else [Index(stored)], bounds)
    elif by_tag:
        index, floor = best_index(tx, by_tag, bounds)

    def matching(index: Index | _TagIndex) -> list[str]:
        names = {"id", *wanted, *["error_code"] * (stored is Attempt), *["message_id"] * (stored is FinishedDelivery)}
        window = index.window(tx, select(*(getattr(index.model, name) for name in sorted(names))), bounds, floor)
        columns = window.subquery().c
        query = select(columns.id).where(*_conditions(columns, wanted, None if isinstance(index, _TagIndex) else tag))
        if stored is Attempt and filters.status:
            query = query.where(columns.error_code.is_(None) == (filters.status == Status.SUCCEEDED))
        return list(tx.execute(query.order_by(columns.id.desc()).limit(limit + 1)).scalars())

    # Read the queue table before the history, so that a delivery that finishes between the two queries is not missed.
    if stored is FinishedDelivery and status not in FINAL:
        if isinstance(index, _TagIndex):
            ids += matching(replace(index, model=QueuedDelivery))
        else:
            within: Iterator[Any] = Bounds(floor or bounds.start, bounds.end).on(QueuedDelivery.id)
            conditions = [*within, *_conditions(QueuedDelivery.__table__.c, wanted, tag)]
            by: Any = {} if "message_id" in wanted else {name: wanted.get(name) for name in ("tenant", "endpoint_id")}
            ids += newest_unfinished(tx, conditions, limit + 1, status=status, **by)
    if index and (status is None or status in FINAL):
        ids += matching(index)
    return _page(tx, model, sorted(set(ids), reverse=True), limit, floor, status)


def rows_by_id(tx: Transaction, model: type[Listed], ids: Sequence[str]) -> list[Listed]:
    """Return the messages or deliveries with these ids that still exist, oldest first."""
    return sorted(tx.session.scalars(select(model).where(model.id.in_(ids))), key=lambda row: row.id)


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
        # This avoids EXISTS, which PostgreSQL may evaluate by reading every message that has the tag.
        its_own = MessageTag.message_id == columns.get("message_id", columns.id)
        yield select(MessageTag.tag).where(its_own, MessageTag.tag == tag).scalar_subquery().is_not(None)


def _matches(column: Any, value: Any) -> Any:
    if isinstance(value, range):
        return column.between(value[0], value[-1])
    if column.name == "event_type" and value.endswith("*"):
        return func.substr(column, 1, len(value) - 1) == value[:-1]  # SQLite's LIKE would ignore letter case
    return column == value


def _bounds(model: Any, filters: Filters, cursor: str | None) -> Bounds:
    check_range(filters.since, filters.until)
    start = id_floor(_PREFIXES[model], filters.since) if filters.since else None
    # Combine the upper bounds into one, because SQLite seeks in the index using only the first bound that it sees.
    ends = [id_floor(_PREFIXES[model], filters.until) if filters.until else None, cursor and clean_cursor(cursor)]
    # The ids of a message's deliveries begin with the same timestamp as the message's id.
    if model is Delivery and (message_id := clean_id(filters.message_id or "")):
        start = max(start or "", f"dlv_{_time_of(message_id)}")
        ends.append(_after_the_time_of(message_id, "dlv"))
    return Bounds(start, min(filter(None, ends), default=None))


def _indexes(model: Any, wanted: dict[str, Any], outcome: Status | None) -> Iterator[Index]:
    status = wanted.get("status")
    if model is Attempt and outcome not in (None, Status.SUCCEEDED):
        yield Index(model, partial=Attempt.error_code.is_not(None))
    if status in (Status.FAILED, Status.CANCELLED) and "endpoint_id" in wanted:
        yield Index(model, model.endpoint_id, wanted["endpoint_id"], FAILED_OR_CANCELLED)
    if status not in (None, Status.SUCCEEDED):
        yield Index(model, model.status, status, NOT_SUCCEEDED)
    code = wanted.get("status_code", 0)
    if (status_class := (code[0] if isinstance(code, range) else code) // 100) >= 3:
        yield Index(model, STATUS_CLASS, status_class, NOT_2XX)
    for name in _INDEXED[model]:
        if name in wanted and not (name == "event_type" and wanted[name].endswith("*")):
            yield Index(model, getattr(model, name), wanted[name])
