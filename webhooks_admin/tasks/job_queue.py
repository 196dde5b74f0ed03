"""Defines the Huey tasks, and queues jobs for them in a way that survives an outage of the queue."""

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
from ..errors import Misconfigured, NotFound, Unavailable
from ..incidents import freezes, retraction_job
from ..queue import backlog_changes
from ..recovery import bulk_redelivery, recoveries
from ..retention import pruning, tenant_erasure
from ..usage import folding
from .storage import PlainHuey

log = logging.getLogger(__name__)

WAKE_UP = "deliver"  # This is the only task that returns at once. A worker runs all others in the background.


CHUNKED_WORK: dict[Kind, chunked.FindChunk] = {
    Kind.REDELIVER: bulk_redelivery.find_chunk,
    Kind.RECOVER: recoveries.find_chunk,
    Kind.CHANGE_BACKLOG: backlog_changes.find_chunk,
    Kind.DISMISS: dismissal.find_chunk,
    Kind.ERASE: tenant_erasure.find_chunk,
    Kind.THAW: freezes.find_chunk,
    Kind.RETRACT: retraction_job.find_chunk,
    Kind.PRUNE: pruning.find_chunk,
    Kind.FOLD_USAGE: folding.find_chunk,
}

_RETRY_EVERY = 0.5
_MOST_HELD_BACK = 10_000


class Queue:
    """A process's connection to the Huey queue.

    The first call that fails begins an outage. Until the outage ends, no caller waits for the queue: jobs are kept in
    memory, and one thread keeps trying to send them.
    """

    def __init__(self, store: Store, huey: PlainHuey | None = None) -> None:
        self._store = store
        self.huey = huey or PlainHuey(store.settings.queue)
        # A worker sets these. The first gets each job's dispatch tokens, and the second runs tasks during an outage.
        self.on_tokens: Callable[[Sequence[str]], None] = lambda tokens: None
        self.run_here: Callable[[Task], None] | None = None
        # It sets these for mail: whether it is stopping, and the Pyramid registry of its included modules.
        self.is_stopping: Callable[[], bool] = lambda: False
        self.registry: Any = None
        self._held_back: deque[Task] = deque(maxlen=_MOST_HELD_BACK)
        self._outage_lock = threading.Lock()
        self._outage: threading.Event | None = None  # Setting the event ends the thread that retries.

        self._deliver = self._task(WAKE_UP, lambda *tokens: self.on_tokens(tokens))
        self._chunked = {kind: self._task(kind.value, partial(advance, store, kind)) for kind in Kind}
        self._task("sweep", lambda: sweep(store), every=crontab())
        self._task("prune", partial(advance, store, Kind.PRUNE), every=crontab(minute="*/10"))
        self._task("fold_usage", partial(advance, store, Kind.FOLD_USAGE), every=crontab())
        # Without `smtp_url` this task is never scheduled, but another worker's job for it must still be readable.
        self._task("mail", self._send_mail, every=crontab() if store.settings.smtp_url else None)

    @property
    def is_down(self) -> bool:
        return self._outage is not None

    def enqueue(self, jobs: Sequence[Job]) -> None:
        """Queue the jobs. This never raises, even while the queue is down."""
        for job in jobs:
            if isinstance(job, Deliver):
                task = self._deliver.s(*job.tokens)
                task.eta = job.at
            else:
                task = self._chunked[job.kind].s(job.subject, job.token, job.cursor)
            self.put(task)

    def put(self, task: Task) -> None:
        """Queue one Huey task, or keep it until the outage ends. This never raises.

        If the process ends while it still keeps a task, the sweep later queues a replacement.
        """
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
        """Log that a call to the queue failed and begin an outage, unless one has already begun."""
        with self._outage_lock:
            if self.is_down:
                return
            self._outage = outage = threading.Event()
        log.error("%s Nothing is lost: deliveries wait in the database.", _describe(error))
        threading.Thread(target=self._retry, args=(outage,), name="queue-retry", daemon=True).start()

    def depth(self) -> int:
        """Return the number of jobs that wait for a worker. Raise `Unavailable` if the queue cannot take another."""
        try:
            self.huey.check_writable()
            return int(self.huey.pending_count())
        except Exception as error:
            raise Unavailable(_describe(error)) from error

    def close(self) -> None:
        """Stop retrying and close the connections. A forked process can still use the object afterwards."""
        with self._outage_lock:
            if self._outage:
                self._outage.set()
            self._outage = None
            self._held_back.clear()
        self.huey.storage.close()

    def switch_to(self, url: str) -> None:
        """Use the queue at `url` from now on. The sweep replaces the jobs that are left in the old queue."""
        earlier, self.huey.storage = self.huey.storage, PlainHuey(url).storage
        earlier.close()

    def _send(self, task: Task) -> None:
        (self.huey.add_schedule if task.eta else self.huey.enqueue)(task)

    def _retry(self, closed: threading.Event) -> None:
        """Send the kept tasks as soon as the queue works again. This runs on a thread of its own during an outage."""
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
        """Return the next kept task. When there is none left, end the outage and return None."""
        with self._outage_lock:
            if closed.is_set():
                return None
            if self._held_back:
                return self._held_back.popleft()
            self._outage = None
        closed.set()
        log.info("The queue is back.")
        return None

    def _send_mail(self) -> None:
        if self._store.settings.smtp_url:
            from ..mail.rounds import send_due_mails

            send_due_mails(self._store, self.registry, queue_is_down=self.is_down, should_stop=self.is_stopping)

    def _task(self, name: str, work: Callable[..., object], every: Any = None) -> Any:
        def task(*args: str) -> None:
            try:
                work(*args)
            except (Unavailable, NotFound, Misconfigured) as error:
                log.warning("The %s task stopped: %s", name, error)

        # Huey names a task after its module, and jobs that are already queued have this name.
        task.__module__ = "webhooks_admin.tasks"
        return (self.huey.periodic_task(every, name=name) if every else self.huey.task(name=name))(task)


def advance(store: Store, kind: Kind, *fields: str) -> None:
    """Run the next chunks of a chunked job. `fields` are the fields of a `Continue` after its kind."""
    chunked.advance(store, CHUNKED_WORK[kind], Continue(kind, *fields))


def _describe(error: Exception) -> str:
    cause = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
    return f"The queue cannot be used: {cause}."
