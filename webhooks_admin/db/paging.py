"""Keyset pagination. A cursor names the last row of the previous page, so a late page is as fast as the first."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from sqlalchemy import Select, tuple_

from ..errors import Invalid
from ..values.ids import clean_id
from ..values.names import is_name
from ..values.times import from_micros, to_micros
from .store import Transaction

T = TypeVar("T")
PAGE_SIZE = 50
MAX_PAGE_SIZE = 250


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list. `next_cursor` is None on the last page."""

    items: list[T]
    next_cursor: str | None = None
    stopped_at: datetime | None = None  # the time that a search had reached if it gave up before filling the page


class Order:
    """A sort order for a list, which also creates and interprets the list's cursors."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def sorting(self) -> tuple[Any, ...]:
        """Return the ORDER BY expressions."""
        raise NotImplementedError

    def after(self, cursor: str) -> Any:
        """Return the condition for the rows that come after the cursor."""
        raise NotImplementedError

    def cursor(self, row: Any) -> str:
        """Return the cursor that points at this row."""
        return str(getattr(row, self.key.key))


class NewestId(Order):
    """Sorts newest first by a generated id. Generated ids sort in the order in which they were created."""

    def sorting(self) -> tuple[Any, ...]:
        return (self.key.desc(),)

    def after(self, cursor: str) -> Any:
        return self.key < clean_cursor(cursor)


class NewestName(Order):
    """Sorts newest first by `created_at`, for a table whose key is a name that a user chose."""

    def sorting(self) -> tuple[Any, ...]:
        return self.key.class_.created_at.desc(), self.key.desc()

    def after(self, cursor: str) -> Any:
        return tuple_(self.key.class_.created_at, self.key) < read_time_and_name(cursor)

    def cursor(self, row: Any) -> str:
        return time_and_name(row.created_at, super().cursor(row))


class Alphabetical(Order):
    def sorting(self) -> tuple[Any, ...]:
        return (self.key,)

    def after(self, cursor: str) -> Any:
        return self.key > cursor


def fetch_page(tx: Transaction, query: Select[T], order: Order, cursor: str | None, limit: int) -> Page[T]:
    """Run the query in the given order, and return up to `limit` rows that come after `cursor`."""
    if cursor:
        query = query.where(order.after(cursor))
    rows = list(tx.session.scalars(query.order_by(*order.sorting()).limit(limit + 1)))
    return Page(rows[:limit], order.cursor(rows[limit - 1]) if len(rows) > limit else None)


def time_and_name(at: datetime, name: str) -> str:
    """Return the cursor of a row in a list that is sorted by a time and then by a name."""
    return f"{to_micros(at)}.{name}"


def read_time_and_name(cursor: str) -> tuple[datetime, str]:
    micros, _, name = cursor.strip().partition(".")
    if not (re.fullmatch("[0-9]{1,17}", micros) and is_name(name)):
        raise _bad_cursor()
    return from_micros(int(micros)), name


def clean_cursor(cursor: str) -> str:
    if not (cleaned := clean_id(cursor)):
        raise _bad_cursor()
    return cleaned


def _bad_cursor() -> Invalid:
    return Invalid("cursor", "must be the next_cursor of an earlier page.")
