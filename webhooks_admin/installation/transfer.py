"""Copies tables from a SQLite file into PostgreSQL and verifies the copy, holding one batch in memory at a time."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any
from uuid import UUID

import psycopg
from cryptography.exceptions import InvalidTag
from sqlalchemy import JSON, Column, LargeBinary, Table, TypeDecorator

from ..db.column_types import Id
from ..db.store import Transaction
from ..db.vault import Vault
from ..errors import Refused

# Each batch is a separate COPY. libpq buffers everything that the server has not read yet, so ending the COPY is the
# only way to limit that buffer.
_BATCH_ROWS, _BATCH_BYTES = 10_000, 8 << 20

Row = tuple[Any, ...]


@contextlib.contextmanager
def open_exclusively(file: Path) -> Iterator[sqlite3.Connection]:
    """Open a SQLite file and keep all other processes out of it until the block ends.

    Raises `Refused` if another process has the file open.
    """
    with contextlib.closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as connection:
        try:
            # Leaving WAL mode succeeds only if no other connection is open. It also merges the write-ahead log into the
            # file.
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")
            connection.execute("PRAGMA journal_mode=DELETE")
            connection.execute("BEGIN EXCLUSIVE")
            yield connection
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                raise Refused(f"{file} is in use; stop the web process and every worker first.") from None
            raise Refused(f"Cannot read {file}: {error}.") from None


@dataclass(frozen=True)
class Transfer:
    """Copies and verifies tables from a SQLite connection to a PostgreSQL transaction.

    Encrypted values are decrypted and encrypted again, because each database has its own data key.
    """

    source: sqlite3.Connection
    source_vault: Vault
    target: Transaction

    def copy(self, table: Table, advance: Callable[[int], None]) -> None:
        """Copy all the rows of a table, calling `advance` with the number of rows in each finished batch."""
        statement = f'COPY "{table.name}" ({", ".join(_quoted(table.c))}) FROM STDIN'
        with self._originals(table) as originals, self._cursor(table) as cursor:
            rows = _as_stored(table, originals, self.target.vault)
            for first in rows:
                with cursor.copy(statement) as copy:
                    count = _write_batch(copy, chain([first], rows))
                advance(count)

    def verify(self, table: Table, advance: Callable[[int], None]) -> int:
        """Read a table from both databases and compare every value. Returns the number of rows."""
        count = 0
        with self._originals(table) as originals, self._copies(table) as copies:
            for count, (original, copy) in enumerate(zip_longest(originals, copies), 1):
                if original != copy:
                    key = (original or copy)[0]
                    raise Refused(f"The copy of {table.name} differs at {key!r}, so nothing was moved.")
                if not count % _BATCH_ROWS:
                    advance(_BATCH_ROWS)
        advance(count % _BATCH_ROWS)
        return count

    def count(self, table: Table) -> int:
        return int(self.source.execute(f'SELECT count(*) FROM "{table.name}"').fetchone()[0])

    # A partly read result blocks its connection, so the next two methods always close their results.

    @contextlib.contextmanager
    def _originals(self, table: Table) -> Iterator[Iterator[Row]]:
        with contextlib.closing(self.source.execute(_select(table))) as rows:
            yield _as_plain(table, rows, self.source_vault)

    @contextlib.contextmanager
    def _copies(self, table: Table) -> Iterator[Iterator[Row]]:
        with self._cursor(table) as cursor, contextlib.closing(cursor.stream(_select(table), binary=True)) as rows:
            yield _as_plain(table, rows, self.target.vault)

    @contextlib.contextmanager
    def _cursor(self, table: Table) -> Iterator[Any]:
        driver: Any = self.target.connection.connection.driver_connection
        try:
            with driver.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0].rstrip(".")  # the later lines quote the row, which may be secret
            raise Refused(f"PostgreSQL did not take {table.name} ({cause}), so nothing was moved.") from None


def _write_batch(copy: psycopg.Copy, rows: Iterator[Row]) -> int:
    count = size = 0
    for row in rows:
        copy.write_row(row)
        count += 1
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if count == _BATCH_ROWS or size >= _BATCH_BYTES:
            break
    return count


def _quoted(columns: Any) -> list[str]:
    return [f'"{column.name}"' for column in columns]


def _select(table: Table) -> str:
    """Return a query that reads the table in primary key order and gives comparable rows on both databases.

    Keys sort byte by byte on both, JSON is read as text, and SQLite's 0 and 1 equal False and True in Python.
    """
    values = [
        f"CAST({name} AS text)" if isinstance(column.type, JSON) else name
        for column, name in zip(table.c, _quoted(table.c), strict=True)
    ]
    return f'SELECT {", ".join(values)} FROM "{table.name}" ORDER BY {", ".join(_quoted(table.primary_key))}'


def _is_encrypted(column: Column[Any]) -> bool:
    kind = column.type
    while isinstance(kind, TypeDecorator):
        kind = kind.impl_instance
    return kind is not column.type and isinstance(kind, LargeBinary)


def _as_plain(table: Table, rows: Iterator[Row], vault: Vault) -> Iterator[Row]:
    """Convert stored rows to a form that is the same for both databases: decrypted, and with ids as full text."""
    converters = {at: vault.decrypt for at, column in enumerate(table.c) if _is_encrypted(column)}
    ids = {
        at: partial(_as_text, column.type.prefix) for at, column in enumerate(table.c) if isinstance(column.type, Id)
    }
    return _converted(table, rows, converters | ids, vault.unseal)


def _as_stored(table: Table, rows: Iterator[Row], vault: Vault) -> Iterator[Row]:
    """Convert rows from the form that `_as_plain` gives to the form that PostgreSQL stores."""
    converters = {at: vault.encrypt for at, column in enumerate(table.c) if _is_encrypted(column)}
    ids = {at: _digits for at, column in enumerate(table.c) if isinstance(column.type, Id)}
    return _converted(table, rows, converters | ids, vault.seal)


def _as_text(prefix: str, row_id: str | UUID) -> str:
    return f"{prefix}_{row_id.hex}" if isinstance(row_id, UUID) else row_id


def _digits(row_id: str) -> str:
    return row_id.partition("_")[2]


def _converted(
    table: Table, rows: Iterator[Row], converters: dict[int, Any], convert_secrets: Callable[[str, Any], Any]
) -> Iterator[Row]:
    names = table.c.keys()
    for row in rows:
        values = list(row)
        try:
            for at, convert in converters.items():
                values[at] = None if row[at] is None else convert(row[at])
            if table.name == "endpoints":
                values[names.index("sealed")] = convert_secrets(row[names.index("id")], row[names.index("sealed")])
        except InvalidTag:
            raise Refused(f"The table {table.name} is damaged at {row[0]!r}, so nothing was moved.") from None
        yield tuple(values)
