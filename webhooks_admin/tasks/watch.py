"""Keeps a worker sending while its queue cannot be used."""

import threading
from collections.abc import Callable

from .queue import Queue

_INTERVAL = 2.0


class QueueWatch:
    """Tries the queue every few seconds, and has the sender look in the database for as long as that fails.

    Waiting for jobs would not show it: a queue that is full or locked refuses producers and looks empty to workers.
    """

    def __init__(self, queue: Queue, look_in_database: Callable[[], None]) -> None:
        self._queue = queue
        self._look_in_database = look_in_database
        self._recoveries = queue.recoveries
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="queue-watch", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def step(self) -> None:
        queue = self._queue
        if not queue.is_down:
            try:
                queue.huey.check_writable()
            except Exception as error:
                queue.report(error)
        # Also once after an outage, however short, since jobs may have been lost in it.
        if queue.is_down or queue.recoveries != self._recoveries:
            self._recoveries = queue.recoveries
            self._look_in_database()

    def _run(self) -> None:
        while not self._stopped.wait(_INTERVAL):
            self.step()
