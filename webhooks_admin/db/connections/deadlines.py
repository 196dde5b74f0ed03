"""Connection classes that enforce a deadline on every statement, so that no call to the database waits forever.

TCP keepalives and the server's own timeouts are not enough, because a proxy can acknowledge every packet without
forwarding any.
"""

import logging
import sqlite3
import time
from functools import cached_property
from math import inf
from typing import Any

import psycopg

log = logging.getLogger(__name__)

# These limits are in seconds.
LOCK_TIMEOUT = 10  # to get a lock, or a free connection from the pool
STATEMENT_DEADLINE = 20
PING_DEADLINE = 3  # for PostgreSQL to answer on a connection that has been idle

_STEPS_BETWEEN_CHECKS = 1_000_000  # steps of SQLite's virtual machine, which take some tens of milliseconds


class PostgresConnection(psycopg.Connection[Any]):
    """A connection that closes itself and raises `OperationalError` if a reply takes over `deadline` seconds."""

    deadline: float | None = None
    # True if the connection goes through a pooler such as PgBouncer. Each transaction may then run in a different
    # server session, which other clients use too.
    pooled = False

    @cached_property
    def prepared_names(self) -> dict[str, bytes]:
        """The names of the statements that `postgres_pipeline` has prepared on this connection, by their SQL text."""
        return {}

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        # psycopg does all its waiting for the server in this method. A caller that passes its own timeout handles the
        # expiry itself.
        if "timeout" in options:
            return super().wait(gen, *arguments, **options)
        options["timeout"], began = self.deadline, time.monotonic()
        try:
            return super().wait(gen, *arguments, **options)
        except psycopg.OperationalError as error:
            # psycopg has no public class for a timeout. An error that the server sent has an SQLSTATE.
            if error.sqlstate or time.monotonic() - began < (self.deadline or inf):
                raise
            raise self.give_up() from None

    def give_up(self) -> psycopg.OperationalError:
        """Close the connection because its deadline has passed, and return the error for the caller to raise."""
        log.warning("PostgreSQL did not answer within %g s, so the connection is replaced.", self.deadline)
        self.pgconn.finish()
        return psycopg.OperationalError(f"no answer within {self.deadline:g} s")


class SqliteConnection(sqlite3.Connection):
    """A connection that interrupts any statement that runs for longer than `deadline` seconds."""

    deadline: float | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The handler reads the time from a shared list, because a reference to `self` would keep the connection from
        # being freed.
        self._ends_at = ends_at = [inf]
        self.set_progress_handler(lambda: time.monotonic() > ends_at[0], _STEPS_BETWEEN_CHECKS)

    def cursor(self, *arguments: Any) -> Any:
        """Return a new cursor and restart the deadline. SQLAlchemy takes a new cursor for each statement."""
        self._ends_at[0] = time.monotonic() + (self.deadline or inf)
        return super().cursor(*arguments)
