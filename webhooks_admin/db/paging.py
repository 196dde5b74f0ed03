"""Lists that are paged by key: a cursor names the last row shown, so a page costs the same however far in it is."""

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
    items: list[T]
    next_cursor: str | None = None
    stopped_at: datetime | None = None  # how far back a search went that ended before the page was full


class Order:
    """How a list is sorted by its key column, and how a cursor says where it goes on."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def sorting(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def after(self, cursor: str) -> Any:
        raise NotImplementedError

    def cursor(self, row: Any) -> str:
        return str(getattr(row, self.key.key))


class NewestId(Order):
    """Newest first, for a key that is one of our ids, which sort by time."""

    def sorting(self) -> tuple[Any, ...]:
        return (self.key.desc(),)

    def after(self, cursor: str) -> Any:
        return self.key < clean_cursor(cursor)


class NewestName(Order):
    """Newest first, for a key that people choose and that so says nothing of a row's age."""

    def sorting(self) -> tuple[Any, ...]:
        return self.key.class_.created_at.desc(), self.key.desc()

    def after(self, cursor: str) -> Any:
        micros, _, name = cursor.strip().partition(".")
        if not (re.fullmatch("[0-9]{1,17}", micros) and is_name(name)):
            raise _bad_cursor()
        return tuple_(self.key.class_.created_at, self.key) < (from_micros(int(micros)), name)

    def cursor(self, row: Any) -> str:
        return f"{to_micros(row.created_at)}.{super().cursor(row)}"


class Alphabetical(Order):
    def sorting(self) -> tuple[Any, ...]:
        return (self.key,)

    def after(self, cursor: str) -> Any:
        return self.key > cursor


def fetch_page(tx: Transaction, query: Select[T], order: Order, cursor: str | None, limit: int) -> Page[T]:
    if cursor:
        query = query.where(order.after(cursor))
    rows = list(tx.session.scalars(query.order_by(*order.sorting()).limit(limit + 1)))
    return Page(rows[:limit], order.cursor(rows[limit - 1]) if len(rows) > limit else None)


def clean_cursor(cursor: str) -> str:
    if not (cleaned := clean_id(cursor)):
        raise _bad_cursor()
    return cleaned


def _bad_cursor() -> Invalid:
    return Invalid("cursor", "must be the next_cursor of an earlier page.")
