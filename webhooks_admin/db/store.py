"""`Store` and `Transaction`, through which the web process, the workers and the command line use the database."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import starmap
from typing import TYPE_CHECKING, Any, Literal, TypeVar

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

if TYPE_CHECKING:
    from ..tracing.tracer import Tracer

log = logging.getLogger(__name__)

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Actor:
    """The person or program that the audit log names as the author of a change."""

    channel: Literal["console", "portal", "api", "cli", "system"]
    name: str


SYSTEM = Actor("system", "webhooks-admin")


class TtlCache:
    """Caches committed facts, such as that an API key is valid, for one second so that publishes need fewer queries."""

    LIFETIME = timedelta(seconds=1)

    def __init__(self) -> None:
        self._since: datetime | None = None
        self._facts: dict[tuple[str, str], Any] = {}

    def at(self, now: datetime) -> dict[tuple[str, str], Any]:
        """Return the dictionary of cached facts, after emptying it if it is older than `LIFETIME`."""
        if self._since is None or abs(now - self._since) > self.LIFETIME:
            self._since, self._facts = now, {}
        return self._facts

    def forget(self) -> None:
        self._since = None


class Transaction:
    """One database transaction, together with the settings, the actor and the time `now` that apply to it.

    Ordinary code runs statements with `session` or `execute`. Code that runs for every delivery uses `send`, which is
    faster. Whatever is appended to `jobs` is queued, and whatever is appended to `events` is emitted, only after a
    successful commit.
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
        self.follow_ups: list[Callable[[], None]] = []  # called after the commit, before the `with` block returns
        self._session: Session | None = None

    @property
    def connection(self) -> Connection:
        return self._pipeline.connection

    @property
    def session(self) -> Session:
        """Return an ORM session that works inside this transaction. Its objects stay readable after the commit."""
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
        """Run a query, and return `row(*columns)` for each of its result rows."""
        return list(starmap(row, self.execute(statement, parameters)))

    def send(self, statement: Statement[R], parameters: Mapping[str, Any]) -> Reply[R]:
        """Run a precompiled statement, which may be buffered until a result is needed or the transaction commits.

        Statements always run in the order in which they were given.
        """
        self.flush_objects()
        return self._pipeline.send(statement, parameters)

    def flush(self) -> None:
        """Send the buffered statements and the pending changes of ORM objects to the database."""
        self._pipeline.flush()
        self.flush_objects()

    def flush_objects(self) -> None:
        if self._session is not None:
            self.session.flush()

    def close(self) -> None:
        if self._session is not None:
            self._session.close()


class Store:
    """A process's access to the database: it opens transactions, and holds the settings, the clock and the vault.

    `own_settings` are the settings that the process was started with. `settings` are the settings that it acts on: the
    same, except that the installation's shared values fill in any that the process was not given.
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
        # The runtime replaces these two with functions that queue Huey jobs and notify event subscribers.
        self.enqueue: Callable[[Sequence[Job]], None] = lambda jobs: None
        self.announce: Callable[[Sequence[Event]], None] | None = None
        self.tracer: Tracer | None = None  # A web process or a worker sets this if tracing is on.

    def shared_settings(self) -> SharedSettings:
        """Read the installation's shared settings. This takes one round trip, because a busy worker calls it often."""
        with self.database.pipeline(write=False) as pipeline:
            stored = pipeline.send(STORED_SETTINGS, {})
        return stored.rows[0].unseal(self.vault)

    def settings_in_force(self) -> Settings:
        """Return `own_settings` combined with the installation's shared settings as they are stored at this moment."""
        return adopt(self.own_settings, self.shared_settings().to_adopt)

    def read(self) -> contextlib.AbstractContextManager[Transaction]:
        return self._transaction(SYSTEM, write=False)

    def write(self, actor: Actor = SYSTEM) -> contextlib.AbstractContextManager[Transaction]:
        """Open a write transaction, which commits when the `with` block ends without an exception.

        SQLite allows one writer at a time, so keep the block short and do not open another write transaction inside it.
        """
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
    # An error is only logged. If it were raised, the caller would assume that the commit had failed and repeat its
    # work.
    try:
        send(jobs_or_events)
    except Exception:
        log.exception("A transaction is committed, but its jobs or events could not be sent.")
