"""Connects the parts that every process has: the database store, the job queue and users' event subscribers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from ..db.store import Store
from ..settings import Settings
from ..tasks import Queue


@dataclass(frozen=True)
class Runtime:
    store: Store
    queue: Queue

    def close(self) -> None:
        """Close every database and queue connection. Call it at the end, or before a fork."""
        self.queue.close()
        self.store.close()


def open_runtime(settings: Settings, clock: Callable[[], datetime] | None = None) -> Runtime:
    """Open the database and the queue, or raise `Misconfigured` or `Unavailable`.

    Events reach no subscriber until `subscribers.connect` has been called.
    """
    store = Store(settings, clock)
    queue = Queue(store)
    store.enqueue = queue.enqueue
    return Runtime(store, queue)
