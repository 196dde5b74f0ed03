"""The one way into the database, for the web process, the workers and the command line."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import starmap
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection, CursorResult, Executable
from sqlalchemy.orm import Session

from ..events import Event
from ..settings import Settings
from ..settings.sharing import adopt
from .database import Database, open_database
from .jobs import Job
from .pipeline import Pipeline, Reply, Statement
from .shared_settings import STORED_SETTINGS, SharedSettings
from .tally import Tally
from .upkeep.schema import open_vault
from .vault import Vault

log = logging.getLogger(__name__)

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Actor:
    """Who the audit log names."""

    channel: Literal["console", "portal", "api", "cli", "system"]
    name: str


SYSTEM = Actor("system", "webhooks-admin")


class TtlCache:
    """Committed facts, such as a valid API key, kept for a second to spare every publish a query."""

    LIFETIME = timedelta(seconds=1)

    def __init__(self) -> None:
        self._since: datetime | None = None
        self._facts: dict[tuple[str, str], Any] = {}

    def at(self, now: datetime) -> dict[tuple[str, str], Any]:
        if self._since is None or abs(now - self._since) > self.LIFETIME:
            self._since, self._facts = now, {}
        return self._facts

    def forget(self) -> None:
        self._since = None


class Transaction:
    """A database transaction: the first argument of every service. Its `jobs` and `events` go out after the commit.

    Ordinary code uses `session` or `execute`. What every delivery passes through uses `send`, which is faster.
    """

    def __init__(self, store: "Store", pipeline: Pipeline, actor: Actor) -> None:
        self.store = store
        self.settings = store.settings
        self.vault = store.vault
        self._pipeline = pipeline
        self.dialect = pipeline.dialect
        self.actor = actor
        self.now = store.clock()
        self.jobs: list[Job] = []
        self.events: list[Event] = []
        self.follow_ups: list[Callable[[], None]] = []  # work after the commit, for which the caller waits
        self._session: Session | None = None

    @property
    def connection(self) -> Connection:
        return self._pipeline.connection

    @property
    def session(self) -> Session:
        """The ORM, on this same transaction. Its objects stay readable after the commit."""
        connection = self.connection
        if self._session is None:
            self._session = Session(connection, expire_on_commit=False)
        return self._session

    def execute(
        self, statement: Executable, parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        self.flush()
        return self.connection.execute(statement, parameters)

    def read(
        self, statement: Executable, row: Callable[..., R], parameters: Mapping[str, Any] | None = None
    ) -> list[R]:
        """The results, each made into a `row` from its columns in their order."""
        return list(starmap(row, self.execute(statement, parameters)))

    def send(self, statement: Statement[R], parameters: Mapping[str, Any]) -> Reply[R]:
        """It may be held back until a result is needed, or until the commit. Statements still run in their order."""
        self.flush_objects()
        return self._pipeline.send(statement, parameters)

    def flush(self) -> None:
        """Send what was held back, and the changes to ORM objects."""
        self._pipeline.flush()
        self.flush_objects()

    def flush_objects(self) -> None:
        if self._session is not None:
            self.session.flush()

    def close(self) -> None:
        if self._session is not None:
            self._session.close()


class Store:
    """A process's database, with its settings, its clock and its vault. It opens transactions.

    `own_settings` are those that the process was started with. It acts on `settings`, in which the installation's
    values stand in for those that it was not given.
    """

    def __init__(self, settings: Settings, clock: Callable[[], datetime] | None = None) -> None:
        self.own_settings = settings
        self.database: Database = open_database(settings.database)
        try:
            self.vault: Vault = open_vault(self.database, settings)
            self.database.encrypt_with(self.vault)
            self.settings = self.settings_in_force()
        except BaseException:
            self.database.close()
            raise
        self.clock = clock or self.database.now
        self.cache = TtlCache()
        self.tally = Tally(self.database)
        # Set by whoever has a queue and subscribers.
        self.enqueue: Callable[[Sequence[Job]], None] = lambda jobs: None
        self.announce: Callable[[Sequence[Event]], None] | None = None

    def shared_settings(self) -> SharedSettings:
        """It takes one round trip, because a busy worker asks between its claims."""
        with self.database.pipeline(write=False) as pipeline:
            stored = pipeline.send(STORED_SETTINGS, {})
        return stored.rows[0].unseal(self.vault)

    def settings_in_force(self) -> Settings:
        """What `settings` would be if the process started now."""
        return adopt(self.own_settings, self.shared_settings().to_adopt)

    def read(self) -> contextlib.AbstractContextManager[Transaction]:
        return self._transaction(SYSTEM, write=False)

    def write(self, actor: Actor = SYSTEM) -> contextlib.AbstractContextManager[Transaction]:
        """SQLite has one writer, so keep the block short and do not nest it."""
        return self._transaction(actor, write=True)

    @contextlib.contextmanager
    def _transaction(self, actor: Actor, *, write: bool) -> Iterator[Transaction]:
        with (
            self.database.pipeline(write=write) as pipeline,
            contextlib.closing(Transaction(self, pipeline, actor)) as tx,
        ):
            yield tx
            tx.flush_objects()
        if tx.jobs:
            _after_commit(self.enqueue, tx.jobs)
        if tx.events and self.announce:
            _after_commit(self.announce, tx.events)
        for work in tx.follow_ups:
            work()

    def close(self) -> None:
        self.tally.close()
        self.database.close()


def _after_commit(send: Callable[[Any], None], jobs_or_events: Sequence[Any]) -> None:
    # The caller must not take an error here for a failed commit, and do its work a second time.
    try:
        send(jobs_or_events)
    except Exception:
        log.exception("A transaction is committed, but its jobs or events could not be sent.")
