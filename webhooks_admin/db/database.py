"""Connections to SQLite or PostgreSQL, and the clock that goes with each."""

import contextlib
import logging
import select
import shutil
import sqlite3
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, text
from sqlalchemy.pool import ConnectionPoolEntry

from ..errors import Misconfigured, Unavailable
from ..settings.postgres_url import connection_parameters, public_url
from .column_types import VAULTS
from .connections import postgres_connection
from .connections.deadlines import PostgresConnection, SqliteConnection
from .connections.write_lock import POLL, WriteLock
from .pipeline import Pipeline, Prepared, Statement
from .vault import Vault

log = logging.getLogger(__name__)

# In seconds.
LOCK_TIMEOUT = 10  # for a lock or a free connection
STATEMENT_DEADLINE = 20
_PING_DEADLINE = 3
_COUNTS_AS_FULL = 10  # after a write has found no room

_OLDEST_SQLITE = (3, 35)  # RETURNING
_READ_ONLY = "25006"  # PostgreSQL's code for a write on a standby
_DISK_FULL = "53100"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)  # a quota gives the second
_LEAST_ROOM = 1 << 20  # bytes
MAKING_ROOM = 'Pruning needs room too: see "A full disk" in docs/operations.md.'


class Database:
    """A pool of connections, on which every call has a deadline. `open_database` makes the right kind."""

    engine: Engine

    def __init__(self, url: URL) -> None:
        self.url = url
        self._full_until = 0.0
        self._prepared: dict[Statement[Any], Prepared] = {}

    def encrypt_with(self, vault: Vault) -> None:
        """From now on, the encrypted columns can be read and written."""
        VAULTS[self.engine.dialect] = vault

    def now(self) -> datetime:
        return datetime.now(UTC)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        with self.pipeline(write=write) as pipeline:
            yield pipeline.connection

    @contextlib.contextmanager
    def pipeline(self, *, write: bool) -> Iterator[Pipeline]:
        """A transaction that commits if the block ends well. What makes the database unusable raises `Unavailable`."""
        try:
            with self._begin(write) as pipeline:
                yield pipeline
        except exc.TimeoutError as error:
            raise Unavailable(f"The database {self} is busy: every connection is in use.") from error
        except exc.DBAPIError as error:
            if not (error.connection_invalidated or self._is_outage(error)):
                raise
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise self._unavailable(f"no answer within {STATEMENT_DEADLINE:g} s") from error
            cause = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
            if self._found_no_room(error.orig):
                self._full_until = time.monotonic() + _COUNTS_AS_FULL
                raise self._unavailable(cause, hint=MAKING_ROOM) from error
            raise self._unavailable(cause) from error

    def lift_deadlines(self, connection: Connection) -> None:
        """For the rest of this transaction, whose time depends on the size of the database."""
        driver_of(connection).deadline = None

    def check_writable(self, connection: Connection) -> None:
        """Fails as a write would on a standby or a full disk, but waits for no writer."""
        if time.monotonic() < self._full_until:
            raise self._unavailable("a write has just found no room on its disk", hint=MAKING_ROOM)

    def is_busy_since(self, connection: Connection, instant: datetime) -> bool:
        """Whether another transaction that began before `instant` may yet commit something that it decided then."""
        return False  # a single writer sees every earlier commit

    def close(self) -> None:
        """Drop the open connections, as a process must before it forks. New ones are opened on demand."""
        self.engine.dispose()

    def _unavailable(self, cause: str, hint: str = "") -> Unavailable:
        return Unavailable(f"The database {self} cannot be used: {cause}.", hint=hint)

    def _begin(self, write: bool) -> contextlib.AbstractContextManager[Pipeline]:
        raise NotImplementedError

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        raise NotImplementedError

    def _found_no_room(self, error: object) -> bool:
        return getattr(error, "sqlite_errorcode", 0) in _NO_ROOM or getattr(error, "sqlstate", "") == _DISK_FULL

    @staticmethod
    def _engine(url: URL, **options: Any) -> Engine:
        return create_engine(
            url,
            pool_timeout=LOCK_TIMEOUT,
            pool_use_lifo=True,
            hide_parameters=True,
            json_deserializer=msgspec.json.decode,
            **options,
        )


