"""Plain SQL on an installation's database, which works on any release's tables."""

import contextlib
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import psycopg

from tests.support.waiting import wait_for


class Inspector(ABC):
    _BEGIN: str

    def __init__(self) -> None:
        self._connection = self._connect()

    def close(self) -> None:
        self._connection.close()

    def count(self, table: str) -> int:
        return self._number(f"SELECT count(*) FROM {table}")

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Holds a snapshot of the database open, as a backup does."""
        with contextlib.closing(self._connect()) as connection:
            connection.execute(self._BEGIN)
            connection.execute("SELECT count(*) FROM endpoints").fetchall()
            yield

    @abstractmethod
    def cpu_seconds(self) -> float:
        """What the database server has spent on this inspector's own queries."""

    @abstractmethod
    def vacuum(self) -> None:
        """Makes the space of dead rows reusable now, as autovacuum would in time."""

    @abstractmethod
    def disk_bytes(self) -> int:
        """The size of the database's files, with their free space and without the write-ahead log."""

    @abstractmethod
    def lasting_bytes(self) -> int:
        """The same without the space that only unfinished work needed, which later work uses again."""

    @abstractmethod
    def log_bytes(self, work: Callable[[], object]) -> int:
        """How much is added to the write-ahead log during `work`."""

    @abstractmethod
    def _connect(self) -> Any: ...

    def _number(self, query: str) -> int:
        return int(self._connection.execute(query).fetchall()[0][0])


class PostgresInspector(Inspector):
    _BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: str) -> None:
        self._url = url
        super().__init__()
        self._backend = psutil.Process(self._number("SELECT pg_backend_pid()"))

    def cpu_seconds(self) -> float:
        times = self._backend.cpu_times()
        return times.user + times.system

    def vacuum(self) -> None:
        self._connection.execute("VACUUM ANALYZE")

    def disk_bytes(self) -> int:
        return self._number("SELECT pg_database_size(current_database())")

    def lasting_bytes(self) -> int:
        # An empty queue's indexes keep the size of its longest backlog, however long the history grows.
        return self.disk_bytes() - self._number("SELECT coalesce(pg_total_relation_size(to_regclass('queue')), 0)")

    def log_bytes(self, work: Callable[[], object]) -> int:
        position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        before = self._number(position)
        work()
        return self._number(position) - before

    def _connect(self) -> Any:
        # Without parallel workers, all that a query costs is spent in the one backend that `cpu_seconds` watches.
        options = "-c max_parallel_workers_per_gather=0 -c max_parallel_maintenance_workers=0"
        return psycopg.connect(self._url, autocommit=True, options=options)


class SqliteInspector(Inspector):
    _BEGIN = "BEGIN"

    def __init__(self, file: Path) -> None:
        self._file = file
        super().__init__()

    def cpu_seconds(self) -> float:
        return 0  # The queries run in this process.

    def vacuum(self) -> None:
        """SQLite frees a row's space when the row is deleted."""

    def disk_bytes(self) -> int:
        return self._number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    def lasting_bytes(self) -> int:
        free = self._number("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
        return self.disk_bytes() - free

    def log_bytes(self, work: Callable[[], object]) -> int:
        # While a snapshot is held, SQLite cannot start its log over, so the file's size is all that was written.
        wait_for(lambda: not self._number("PRAGMA wal_checkpoint(TRUNCATE)"), "a checkpoint that empties the log")
        with self.snapshot():
            work()
            return Path(f"{self._file}-wal").stat().st_size

    def _connect(self) -> Any:
        return sqlite3.connect(self._file, isolation_level=None, timeout=30)
