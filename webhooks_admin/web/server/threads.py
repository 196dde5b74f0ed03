"""A pool with a thread for every task that is running."""

import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_LIFETIME = 60  # seconds

Task = Callable[[], None]


class Threads:
    """Starts a thread whenever none is idle, and ends a thread that has been idle for a minute.

    `ThreadPoolExecutor` would never end an idle thread, and its futures cost as much CPU as parsing the request does.
    """

    def __init__(self) -> None:
        self._idle: deque[SimpleQueue[Task]] = deque()  # the inbox of each idle thread, the most recently used last

    def run(self, task: Task) -> None:
        """Start `task`, which must not raise. Raise `RuntimeError` if the system allows no further thread."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="request", daemon=True).start()
        inbox.put(task)

    def _work(self, inbox: SimpleQueue[Task]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_LIFETIME)()
                self._idle.append(inbox)
            except Empty:
                try:
                    self._idle.remove(inbox)
                    return
                except (ValueError, IndexError):
                    pass  # `run` has just taken an inbox, which may be this one
