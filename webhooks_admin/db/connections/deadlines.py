"""Database connections on which no call can wait for ever.

Keepalives and the server's own timeouts are not enough: a proxy can acknowledge every packet and pass none on.
"""

import logging
import sqlite3
import time
from functools import cached_property
from math import inf
from typing import Any

import psycopg

log = logging.getLogger(__name__)

_STEPS_BETWEEN_CHECKS = 1_000_000  # of SQLite's virtual machine, which takes some tens of milliseconds for them


class PostgresConnection(psycopg.Connection[Any]):
    """Closes itself, and raises `OperationalError`, when an answer takes longer than `deadline` seconds."""

    deadline: float | None = None
    # Behind a pooler, each transaction may run in another session, which other clients use too.
    pooled = False

    @cached_property
    def prepared_names(self) -> dict[str, bytes]:
        """Of the statements that `postgres_pipeline` has prepared, by their text."""
        return {}

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        # psycopg waits for the server nowhere else. A caller with a timeout of its own expects it to pass.
        if "timeout" in options:
            return super().wait(gen, *arguments, **options)
        options["timeout"] = self.deadline
        try:
            return super().wait(gen, *arguments, **options)
        except psycopg.errors._WaitTimeout:
            raise self.give_up() from None

    def give_up(self) -> psycopg.OperationalError:
        log.warning("PostgreSQL did not answer within %g s, so the connection is replaced.", self.deadline)
        self.pgconn.finish()
        return psycopg.OperationalError(f"no answer within {self.deadline:g} s")


class SqliteConnection(sqlite3.Connection):
    """Interrupts a statement that runs for longer than `deadline` seconds."""

    deadline: float | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # A list that the handler shares, since a reference to `self` would keep the connection from being freed.
        self._ends_at = ends_at = [inf]
        self.set_progress_handler(lambda: time.monotonic() > ends_at[0], _STEPS_BETWEEN_CHECKS)

    def cursor(self, *arguments: Any) -> Any:
        """SQLAlchemy takes a new cursor for each statement."""
        self._ends_at[0] = time.monotonic() + (self.deadline or inf)
        return super().cursor(*arguments)
