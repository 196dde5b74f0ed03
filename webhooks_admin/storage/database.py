"""Connections to SQLite or PostgreSQL, and the clock that goes with each."""

import contextlib
import select
import sqlite3
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.pool import ConnectionPoolEntry

from ..errors import Misconfigured, Unavailable

_PATIENCE = 10  # seconds to wait for a lock or a free connection
_OLDEST_SQLITE = (3, 35)  # RETURNING


class Database:
    """`open_database` makes the right kind."""

    engine: Engine

    def __init__(self, url: URL) -> None:
        self.url = url

    def __str__(self) -> str:
        return self.url.set(drivername=self.url.get_backend_name(), query={}).render_as_string(hide_password=True)

    def now(self) -> datetime:
        return datetime.now(UTC)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Commits if the block ends well. Whatever makes the database unusable is raised as `Unavailable`."""
        try:
            with self._begin(write) as connection:
                yield connection
        except exc.TimeoutError as error:
            raise Unavailable(f"The database {self} is busy: every connection is in use.") from error
        except exc.DBAPIError as error:
            if not (error.connection_invalidated or self._is_outage(error)):
                raise
            cause = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
            raise Unavailable(f"The database {self} cannot be used: {cause}.") from error

    def close(self) -> None:
        """Drop the open connections, as a process must before it forks. New ones are opened on demand."""
        self.engine.dispose()

    def _begin(self, write: bool) -> contextlib.AbstractContextManager[Connection]:
        raise NotImplementedError

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        raise NotImplementedError

    @staticmethod
    def _engine(url: URL, **options: Any) -> Engine:
        return create_engine(
            url,
            pool_timeout=_PATIENCE,
            pool_use_lifo=True,
            hide_parameters=True,
            json_deserializer=msgspec.json.decode,
            **options,
        )


class Sqlite(Database):
    def __init__(self, url: URL) -> None:
        super().__init__(url)
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise Misconfigured(f"This Python has SQLite {sqlite3.sqlite_version}; 3.35 or newer is needed.")
        self.file = Path(url.database or "")
        self.engine = self._pool(busy_ms=_PATIENCE * 1000, pool_size=10, max_overflow=10)
        self._writer = self._pool(busy_ms=1, pool_size=1, max_overflow=0)
        self._turn = threading.Lock()

    def _pool(self, busy_ms: int, **options: int) -> Engine:
        engine = self._engine(self.url, connect_args={"timeout": _PATIENCE, "isolation_level": None}, **options)

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            # FULL, so that a commit survives a power cut.
            for pragma in ("synchronous=FULL", "foreign_keys=ON", "cache_size=-16000", "temp_store=MEMORY"):
                connection.execute(f"PRAGMA {pragma}")
            connection.execute(f"PRAGMA journal_size_limit={64 << 20}")
            _when_free(connection, "PRAGMA journal_mode=WAL")
            connection.execute(f"PRAGMA busy_timeout={busy_ms}")

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            try:
                driver: Any = connection.connection.driver_connection
                _when_free(driver, "BEGIN IMMEDIATE" if engine is self._writer else "BEGIN")
            except sqlite3.Error as error:
                raise exc.OperationalError("BEGIN", None, error) from error

        return engine

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        if write and not self._turn.acquire(timeout=_PATIENCE):
            raise Unavailable(f"The database {self} cannot be used: database is locked.")
        try:
            with (self._writer if write else self.engine).begin() as connection:
                yield connection
        finally:
            if write:
                self._turn.release()

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # The others are a full disk, a lock, a damaged file and the like; these are faults of our own.
        own_faults = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
        return getattr(error.orig, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in own_faults

    def close(self) -> None:
        super().close()
        self._writer.dispose()


def _when_free(connection: sqlite3.Connection, statement: str) -> None:
    # SQLite's own waiting backs off to 100 ms, so a publish would starve behind a worker that writes often.
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.0005)


class Postgres(Database):
    """Tells the server's time, so that hosts whose clocks differ still agree on what is due."""

    _CLOCK_CHECK = 60
    _CONNECTION = (
        ("connect_timeout", "5"),
        ("keepalives_idle", "10"),
        ("keepalives_interval", "5"),
        ("tcp_user_timeout", "20000"),
        ("application_name", "webhooks-admin"),
        ("client_encoding", "utf8"),
    )
    _SESSION = (
        f"lock_timeout = '{_PATIENCE}s'",
        # A frozen process must not keep its locks.
        f"idle_in_transaction_session_timeout = '{_PATIENCE}s'",
        # Every query here has an index. A plan made while a table was still empty would scan it ever after.
        "enable_seqscan = off",
        "jit = off",
    )

    def __init__(self, url: URL) -> None:
        super().__init__(url.set(drivername="postgresql+psycopg", query={**dict(self._CONNECTION), **url.query}))
        self.engine = self._engine(self.url, pool_size=8, max_overflow=4)
        self._offset = time.time() - time.monotonic()
        self._checked = -float("inf")

        @event.listens_for(self.engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.execute("".join(f"SET {setting};" for setting in self._SESSION))
            connection.commit()

        @event.listens_for(self.engine, "checkout")
        def replace_if_dead(connection: Any, record: ConnectionPoolEntry, _: object) -> None:
            # Not `pool_pre_ping`, which costs every transaction a round trip. A server that stops or crashes leaves
            # the socket readable; only one that vanished needs asking, and it cannot be back within a second.
            now = time.monotonic()
            rested, record.info["used"] = now - record.info.get("used", now), now
            poller = select.poll()
            poller.register(connection.fileno(), select.POLLIN)
            if poller.poll(0) or (rested > 1 and not _answers(connection)):
                raise exc.DisconnectionError

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            if time.monotonic() > self._checked + self._CLOCK_CHECK:
                self._set_clock(connection)
            yield connection

    def _set_clock(self, connection: Connection) -> None:
        # A reading is late by however long its answer took, never early, so the greatest is the truest.
        self._offset = max(
            float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
            - time.monotonic()
            for _ in range(5)
        )
        self._checked = time.monotonic()

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # 25006 is a standby that is read-only after a failover, 42501 a role that lacks a privilege, and XX the
        # server's own trouble, such as a bad file.
        state = getattr(error.orig, "sqlstate", None) or ""
        return state.startswith(("25006", "42501", "XX")) or isinstance(
            error, exc.OperationalError | exc.InterfaceError
        )


def _answers(connection: Any) -> bool:
    try:
        connection.execute("SELECT 1")  # its transaction becomes the caller's
    except connection.Error:
        return False
    return True


def open_database(url: str) -> Database:
    # A file's path is taken as it is, since it may hold characters that mean something in a URL.
    if url.startswith("sqlite:///"):
        return Sqlite(URL.create("sqlite", database=url.removeprefix("sqlite:///")))
    return Postgres(make_url(url))
