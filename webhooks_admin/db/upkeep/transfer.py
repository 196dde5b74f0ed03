"""Copies tables from a SQLite file into PostgreSQL and compares them, with one batch in memory at a time."""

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

from ...errors import Refused
from ..column_types import Id
from ..store import Transaction
from ..vault import Vault

# libpq buffers whatever the server has not read yet, so only the end of a COPY bounds it.
_BATCH_ROWS, _BATCH_BYTES = 10_000, 8 << 20

Row = tuple[Any, ...]


@contextlib.contextmanager
def sole_use(file: Path) -> Iterator[sqlite3.Connection]:
    """Refuses a file that any other process has open, and keeps them all out until the block ends."""
    with contextlib.closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as connection:
        try:
            # Leaving WAL mode succeeds only for the last connection, and folds the log into the file.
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
    """What is encrypted is encrypted anew on the way, since each database has a data key of its own."""

    source: sqlite3.Connection
    source_vault: Vault
    target: Transaction

    def copy(self, table: Table, advance: Callable[[int], None]) -> None:
        statement = f'COPY "{table.name}" ({", ".join(_quoted(table.c))}) FROM STDIN'
        with self._originals(table) as originals, self._cursor(table) as cursor:
            rows = _as_stored(table, originals, self.target.vault)
            for first in rows:
                with cursor.copy(statement) as copy:
                    count = _write_batch(copy, chain([first], rows))
                advance(count)

    def verify(self, table: Table, advance: Callable[[int], None]) -> int:
        """Read both sides again and compare every value. Returns the number of rows."""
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

    # A half-read result holds its connection, so both are closed whatever happens.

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
            cause = str(error).partition("\n")[0].rstrip(".")  # the other lines quote the row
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
    """For both databases: keys sort byte by byte on each, and SQLite's 0 and 1 equal False and True."""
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
    """The form in which both databases' rows can be compared: decrypted, and with each `Id` as the code sees it."""
    converters = {at: vault.decrypt for at, column in enumerate(table.c) if _is_encrypted(column)}
    ids = {
        at: partial(_as_text, column.type.prefix) for at, column in enumerate(table.c) if isinstance(column.type, Id)
    }
    return _converted(table, rows, converters | ids, vault.unseal)


def _as_stored(table: Table, rows: Iterator[Row], vault: Vault) -> Iterator[Row]:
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
