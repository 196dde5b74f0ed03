"""Puts a process together: the store, the queue that its commits wake, and the users' subscribers."""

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
        """Drop every connection, at the end or before a fork."""
        self.queue.close()
        self.store.close()


def open_runtime(settings: Settings, clock: Callable[[], datetime] | None = None) -> Runtime:
    """Raises `Misconfigured` or `Unavailable`. Events reach nobody until `subscribers.connect` is called."""
    store = Store(settings, clock)
    queue = Queue(store)
    store.enqueue = queue.enqueue
    return Runtime(store, queue)
