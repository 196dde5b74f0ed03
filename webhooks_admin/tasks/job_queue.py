"""The tasks, and the one way to queue a job."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from huey import crontab
from huey.api import Task

from .. import chunked
from ..db.jobs import Continue, Deliver, Job, Kind
from ..db.store import Store
from ..endpoints import dismissal
from ..engine.sweep import sweep
from ..errors import NotFound, Unavailable
from ..queue import backlog_changes
from ..recovery import bulk_redelivery, recoveries
from ..retention import pruning, tenant_erasure
from .storage import PlainHuey

log = logging.getLogger(__name__)

WAKE_UP = "deliver"  # the one task that returns at once; a worker runs all others in the background


CHUNKED_WORK: dict[Kind, chunked.FindChunk] = {
    Kind.REDELIVER: bulk_redelivery.find_chunk,
    Kind.RECOVER: recoveries.find_chunk,
    Kind.CHANGE_BACKLOG: backlog_changes.find_chunk,
    Kind.DISMISS: dismissal.find_chunk,
    Kind.ERASE: tenant_erasure.find_chunk,
    Kind.PRUNE: pruning.find_chunk,
}

_RETRY_EVERY = 0.5
_MOST_HELD_BACK = 10_000


class Queue:
    """A process's end of the Huey queue.

    The first failed call begins an outage. Until it ends nobody waits for the queue: jobs are held back in memory,
    and one thread keeps trying.
    """

    def __init__(self, store: Store, huey: PlainHuey | None = None) -> None:
        self._store = store
        self.huey = huey or PlainHuey(store.settings.queue)
        # Set by a worker: who takes the wake-ups' tokens, and who runs the other tasks during an outage.
        self.on_tokens: Callable[[Sequence[str]], None] = lambda tokens: None
        self.run_here: Callable[[Task], None] | None = None
        self._held_back: deque[Task] = deque(maxlen=_MOST_HELD_BACK)
        self._outage_lock = threading.Lock()
        self._outage: threading.Event | None = None  # set to end its retrying

        self._deliver = self._task(WAKE_UP, lambda *tokens: self.on_tokens(tokens))
        self._chunked = {kind: self._task(kind.value, partial(advance, store, kind)) for kind in Kind}
        self._task("sweep", lambda: sweep(store), every=crontab())
        self._task("prune", partial(advance, store, Kind.PRUNE), every=crontab(minute="*/10"))

    @property
    def is_down(self) -> bool:
        return self._outage is not None

    def enqueue(self, jobs: Sequence[Job]) -> None:
        """Never fails."""
        for job in jobs:
            if isinstance(job, Deliver):
                task = self._deliver.s(*job.tokens)
                task.eta = job.at
            else:
                task = self._chunked[job.kind].s(job.subject, job.token, job.cursor)
            self.put(task)

    def put(self, task: Task) -> None:
        """Never fails. What is still held back when the process ends, the sweep makes up for."""
        while True:
            if not self.is_down:
                try:
                    return self._send(task)
                except Exception as error:
                    self.report(error)
            if self.run_here and task.name != WAKE_UP:
                return self.run_here(task)
            with self._outage_lock:
                if self.is_down:
                    return self._held_back.append(task)

    def report(self, error: Exception) -> None:
        """Begin an outage, unless there is one."""
        with self._outage_lock:
            if self.is_down:
                return
            self._outage = outage = threading.Event()
        log.error("%s Nothing is lost: deliveries wait in the database.", _describe(error))
        threading.Thread(target=self._retry, args=(outage,), name="queue-retry", daemon=True).start()

    def depth(self) -> int:
        """Jobs that wait for a worker. Raises `Unavailable` if the queue would not take another."""
        try:
            self.huey.check_writable()
            return int(self.huey.pending_count())
        except Exception as error:
            raise Unavailable(_describe(error)) from error

    def close(self) -> None:
        """End the retrying and drop the connections. The queue stays usable, as it must be after a fork."""
        with self._outage_lock:
            if self._outage:
                self._outage.set()
            self._outage = None
            self._held_back.clear()
        self.huey.storage.close()

    def switch_to(self, url: str) -> None:
        """Jobs that wait in the queue used so far stay there; the sweep replaces them."""
        earlier, self.huey.storage = self.huey.storage, PlainHuey(url).storage
        earlier.close()

    def _send(self, task: Task) -> None:
        (self.huey.add_schedule if task.eta else self.huey.enqueue)(task)

    def _retry(self, closed: threading.Event) -> None:
        task = None
        while not closed.is_set():
            try:
                # The open connections may be silent, or lead to a server that has become a replica.
                self.huey.storage.close()
                self.huey.check_writable()
                while task := task or self._next_held_back(closed):
                    self._send(task)
                    task = None
            except Exception:
                closed.wait(_RETRY_EVERY)

    def _next_held_back(self, closed: threading.Event) -> Task | None:
        """Ends the outage when there is none."""
        with self._outage_lock:
            if closed.is_set():
                return None
            if self._held_back:
                return self._held_back.popleft()
            self._outage = None
        closed.set()
        log.info("The queue is back.")
        return None

    def _task(self, name: str, work: Callable[..., object], every: Any = None) -> Any:
        def task(*args: str) -> None:
            try:
                work(*args)
            except (Unavailable, NotFound) as error:
                log.warning("The %s task stopped: %s", name, error)

        task.__module__ = "webhooks_admin.tasks"
        return (self.huey.periodic_task(every, name=name) if every else self.huey.task(name=name))(task)


def advance(store: Store, kind: Kind, *fields: str) -> None:
    """The task of each kind of chunked work, which takes the other fields of a `Continue`."""
    chunked.advance(store, CHUNKED_WORK[kind], Continue(kind, *fields))


def _describe(error: Exception) -> str:
    cause = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
    return f"The queue cannot be used: {cause}."
