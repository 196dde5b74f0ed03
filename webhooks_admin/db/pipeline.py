"""Runs the few statements that every delivery needs with less CPU and fewer round trips than SQLAlchemy does.

A `Statement` is written with SQLAlchemy, compiled once, and then passed directly to the database driver. On PostgreSQL,
statements are buffered until a result is needed and are then sent together, including BEGIN and COMMIT. A transaction
therefore takes one round trip each time that it reads a result, and one more to commit.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Generic, TypeVar

import psycopg
from sqlalchemy import Connection, Dialect, Float, TypeDecorator, exc
from sqlalchemy.dialects import postgresql, sqlite

from .column_types import Id
from .connections.postgres_pipeline import run_together

R = TypeVar("R")
Parameters = Mapping[str, Any]
_Converter = Callable[[Any], Any]

# Statements are compiled with the placeholders that each database accepts natively, so the driver need not rewrite
# them.
_COMPILERS = {"postgresql": postgresql.dialect(paramstyle="numeric_dollar"), "sqlite": sqlite.dialect()}


class Statement(Generic[R]):
    """An SQL statement that is compiled once for each kind of database, and is run with `Transaction.send`.

    `sql` is a SQLAlchemy statement, or a function that builds the statement from the dialect's name. `row` is called
    with the columns of each result row, in their order, to build the result objects.
    """

    def __init__(self, sql: Any, row: Callable[..., R] | None = None) -> None:
        self._sql = sql
        self.row = row
        self._compiled: dict[str, tuple[Any, Any]] = {}

    def prepare(self, dialect: Dialect) -> "Prepared":
        if dialect.name not in self._compiled:
            sql = self._sql(dialect.name) if callable(self._sql) else self._sql
            self._compiled[dialect.name] = sql, sql.compile(dialect=_COMPILERS[dialect.name])
        sql, compiled = self._compiled[dialect.name]
        binds = [compiled.binds[name] for name in compiled.positiontup]
        types = [column.type for column in sql.exported_columns] if self.row else []
        converters = (
            (index, kind.dialect_impl(dialect).result_processor(dialect, None))
            for index, kind in enumerate(types)
            if not isinstance(kind, Id | Float)  # the driver already returns these in their final form
        )
        return Prepared(
            compiled.string,
            [(bind.key, bind.value, _bind_converter(bind.type, dialect)) for bind in binds],
            [(index, convert) for index, convert in converters if convert],
        )


def _bind_converter(kind: Any, dialect: Dialect) -> _Converter | None:
    """Return the function that converts a parameter of this type, or None for plain text, numbers and bytes."""
    return kind.dialect_impl(dialect).bind_processor(dialect) if isinstance(kind, TypeDecorator) else None


@dataclass(frozen=True, slots=True)
class Prepared:
    """A statement's SQL text for one database, with the functions that convert its parameters and its results."""

    text: str
    parameters: Sequence[tuple[str, Any, _Converter | None]] = ()  # (name, default value, converter)
    converters: Sequence[tuple[int, _Converter]] = ()  # (column index, converter)

    def bind(self, given: Parameters) -> list[Any]:
        return [
            convert(given.get(name, default)) if convert else given.get(name, default)
            for name, default, convert in self.parameters
        ]

    def convert(self, row: Sequence[Any]) -> list[Any]:
        values = list(row)
        for index, convert in self.converters:
            if values[index] is not None:
                values[index] = convert(values[index])
        return values


class Reply(Generic[R]):
    """The future result of a statement that may still be buffered in a `Pipeline`."""

    __slots__ = ("_each", "_pipeline", "_row", "_rows", "prepared", "values")

    def __init__(self, pipeline: "Pipeline", prepared: Prepared, values: list[Any], row: Callable[..., R] | None):
        self._pipeline, self.prepared, self.values, self._row = pipeline, prepared, values, row
        self._rows: list[R] | None = None
        self._each: Callable[[R], None] | None = None

    @property
    def rows(self) -> list[R]:
        """Return the result rows, first sending the buffered statements if necessary.

        The rows can also be read after the commit.
        """
        if self._rows is None:
            self._pipeline.flush()
        assert self._rows is not None
        return self._rows

    def for_each_row(self, handle: Callable[[R], None]) -> None:
        """Call `handle` for each result row once the rows have arrived, which is at the commit at the latest.

        Unlike reading `rows`, this does not cause a round trip.
        """
        self._each = handle
        for row in self._rows or ():
            handle(row)

    def receive(self, rows: Iterable[Sequence[Any]]) -> None:
        if self.prepared.converters:
            rows = map(self.prepared.convert, rows)
        self._rows = list(starmap(self._row, rows)) if self._row else []
        self.values = []
        if self._each:
            self.for_each_row(self._each)


class Pipeline:
    """Buffers the statements of one transaction, so that PostgreSQL receives several in one round trip.

    SQLite has no round trips, so there each statement runs immediately.
    """

    def __init__(self, connection: Connection, prepared: dict[Statement[Any], Prepared]) -> None:
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._prepared = prepared
        self._unsent: list[Reply[Any]] = []
        self.dialect = connection.dialect.name

    @property
    def connection(self) -> Connection:
        """Send the buffered statements, and return SQLAlchemy's connection for running ordinary statements."""
        self.flush()
        return self._connection

    def send(self, statement: Statement[R], parameters: Parameters) -> Reply[R]:
        if (prepared := self._prepared.get(statement)) is None:
            prepared = self._prepared[statement] = statement.prepare(self._connection.dialect)
        self._unsent.append(reply := Reply(self, prepared, prepared.bind(parameters), statement.row))
        if self.dialect == "sqlite":
            self.flush()
        return reply

    def send_command(self, text: str) -> None:
        """Buffer an SQL command that has no parameters and no result, such as BEGIN."""
        self._unsent.append(Reply(self, Prepared(text), [], None))

    def flush(self) -> None:
        """Send the buffered statements, and store each result in its `Reply`."""
        if not self._unsent:
            return
        replies, self._unsent = self._unsent, []
        try:
            statements = [(reply.prepared.text, reply.values) for reply in replies]
            if self.dialect == "postgresql":
                results = run_together(self._driver, statements)
            else:
                results = [self._driver.cursor().execute(*statement).fetchall() for statement in statements]
        except (psycopg.Error, sqlite3.Error) as error:
            base = psycopg.Error if isinstance(error, psycopg.Error) else sqlite3.Error
            texts = "; ".join(reply.prepared.text for reply in replies)
            raise exc.DBAPIError.instance(texts, None, error, base) from error
        for reply, rows in zip(replies, results, strict=True):
            reply.receive(rows)
