"""Tells a page whether the queue takes jobs, without making it wait for a queue that is silent."""

import threading

from ..reports.verdict import QueueState
from .job_queue import Queue

_PATIENCE = 0.5  # seconds


class QueueProbe:
    """Asks on a thread of its own, one question at a time, however many pages want to know."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._turn = threading.Lock()
        self._asking: threading.Thread | None = None
        self._failed = False

    def state(self) -> QueueState:
        if self._queue.is_down:
            return QueueState.UNUSABLE
        with self._turn:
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
            self._queue.report(error)  # which keeps trying on fresh connections, and notices when it is back
