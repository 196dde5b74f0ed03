"""Huey on the storage that `queue_url` names, with jobs as JSON."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from huey import Huey
from huey.registry import Message
from huey.serializer import Serializer
from huey.storage import PostgresStorage, RedisStorage, SqliteStorage
from redis import ConnectionPool

from ..errors import Misconfigured
from ..storage.schema import make_folder

_NAME = "webhooks"
_CREATING_TABLES = 0x68756579  # an advisory lock: "huey"


class _StoredJob(msgspec.Struct):
    id: str
    name: str
    args: list[Any]
    eta: datetime | None = None


class _JsonSerializer(Serializer):
    """Not pickle, so that whoever can write to the queue cannot run code in a worker."""

    def _serialize(self, message: Message) -> bytes:
        return msgspec.json.encode(_StoredJob(message.id, message.name, list(message.args), message.eta))

    def _deserialize(self, data: bytes) -> Message:
        job = msgspec.json.decode(data, type=_StoredJob)
        return Message(job.id, job.name, job.eta, retries=0, retry_delay=0, args=tuple(job.args), kwargs={})


class _Redis(RedisStorage):
    def convert_ts(self, ts: datetime) -> float:
        return ts.timestamp()


class _Postgres(PostgresStorage):
    def _create_connection(self) -> Any:
        # On connecting, so that a process can start while the queue is down; under a lock, as processes race.
        connection = self._connect()
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATING_TABLES])
            if not connection.execute("SELECT to_regclass(%s)", [self.table_counter]).fetchone()[0]:
                for statement in self.ddl:
                    connection.execute(statement)
        connection.execute("SET synchronous_commit = off")  # a lost job loses nothing
        return connection


class _Sqlite(SqliteStorage):
    def _create_connection(self) -> Any:
        make_folder(Path(self.filename).parent)
        connection = super()._create_connection()
        connection.execute("PRAGMA synchronous=NORMAL")  # a lost job loses nothing
        for statement in self.ddl:
            connection.execute(statement)
        return connection


class PlainHuey(Huey):
    """Without results or revocation, each of which costs every job a round trip."""

    def __init__(self, url: str) -> None:
        super().__init__(_NAME, results=False, serializer=_JsonSerializer(), **_storage(url))

    def _get_timestamp(self) -> datetime:
        # With its zone, since the storages read a naive time as local and hosts' zones differ.
        return datetime.now(UTC)

    def is_revoked(self, task: Any, timestamp: datetime | None = None, peek: bool = True) -> bool:
        return False

    def delete(self, key: str) -> bool:
        return False


def _storage(url: str) -> dict[str, Any]:
    if url.startswith("sqlite:///"):
        file = url.removeprefix("sqlite:///")
        return {"storage_class": _Sqlite, "filename": file, "timeout": 2, "create_tables": False}
    if url.startswith("postgresql"):
        timeouts = {"connect_timeout": 2, "tcp_user_timeout": 5000}
        return {"storage_class": _Postgres, "dsn": url, "create_tables": False, **timeouts}
    try:
        # Longer than the second for which a worker blocks on an empty queue.
        pool = ConnectionPool.from_url(url, socket_connect_timeout=0.5, socket_timeout=1.5)
    except ValueError:
        raise Misconfigured("Wrong setting queue_url: it is not a Redis URL such as redis://host:6379/0.") from None
    return {"storage_class": _Redis, "connection_pool": pool}