class Sqlite(Database):
    """Many readers and one writer."""

    _PRAGMAS = (
        # So that a commit survives a power cut. On macOS a plain fsync leaves it in the drive's cache.
        "synchronous=FULL",
        "fullfsync=ON",
        "foreign_keys=ON",
        "cache_size=-16000",
        "temp_store=MEMORY",
        # 16 MB, not 4. Other writers wait during a checkpoint, and a larger one copies each busy page less often.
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
        self.engine = self._pool(busy_ms=LOCK_TIMEOUT * 1000, pool_size=10, max_overflow=10)
        self._writer = self._pool(busy_ms=1, pool_size=1, max_overflow=0)
        self._write_lock = WriteLock(self.file, LOCK_TIMEOUT)

    def __str__(self) -> str:
        return f"sqlite:///{self.file}"

    def encrypt_with(self, vault: Vault) -> None:
        super().encrypt_with(vault)
        VAULTS[self._writer.dialect] = vault

    def compact(self) -> None:
        """Rewrite the file without its free pages, which still hold whatever was deleted from them."""
        with self._write_lock.acquire(), contextlib.closing(sqlite3.connect(self.file, isolation_level=None)) as file:
            try:
                file.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:
                log.warning("%s could not be compacted (%s), so deleted data remains in it. Run VACUUM.", self, error)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.file).free

    def check_writable(self, connection: Connection) -> None:
        if self.free_bytes() < _LEAST_ROOM:
            raise self._unavailable("its disk is full", hint=MAKING_ROOM)
        super().check_writable(connection)

    def _pool(self, busy_ms: int, **options: int) -> Engine:
        arguments = {"timeout": LOCK_TIMEOUT, "isolation_level": None, "factory": SqliteConnection}
        engine = self._engine(self.url, connect_args=arguments, **options)

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            try:
                for pragma in self._PRAGMAS:
                    connection.execute(f"PRAGMA {pragma}")
                _when_free(connection, "PRAGMA journal_mode=WAL")
                connection.execute(f"PRAGMA busy_timeout={busy_ms}")
            except sqlite3.Error:
                connection.close()  # SQLAlchemy would leave it to the garbage collector
                raise

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            driver = driver_of(connection)
            driver.deadline = STATEMENT_DEADLINE
            try:
                _when_free(driver, "BEGIN IMMEDIATE" if engine is self._writer else "BEGIN")
            except sqlite3.Error as error:
                raise exc.OperationalError("BEGIN", None, error) from error

        return engine

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Pipeline]:
        try:
            turn = self._write_lock.acquire() if write else contextlib.nullcontext()
        except OSError as error:
            raise self._unavailable(str(error)) from error
        with turn, (self._writer if write else self.engine).begin() as connection:
            yield Pipeline(connection, self._prepared)

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # The others are a full disk, a lock, a damaged file and the like; these are faults of our own.
        own_faults = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
        return getattr(error.orig, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in own_faults

    def close(self) -> None:
        super().close()
        self._writer.dispose()


def driver_of(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _when_free(connection: sqlite3.Connection, statement: str) -> None:
    """For a lock that `WriteLock` does not know of, such as another program's."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.cursor().execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(POLL)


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
        f"lock_timeout = '{LOCK_TIMEOUT}s'",
        # Just before we would give up, so that the server does not go on with a statement that nobody waits for.
        f"statement_timeout = '{STATEMENT_DEADLINE - 1}s'",
        # A frozen process must not keep its locks.
        f"idle_in_transaction_session_timeout = '{LOCK_TIMEOUT}s'",
        # Compiling a query would take longer than any of ours does.
        "jit = off",
    )
    # PostgreSQL keeps a prepared statement's plan until the table is next analysed, which can take a minute. A plan
    # that reads all of a small table would be slow long before that in a burst, so plans are made anew this often.
    _PLAN_LIFETIME = 2

    def __init__(self, parameters: dict[str, str]) -> None:
        super().__init__(URL.create("postgresql+psycopg", database=parameters.get("dbname")))
        self._name = public_url(parameters, mask="***")
        self.engine = self._engine(self.url, pool_size=8, max_overflow=4)
        self._offset = time.time() - time.monotonic()
        self._checked = self._lost_at = -float("inf")

        @event.listens_for(self.engine, "do_connect")
        def connect(dialect: object, record: Any, arguments: Any, options: Any) -> PostgresConnection:
            record.info["opened"] = record.info["planned"] = time.monotonic()
            keywords = {**dict(self._CONNECTION), **parameters, **options}
            connection = postgres_connection.connect(keywords, STATEMENT_DEADLINE)
            if not connection.pooled:
                connection.execute("".join(f"SET {setting};" for setting in self._SESSION))
            return connection

        @event.listens_for(self.engine, "checkout")
        def replace_if_dead(connection: Any, record: ConnectionPoolEntry, _: object) -> None:
            # Not `pool_pre_ping`, which costs every transaction a round trip. A server that stops or crashes leaves
            # the socket readable; only one that vanished needs asking, and it cannot be back within a second.
            now = time.monotonic()
            rested, record.info["used"] = now - record.info.get("used", now), now
            poller = select.poll()
            poller.register(connection.fileno(), select.POLLIN)
            if poller.poll(0) or record.info["opened"] < self._lost_at:
                raise exc.DisconnectionError
            if rested > 1 and not _answers(connection):
                raise exc.InvalidatePoolError  # the others are likely to be silent too
            connection.deadline = STATEMENT_DEADLINE

        @event.listens_for(self.engine, "rollback")
        @event.listens_for(self.engine, "rollback_savepoint")
        def forget_prepared(connection: Connection, *_: object) -> None:
            # After a rollback, psycopg has the server drop every prepared statement.
            if not connection.invalidated:
                driver_of(connection).prepared_names.clear()

    def __str__(self) -> str:
        return self._name

    def lift_deadlines(self, connection: Connection) -> None:
        super().lift_deadlines(connection)
        for name in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {name} = 0")

    def check_writable(self, connection: Connection) -> None:
        super().check_writable(connection)
        connection.exec_driver_sql("UPDATE installation SET console_url = NULL WHERE false")

    def is_busy_since(self, connection: Connection, instant: datetime) -> bool:
        # Other programs count only once they have written, so that a backup holds nothing up.
        older = text(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND xact_start < :instant"
            " AND (backend_xid IS NOT NULL OR application_name = current_setting('application_name'))"
        )
        return connection.execute(older, {"instant": instant}).first() is not None

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Pipeline]:
        # The driver is in autocommit mode, so that BEGIN and COMMIT can travel with other statements.
        with self.engine.begin() as connection:
            pipeline, driver = Pipeline(connection, self._prepared), driver_of(connection)
            try:
                self._open(pipeline, driver, connection.info)
                yield pipeline
                pipeline.send_command("COMMIT")
                pipeline.flush()
            except exc.DBAPIError as error:
                # After a failover the old primary may stay up as a standby, while new connections reach the new one.
                if read_only := getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                    log.warning("PostgreSQL is read-only, so the connections are replaced.")
                if read_only or driver.closed:
                    self._lost_at, error.connection_invalidated = time.monotonic(), True
                    connection.invalidate()
                raise

    def _open(self, pipeline: Pipeline, driver: PostgresConnection, about_connection: dict[str, float]) -> None:
        now = time.monotonic()
        pipeline.send_command("BEGIN ISOLATION LEVEL READ COMMITTED")
        if driver.pooled:
            for setting in self._SESSION:
                pipeline.send_command(f"SET LOCAL {setting}")
        elif now > about_connection["planned"] + self._PLAN_LIFETIME:
            about_connection["planned"] = now
            pipeline.send_command("DISCARD PLANS")
        if now > self._checked + self._CLOCK_CHECK:
            self._set_clock(pipeline.connection)

    def _set_clock(self, connection: Connection) -> None:
        # A reading is late by however long its answer took, never early, so the greatest is the truest.
        self._offset = max(
            float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
            - time.monotonic()
            for _ in range(5)
        )
        self._checked = time.monotonic()

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # 42501 is a role that lacks a privilege, and XX the server's own trouble, such as a bad file.
        state = getattr(error.orig, "sqlstate", None) or ""
        return state.startswith(("42501", "XX")) or isinstance(error, exc.OperationalError | exc.InterfaceError)


def _answers(connection: Any) -> bool:
    connection.deadline = _PING_DEADLINE
    try:
        connection.execute("SELECT 1")
    except connection.Error:
        return False
    return True


def open_database(url: str) -> Database:
    # A file's path is taken as it is, since it may hold characters that mean something in a URL.
    if url.startswith("sqlite:///"):
        return Sqlite(URL.create("sqlite", database=url.removeprefix("sqlite:///")))
    return Postgres(connection_parameters(url))
