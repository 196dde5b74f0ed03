"""The part of the database interface that SQLite and PostgreSQL share: transactions, deadlines and outages."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, exc

from ...errors import Unavailable
from ..column_types import VAULTS
from ..connections import deadlines
from ..pipeline import Pipeline, Prepared, Statement
from ..vault import Vault

_SECONDS_COUNTED_AS_FULL = 10  # after a write has failed on a full disk
_POSTGRES_DISK_FULL = "53100"
# An exceeded disk quota is reported as SQLITE_IOERR_WRITE.
_SQLITE_DISK_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
FULL_DISK_HINT = 'Pruning needs free space too: see "A full disk" in docs/operations.md.'


class Database:
    """A pool of database connections on which every statement has a deadline. Create it with `open_database`."""

    engine: Engine

    def __init__(self, url: URL) -> None:
        self.url = url
        self._full_until = 0.0
        self._prepared: dict[Statement[Any], Prepared] = {}

    def encrypt_with(self, vault: Vault) -> None:
        """Set the vault that encrypted columns use. Such columns cannot be read or written before this is called."""
        VAULTS[self.engine.dialect] = vault

    def now(self) -> datetime:
        return datetime.now(UTC)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Open a transaction like `pipeline`, and yield its plain SQLAlchemy connection."""
        with self.pipeline(write=write) as pipeline:
            yield pipeline.connection

    @contextlib.contextmanager
    def pipeline(self, *, write: bool) -> Iterator[Pipeline]:
        """Open a transaction that commits if the block ends without an exception, and otherwise rolls back.

        An error that means the database cannot be used, such as a lost connection or a full disk, is raised as
        `Unavailable`.
        """
        try:
            with self._begin(write) as pipeline:
                yield pipeline
        except exc.TimeoutError as error:
            raise Unavailable(f"The database {self} is busy: every connection is in use.") from error
        except exc.DBAPIError as error:
            if not (error.connection_invalidated or self._is_outage(error)):
                raise
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise self._unavailable(f"no answer within {deadlines.STATEMENT_DEADLINE:g} s") from error
            cause = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
            if self._is_disk_full(error.orig):
                self._full_until = time.monotonic() + _SECONDS_COUNTED_AS_FULL
                raise self._unavailable(cause, hint=FULL_DISK_HINT) from error
            raise self._unavailable(cause) from error

    def lift_deadlines(self, connection: Connection) -> None:
        """Remove the statement deadlines for the rest of this transaction, which may take very long."""
        driver_of(connection).deadline = None

    def avoid_sorting(self, connection: Connection) -> None:
        """For the rest of this transaction, make queries read an index that is in their order wherever there is one.

        PostgreSQL assumes that a range holds very few rows if it cannot see the range's ends, and would sort them.
        """

    def check_writable(self, connection: Connection) -> None:
        """Raise if a write would fail because the database is a standby or its disk is full. Waits for no lock."""
        if time.monotonic() < self._full_until:
            raise self._unavailable("a write has just failed because its disk is full", hint=FULL_DISK_HINT)

    def has_transaction_older_than(self, connection: Connection, instant: datetime) -> bool:
        """Return whether another transaction that began before `instant` is still open and might still write."""
        return False  # SQLite has one writer at a time, and that writer sees every earlier commit

    def end_abandoned_transactions(self) -> int:
        """End this service's transactions whose client fell silent in the middle of an exchange, and count them."""
        return 0  # SQLite has no connections that could fall silent

    def lock_name(self, connection: Connection, name: str) -> None:
        """Lock an arbitrary name until this write transaction ends, waiting for any transaction that has locked it.

        SQLite runs one write transaction at a time, so it has nothing to lock.
        """

    def close(self) -> None:
        """Close the open connections, which a process must do before it forks. New connections open on demand."""
        self.engine.dispose()

    def _unavailable(self, cause: str, hint: str = "") -> Unavailable:
        return Unavailable(f"The database {self} cannot be used: {cause}.", hint=hint)

    def _begin(self, write: bool) -> contextlib.AbstractContextManager[Pipeline]:
        raise NotImplementedError

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        """Return whether the error means that the database cannot be used, rather than that a statement is wrong."""
        raise NotImplementedError

    def _is_disk_full(self, error: object) -> bool:
        return (
            getattr(error, "sqlite_errorcode", 0) in _SQLITE_DISK_FULL
            or getattr(error, "sqlstate", "") == _POSTGRES_DISK_FULL
        )

    @staticmethod
    def _engine(url: URL, **options: Any) -> Engine:
        return create_engine(
            url,
            pool_timeout=deadlines.LOCK_TIMEOUT,
            pool_use_lifo=True,
            hide_parameters=True,
            json_deserializer=msgspec.json.decode,
            **options,
        )


def driver_of(connection: Connection) -> Any:
    """Return the sqlite3 or psycopg connection that a SQLAlchemy connection wraps."""
    return connection.connection.driver_connection
