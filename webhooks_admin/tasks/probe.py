"""Tells a console page whether the Huey queue accepts jobs, without making the page wait for a silent queue."""

import threading

from ..reports.verdict import QueueState
from .job_queue import Queue

_PATIENCE = 0.5  # The seconds that a page waits for the check.


class QueueProbe:
    """Checks the queue on a background thread. Only one check runs at a time, however many pages ask."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._failed = False

    def state(self) -> QueueState:
        if self._queue.is_down:
            return QueueState.UNUSABLE
        with self._lock:
            if not (self._asking and self._asking.is_alive()):
                self._asking = threading.Thread(target=self._ask, name="queue-probe", daemon=True)
                self._asking.start()
            asking = self._asking
        asking.join(_PATIENCE)
        return QueueState.SLOW if asking.is_alive() else QueueState.UNUSABLE if self._failed else QueueState.USABLE

    def _ask(self) -> None:
        try:
            self._queue.huey.check_writable()
            self._failed = False
        except Exception as error:
            self._failed = True
            self._queue.report(error)  # The queue then retries on new connections until it works again.
