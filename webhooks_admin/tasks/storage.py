"""Configures Huey for the storage that `queue_url` names, with jobs stored as JSON and a deadline on every call."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from huey import Huey
from huey.registry import Message
from huey.serializer import Serializer
from huey.storage import BaseSqlStorage, PostgresStorage, RedisStorage, SqliteStorage
from redis import ConnectionPool

from ..db.connections import postgres_connection
from ..db.connections.deadlines import PostgresConnection
from ..db.upkeep.files import make_folder
from ..errors import Misconfigured
from ..settings import sentinel_url
from ..settings.postgres_url import connection_parameters
from .sentinel import SentinelPool

_NAME = "webhooks"
_CREATING_TABLES = 0x68756579  # The key of an advisory lock. It spells "huey".
_DEADLINE = 2  # The seconds that a call to a queue in SQLite or PostgreSQL may take.
_POLL_BEHIND_A_POOLER = 0.1
# The second must be longer than the one second for which a worker blocks on an empty queue.
_REDIS_TIMEOUTS = {"socket_connect_timeout": 0.5, "socket_timeout": 1.5}
# This setting makes PostgreSQL free the locks of a connection that goes silent in a transaction.
_IDLE_TIMEOUT = f"idle_in_transaction_session_timeout = '{_DEADLINE * 5}s'"


class _StoredJob(msgspec.Struct):
    id: str
    name: str
    args: list[Any]
    eta: datetime | None = None


class _JsonSerializer(Serializer):
    """Stores jobs as JSON. With Huey's default, pickle, anyone who can write to the queue could run code."""

    def _serialize(self, message: Message) -> bytes:
        return msgspec.json.encode(_StoredJob(message.id, message.name, list(message.args), message.eta))

    def _deserialize(self, data: bytes) -> Message:
        job = msgspec.json.decode(data, type=_StoredJob)
        return Message(job.id, job.name, job.eta, retries=0, retry_delay=0, args=tuple(job.args), kwargs={})


class _Redis(RedisStorage):
    def convert_ts(self, ts: datetime) -> float:
        return ts.timestamp()

    def dequeue(self) -> bytes | None:
        # Huey's own method treats a connection that timed out as an empty queue, which would hide an outage.
        popped = self.conn.brpop(self.queue_key, timeout=self.read_timeout)
        return popped[1] if popped else None

    def close(self) -> None:
        self.pool.disconnect(inuse_connections=False)


class _Sql(BaseSqlStorage):
    """Adds a deadline to Huey's SQL storages, in which all the threads of a process share one connection."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, create_tables=False, **options)
        self._connection_lock = threading.Lock()

    @contextlib.contextmanager
    def db(self, commit: bool = False, close: bool = False) -> Iterator[Any]:
        # Huey's own lock has no timeout, so the last of many threads would wait for all the others to time out.
        if not self._connection_lock.acquire(timeout=_DEADLINE):
            raise TimeoutError(f"no answer within {_DEADLINE} s")
        try:
            with super().db(commit, close) as cursor:
                yield cursor
        finally:
            self._connection_lock.release()

    def close(self) -> None:
        with self._connection_lock:
            super().close()


class _Postgres(_Sql, PostgresStorage):
    # At a stricter level, which a database may have as its default, workers that compete for a job would get errors.
    begin_sql = "BEGIN ISOLATION LEVEL READ COMMITTED"
    _pooled: bool | None = None

    def db(self, commit: bool = False, close: bool = False) -> contextlib.AbstractContextManager[Any]:  # type: ignore[override]
        # Behind a pooler, only an explicit transaction can choose its isolation level.
        return super().db(commit or self._pooled is not False, close)

    def dequeue(self) -> bytes | None:
        if self._pooled is not False:  # Behind a pooler it polls, because LISTEN needs a session of its own.
            if (data := self._dequeue()) is None and self._pooled:
                time.sleep(_POLL_BEHIND_A_POOLER)
        elif (data := super().dequeue()) is None:
            self._listen_conn().execute("SELECT 1")  # Otherwise a dead connection would look like an idle one.
        return data

    def _connect(self) -> PostgresConnection:
        connection = postgres_connection.connect({**self.connection_params, "connect_timeout": _DEADLINE}, _DEADLINE)
        self._pooled = connection.pooled
        return connection

    def _create_connection(self) -> Any:
        connection = self._connect()
        try:
            self._create_tables(connection)
        except psycopg.Error as error:
            with contextlib.closing(connection):
                if error.sqlstate and (advice := postgres_connection.advice_on_creating(connection, error)):
                    raise Misconfigured(f"{error.diag.message_primary}. {advice}") from None
                raise
        # Behind a pooler these settings would leak to other clients, and make the service's own commits unsafe.
        if not connection.pooled:
            connection.execute(f"SET {_IDLE_TIMEOUT}")
            connection.execute("SET default_transaction_isolation = 'read committed'")
            connection.execute("SET synchronous_commit = off")  # Losing a job loses no delivery.
        return connection

    def _create_tables(self, connection: PostgresConnection) -> None:
        """Create Huey's tables if they are missing.

        This happens on connecting, so that a process can start while the queue is down. It takes a lock, because
        several processes may start at once.
        """
        with connection.transaction():
            connection.execute(f"SET LOCAL {_IDLE_TIMEOUT}")
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATING_TABLES])
            if connection.execute("SELECT to_regclass(%s)", [self.table_counter]).fetchone() == (None,):
                for statement in self.ddl:
                    connection.execute(statement)


class _Sqlite(_Sql, SqliteStorage):
    def _create_connection(self) -> Any:
        make_folder(Path(self.filename).parent)
        connection = super()._create_connection()
        connection.execute("PRAGMA synchronous=NORMAL")  # Losing a job loses no delivery.
        for statement in self.ddl:
            connection.execute(statement)
        return connection


class PlainHuey(Huey):
    """A Huey without task results and without revocation, each of which would cost every job a round trip."""

    def __init__(self, url: str) -> None:
        super().__init__(_NAME, results=False, serializer=_JsonSerializer(), **_storage(url))

    def check_writable(self) -> None:
        """Raise the error that queueing a job would raise.

        The check writes, because a replica, a full server and a locked file can all still be read.
        """
        self.storage.incr("checks")

    def _get_timestamp(self) -> datetime:
        # The time has a zone, because the storages would read a naive time as local and hosts' zones differ.
        return datetime.now(UTC)

    def is_revoked(self, task: Any, timestamp: datetime | None = None, peek: bool = True) -> bool:
        return False

    def delete(self, key: str) -> bool:
        return False


def _storage(url: str) -> dict[str, Any]:
    if url.startswith("sqlite:///"):
        file = url.removeprefix("sqlite:///")
        return {"storage_class": _Sqlite, "filename": file, "timeout": _DEADLINE}
    if url.startswith("postgresql"):
        return {"storage_class": _Postgres, **connection_parameters(url, "queue_url")}
    if url.startswith(sentinel_url.SCHEMES):
        return {"storage_class": _Redis, "connection_pool": SentinelPool(url, **_REDIS_TIMEOUTS)}
    try:
        pool = ConnectionPool.from_url(url, **_REDIS_TIMEOUTS)
    except ValueError:
        raise Misconfigured("Wrong setting queue_url: it is not a Redis URL such as redis://host:6379/0.") from None
    return {"storage_class": _Redis, "connection_pool": pool}
