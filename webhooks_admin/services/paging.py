"""Lists, newest first, paged by key."""

import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Select, tuple_

from ..errors import Invalid
from ..rules.ids import clean_id
from ..rules.names import is_name
from ..rules.times import from_micros, to_micros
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
        raise _bad_cursor()
    return cleaned


def page_by_id(tx: Transaction, query: Select[T], key: Any, cursor: str | None, limit: int) -> Page[T]:
    """`key` is the id column of the model that `query` selects."""
    if cursor:
        query = query.where(key < clean_cursor(cursor))
    rows: list[Any] = list(tx.session.scalars(query.order_by(key.desc()).limit(limit + 1)))
    return Page(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


def page_by_name(tx: Transaction, query: Select[T], name: Any, cursor: str | None, limit: int) -> Page[T]:
    """For a model whose key, `name`, is chosen by people and so says nothing of its age."""
    created_at = name.class_.created_at
    if cursor:
        micros, _, last = cursor.strip().partition(".")
        if not (re.fullmatch("[0-9]{1,17}", micros) and is_name(last)):
            raise _bad_cursor()
        query = query.where(tuple_(created_at, name) < (from_micros(int(micros)), last))
    rows: list[Any] = list(tx.session.scalars(query.order_by(created_at.desc(), name.desc()).limit(limit + 1)))
    if len(rows) <= limit:
        return Page(rows, None)
    return Page(rows[:limit], f"{to_micros(rows[limit - 1].created_at)}.{getattr(rows[limit - 1], name.key)}")


def _bad_cursor() -> Invalid:
    return Invalid("cursor", "must be the next_cursor of an earlier page.")
