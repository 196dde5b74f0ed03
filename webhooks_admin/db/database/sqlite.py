"""Connects to a SQLite database file."""

import contextlib
import logging
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, event, exc

from ...errors import Misconfigured
from ..column_types import VAULTS
from ..connections import deadlines
from ..connections.deadlines import SqliteConnection
from ..connections.write_lock import POLL_INTERVAL, WriteLock
from ..pipeline import Pipeline
from ..vault import Vault
from .base import FULL_DISK_HINT, Database, driver_of

log = logging.getLogger(__name__)

_OLDEST_SQLITE = (3, 35)  # the first version that has RETURNING
_MIN_FREE_BYTES = 1 << 20


class Sqlite(Database):
    """A SQLite database in WAL mode, with a pool of connections for reading and one connection for writing."""

    _PRAGMAS = (
        # These two make a commit survive a power cut. On macOS, a plain fsync leaves the data in the drive's cache.
        "synchronous=FULL",
        "fullfsync=ON",
        "foreign_keys=ON",
        "cache_size=-16000",
        "temp_store=MEMORY",
        # Checkpoint at 16 MB instead of the default 4 MB. Other writers wait during a checkpoint, and less frequent
        # checkpoints copy each frequently changed page fewer times.
        "wal_autocheckpoint=4000",
        f"journal_size_limit={64 << 20}",
    )

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise Misconfigured(
                f"This Python has SQLite {sqlite3.sqlite_version}; 3.35 or newer is needed. "
                "Use a Python that brings its own, such as conda's, or set database_url to PostgreSQL."
            )
        self.file = Path(url.database or "")
        self.engine = self._pool(busy_ms=deadlines.LOCK_TIMEOUT * 1000, pool_size=10, max_overflow=10)
        self._writer = self._pool(busy_ms=1, pool_size=1, max_overflow=0)
        self._write_lock = WriteLock(self.file, deadlines.LOCK_TIMEOUT)

    def __str__(self) -> str:
        return f"sqlite:///{self.file}"

    def encrypt_with(self, vault: Vault) -> None:
        super().encrypt_with(vault)
        VAULTS[self._writer.dialect] = vault

    def compact(self) -> None:
        """Rewrite the file without its free pages, which may still contain deleted data."""
        with self._write_lock.acquire(), contextlib.closing(sqlite3.connect(self.file, isolation_level=None)) as file:
            try:
                file.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:
                log.warning("%s could not be compacted (%s), so deleted data remains in it. Run VACUUM.", self, error)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.file).free

    def check_writable(self, connection: Connection) -> None:
        if self.free_bytes() < _MIN_FREE_BYTES:
            raise self._unavailable("its disk is full", hint=FULL_DISK_HINT)
        super().check_writable(connection)

    def _pool(self, busy_ms: int, **options: int) -> Engine:
        arguments = {"timeout": deadlines.LOCK_TIMEOUT, "isolation_level": None, "factory": SqliteConnection}
        engine = self._engine(self.url, connect_args=arguments, **options)

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            try:
                for pragma in self._PRAGMAS:
                    connection.execute(f"PRAGMA {pragma}")
                _execute_when_unlocked(connection, "PRAGMA journal_mode=WAL")
                connection.execute(f"PRAGMA busy_timeout={busy_ms}")
            except sqlite3.Error:
                connection.close()  # SQLAlchemy does not close a connection whose setup fails
                raise

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            driver = driver_of(connection)
            driver.deadline = deadlines.STATEMENT_DEADLINE
            try:
                _execute_when_unlocked(driver, "BEGIN IMMEDIATE" if engine is self._writer else "BEGIN")
            except sqlite3.Error as error:
                raise exc.OperationalError("BEGIN", None, error) from error

        return engine

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Pipeline]:
        try:
            write_lock = self._write_lock.acquire() if write else contextlib.nullcontext()
        except OSError as error:
            raise self._unavailable(str(error)) from error
        with write_lock, (self._writer if write else self.engine).begin() as connection:
            yield Pipeline(connection, self._prepared)

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # These codes mean a bug in a statement. Every other code is an outage, such as a full disk, a lock or a damaged
        # file.
        bugs = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
        return getattr(error.orig, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in bugs

    def close(self) -> None:
        super().close()
        self._writer.dispose()


def _execute_when_unlocked(connection: sqlite3.Connection, statement: str) -> None:
    """Run a statement, retrying for up to `LOCK_TIMEOUT` seconds while SQLite reports the database as busy.

    This covers the locks that `WriteLock` does not know about, such as those of another program.
    """
    deadline = time.monotonic() + deadlines.LOCK_TIMEOUT
    while True:
        try:
            connection.cursor().execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(POLL_INTERVAL)
