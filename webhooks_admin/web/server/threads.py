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

    Tasks begin one after the other: each thread wakes the next once it is running. Every thread that waits for the GIL
    wakes up at each switch interval, so hundreds that were woken at once would leave no CPU for the one that has it.
    """

    def __init__(self) -> None:
        self._idle: deque[SimpleQueue[Task]] = deque()  # the inbox of each idle thread, the most recently used last
        self._lock = threading.Lock()
        self._not_begun: deque[tuple[SimpleQueue[Task], Task]] = deque()  # Only the first has been put in its inbox.

    def run(self, task: Task) -> None:
        """Start `task`, which must not raise. Raise `RuntimeError` if the system allows no further thread."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="request", daemon=True).start()
        with self._lock:
            self._not_begun.append((inbox, task))
            if len(self._not_begun) == 1:
                inbox.put(task)

    def _wake_next(self) -> None:
        with self._lock:
            self._not_begun.popleft()
            if self._not_begun:
                inbox, task = self._not_begun[0]
                inbox.put(task)

    def _work(self, inbox: SimpleQueue[Task]) -> None:
        while True:
            try:
                task = inbox.get(timeout=_IDLE_LIFETIME)
                self._wake_next()
                task()
                del task  # so that an idle thread does not keep its last request's body
                self._idle.append(inbox)
            except Empty:
                try:
                    self._idle.remove(inbox)
                    return
                except (ValueError, IndexError):
                    pass  # `run` has just taken an inbox, which may be this one
