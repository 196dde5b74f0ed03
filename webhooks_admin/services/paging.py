"""Lists, newest first, paged by key."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Select

from ..errors import Invalid
from ..rules.ids import clean_id
from ..storage.store import Transaction

T = TypeVar("T")
PAGE_SIZE = 50
MAX_PAGE_SIZE = 250


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


def clean_cursor(cursor: str) -> str:
    if not (cleaned := clean_id(cursor)):
        raise Invalid("cursor", "must be the next_cursor of an earlier page.")
    return cleaned


def page_by_id(tx: Transaction, query: Select[T], key: Any, cursor: str | None, limit: int) -> Page[T]:
    """`key` is the id column of the model that `query` selects."""
    if cursor:
        query = query.where(key < clean_cursor(cursor))
    rows: list[Any] = list(tx.session.scalars(query.order_by(key.desc()).limit(limit + 1)))
    return Page(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)
