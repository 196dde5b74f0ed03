"""Connects to a PostgreSQL database, and replaces connections that have died or become read-only."""

import contextlib
import hashlib
import logging
import select
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import URL, Connection, event, exc, text
from sqlalchemy.pool import ConnectionPoolEntry

from ...settings.postgres_url import public_url
from ..connections import deadlines, postgres_connection
from ..connections.deadlines import PostgresConnection
from ..pipeline import Pipeline
from .base import Database, driver_of

log = logging.getLogger(__name__)

_READ_ONLY = "25006"  # PostgreSQL's error code for a write on a standby


class Postgres(Database):
    """A PostgreSQL database. `now` follows the server's clock, so that all hosts agree on which deliveries are due."""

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
        f"lock_timeout = '{deadlines.LOCK_TIMEOUT}s'",
        # The server cancels a statement just before this process stops waiting, so that no abandoned statement keeps
        # running.
        f"statement_timeout = '{deadlines.STATEMENT_DEADLINE - 1}s'",
        # This ends the transaction of a frozen process, which would otherwise keep its locks.
        f"idle_in_transaction_session_timeout = '{deadlines.LOCK_TIMEOUT}s'",
        # JIT compilation would take longer than running any query of this service.
        "jit = off",
    )
    # Cached query plans are discarded after this many seconds. PostgreSQL would keep a plan until the table is next
    # analysed, which can take a minute. In a burst, a plan that scans a small table becomes slow much sooner.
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
            connection = postgres_connection.connect(keywords, deadlines.STATEMENT_DEADLINE)
            if not connection.pooled:
                connection.execute("".join(f"SET {setting};" for setting in self._SESSION))
            return connection

        @event.listens_for(self.engine, "checkout")
        def replace_if_dead(connection: Any, record: ConnectionPoolEntry, _: object) -> None:
            # SQLAlchemy's `pool_pre_ping` is not used, because it adds a round trip to every transaction. A server that
            # stopped or crashed has closed the socket, which `poll` detects locally. Only a server that vanished
            # without closing the socket needs a ping, so only a connection that has been idle for over a second is
            # pinged.
            now = time.monotonic()
            idle_for, record.info["used"] = now - record.info.get("used", now), now
            poller = select.poll()
            poller.register(connection.fileno(), select.POLLIN)
            if poller.poll(0) or record.info["opened"] < self._lost_at:
                raise exc.DisconnectionError
            if idle_for > 1 and not _answers_ping(connection):
                raise exc.InvalidatePoolError  # the other pooled connections are probably dead too
            connection.deadline = deadlines.STATEMENT_DEADLINE

        @event.listens_for(self.engine, "rollback")
        @event.listens_for(self.engine, "rollback_savepoint")
        def forget_prepared(connection: Connection, *_: object) -> None:
            # After a rollback, psycopg deallocates every prepared statement, including those of `postgres_pipeline`.
            if not connection.invalidated:
                driver_of(connection).prepared_names.clear()

    def __str__(self) -> str:
        return self._name

    def lift_deadlines(self, connection: Connection) -> None:
        super().lift_deadlines(connection)
        for name in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {name} = 0")
        # Under this name, `end_abandoned_transactions` leaves a long COPY alone.
        connection.exec_driver_sql("SET LOCAL application_name = 'webhooks-admin, without deadlines'")

    def check_writable(self, connection: Connection) -> None:
        super().check_writable(connection)
        connection.exec_driver_sql("UPDATE installation SET console_url = NULL WHERE false")

    def has_transaction_older_than(self, connection: Connection, instant: datetime) -> bool:
        # Another program's transaction counts only if it has written, so that a running backup does not make the caller
        # wait.
        older = text(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND xact_start < :instant"
            " AND (backend_xid IS NOT NULL OR application_name = current_setting('application_name'))"
        )
        return connection.execute(older, {"instant": instant}).first() is not None

    def end_abandoned_transactions(self) -> int:
        # No timeout of PostgreSQL's applies while it waits for the rest of a pipeline, or for a client to take its
        # rows. The transaction would keep its locks for as long as the connection seems open.
        abandoned = text(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
            " AND usename = session_user AND application_name = current_setting('application_name')"
            " AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')"
            " AND query_start < now() - make_interval(secs => :seconds)"
        )
        with self.pipeline(write=False) as pipeline:
            return sum(pipeline.connection.scalars(abandoned, {"seconds": deadlines.STATEMENT_DEADLINE}))

    def avoid_sorting(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL enable_sort = off")

    def lock_name(self, connection: Connection, name: str) -> None:
        key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": key})

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    @contextlib.contextmanager
    def _begin(self, write: bool) -> Iterator[Pipeline]:
        # The driver is in autocommit mode, so that BEGIN and COMMIT can share a round trip with other statements.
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

    def _open(self, pipeline: Pipeline, driver: PostgresConnection, connection_info: dict[str, float]) -> None:
        """Buffer the commands that begin a transaction, and read the server's clock again if that is due."""
        now = time.monotonic()
        pipeline.send_command("BEGIN ISOLATION LEVEL READ COMMITTED")
        if driver.pooled:
            for setting in self._SESSION:
                pipeline.send_command(f"SET LOCAL {setting}")
        elif now > connection_info["planned"] + self._PLAN_LIFETIME:
            connection_info["planned"] = now
            pipeline.send_command("DISCARD PLANS")
        if now > self._checked + self._CLOCK_CHECK:
            self._set_clock(pipeline.connection)

    def _set_clock(self, connection: Connection) -> None:
        # Each reading underestimates the offset by the time that its reply took, so the largest reading is the most
        # accurate.
        self._offset = max(
            float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
            - time.monotonic()
            for _ in range(5)
        )
        self._checked = time.monotonic()

    def _is_outage(self, error: exc.DBAPIError) -> bool:
        # 42501 means that the role lacks a privilege. Codes that start with XX are internal errors, such as a corrupt
        # file.
        state = getattr(error.orig, "sqlstate", None) or ""
        return state.startswith(("42501", "XX")) or isinstance(error, exc.OperationalError | exc.InterfaceError)


def _answers_ping(connection: Any) -> bool:
    connection.deadline = deadlines.PING_DEADLINE
    try:
        connection.execute("SELECT 1")
    except connection.Error:
        return False
    return True
