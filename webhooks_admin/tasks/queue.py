"""The tasks, and the one way to queue a job."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from huey import crontab

from ..delivery.sweep import sweep
from ..errors import NotFound, Unavailable
from ..rules.jobs import ContinueRedelivery, Deliver, Job
from ..services.maintenance import retention
from ..services.recovery import bulk_redelivery
from ..storage.store import Store
from .storage import PlainHuey

log = logging.getLogger(__name__)

_RETRY_EVERY = 0.5
_MOST_HELD_BACK = 10_000


class Queue:
    def __init__(self, store: Store, huey: PlainHuey | None = None) -> None:
        self._store = store
        self.huey = huey or PlainHuey(store.settings.queue)
        self.on_tokens: Callable[[Sequence[str]], None] = lambda tokens: None
        self._held_back: deque[Job] = deque(maxlen=_MOST_HELD_BACK)
        self._retrying = threading.Lock()
        self._closed = threading.Event()
        self._pruning: Iterator[object] | None = None
        self._pruning_turn = threading.Lock()

        # Stored jobs hold these names and arguments, so they must keep working in every release.
        self._deliver = self._task("deliver", lambda *tokens: self.on_tokens(tokens))
        self._redeliver = self._task("redeliver", self._advance_redelivery)
        self._prune_more = self._task("prune_more", self._prune)
        self._task("sweep", lambda: sweep(store), every=crontab())
        self._task("prune", self._prune, every=crontab(minute="*/10"))

    def enqueue(self, jobs: Sequence[Job]) -> None:
        """Never fails, and waits for a queue that is down only once: a thread then keeps trying."""
        for job in jobs:
            if self._retrying.locked() or not self._try(job):
                self._held_back.append(job)
        if self._held_back and self._retrying.acquire(blocking=False):
            threading.Thread(target=self._retry, args=(self._closed,), name="queue-retry", daemon=True).start()

    def depth(self) -> int:
        """Jobs that wait for a worker. Raises `Unavailable` if the queue cannot be reached."""
        try:
            return int(self.huey.pending_count())
        except Exception as error:
            raise Unavailable(describe_outage(error)) from error

    def close(self) -> None:
        """End the retrying and drop the connection. The queue stays usable, as it must be after a fork."""
        self._closed.set()
        self._closed = threading.Event()
        self.huey.storage.close()

    def _try(self, job: Job) -> bool:
        try:
            match job:
                case Deliver(tokens, at):
                    task = self._deliver.s(*tokens)
                    task.eta = at
                    (self.huey.add_schedule if at else self.huey.enqueue)(task)
                case ContinueRedelivery(redelivery_id, token):
                    self._redeliver(redelivery_id, token)
        except Exception as error:
            if not self._retrying.locked():
                log.error("%s Nothing is lost: deliveries wait in the database.", describe_outage(error))
            return False
        return True

    def _retry(self, closed: threading.Event) -> None:
        # Whatever this drops, or still holds when the process ends, the sweep makes up for.
        while self._held_back and not closed.is_set():
            job = self._held_back.popleft()
            while not self._try(job) and not closed.is_set():
                time.sleep(_RETRY_EVERY)
        self._retrying.release()
        if not closed.is_set():
            self.enqueue(())  # for a job that was added just as the loop ended

    def _task(self, name: str, work: Callable[..., object], every: Any = None) -> Any:
        def task(*args: str) -> None:
            try:
                work(*args)
            except (Unavailable, NotFound) as error:
                log.warning("The %s task stopped: %s", name, error)

        task.__module__ = "webhooks_admin.tasks"
        return (self.huey.periodic_task(every, name=name) if every else self.huey.task(name=name))(task)

    def _advance_redelivery(self, redelivery_id: str, token: str) -> None:
        with self._store.write() as tx:
            bulk_redelivery.advance(tx, redelivery_id, token)

    def _prune(self) -> None:
        """One transaction a job, so that deliveries' jobs are taken in between."""
        with self._pruning_turn:
            run, self._pruning = self._pruning or retention.pruning(self._store), None
            if next(run, None) is None:
                return
            self._pruning = run
        self._prune_more()


def describe_outage(error: Exception) -> str:
    cause = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
    return f"The queue cannot be used: {cause}."
