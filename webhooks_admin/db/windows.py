"""Reads a large table one window at a time, so that a filtered list costs the same however large the table is.

A window is the next `WINDOW` rows of one index, newest first. The oldest id in a window is called the window's floor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from sqlalchemy import Select, select, union

from .sql import along_index
from .store import Transaction

WINDOW = 2000


class Bounds(NamedTuple):
    """A range of ids that includes `start` and excludes `end`. None leaves that side open."""

    start: str | None
    end: str | None

    def on(self, column: Any) -> Iterator[Any]:
        if self.start:
            yield column >= self.start
        if self.end:
            yield column < self.end


@dataclass(frozen=True)
class Index:
    """A database index on (`column`, id), read where `column` equals `value`. Without a column, the index is on id."""

    model: Any
    column: Any = None
    value: Any = None
    partial: Any = True  # the WHERE condition of a partial index

    def floor(self, tx: Transaction, bounds: Bounds) -> str | None:
        """Return the oldest id in this index's window, or None if the window covers all of the remaining rows."""
        return last_of_window(tx, self._follow(select(self.model.id), bounds))

    def window(self, tx: Transaction, query: Select[Any], bounds: Bounds, floor: str | None) -> Select[Any]:
        # The LIMIT stops the query planner from choosing another filter's index. It is doubled to allow for rows that
        # were inserted after the floor was read.
        return self._follow(query, Bounds(floor or bounds.start, bounds.end)).limit(2 * WINDOW)

    def _follow(self, query: Select[Any], bounds: Bounds) -> Select[Any]:
        query = query.where(*bounds.on(self.model.id))
        if self.column is None:
            return query.where(self.partial).order_by(self.model.id.desc())
        query = query.where(self.column.is_not(None), self.partial)
        return along_index(query, self.column, self.value, self.model.id, newest_first=True)


@dataclass(frozen=True)
class AnyOf:
    """One or more indexes that are read together, for a filter that a row in any of them matches."""

    indexes: Sequence[Index]

    def floor(self, tx: Transaction, bounds: Bounds) -> str | None:
        return max(filter(None, (index.floor(tx, bounds) for index in self.indexes)), default=None)

    def window(self, tx: Transaction, query: Select[Any], bounds: Bounds, floor: str | None) -> Select[Any]:
        each = (select(index.window(tx, query, bounds, floor).subquery()) for index in self.indexes)
        return select(union(*each).subquery())


class _HasFloor(Protocol):
    def floor(self, tx: Transaction, bounds: Bounds) -> str | None: ...


Windowed = TypeVar("Windowed", bound=_HasFloor)


def last_of_window(tx: Transaction, ids: Select[Any]) -> str | None:
    return tx.execute(ids.offset(WINDOW - 1).limit(1)).scalar()


def best_index(tx: Transaction, indexes: Sequence[Windowed], bounds: Bounds) -> tuple[Windowed, str | None]:
    """Return the index whose window reaches furthest back in time, and the oldest id in that window."""
    reaches = []
    for index in indexes:
        if (floor := index.floor(tx, bounds)) is None:
            return index, None
        reaches.append((index, floor))
    return min(reaches, key=lambda reach: reach[1])
