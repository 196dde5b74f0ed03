"""The main loop of a worker process.

The loop waits for a job, a poll, a result or a timer. It then records the results that are due, and claims every
delivery that can start now. Requests run on a second thread, and polling on a third, so neither delays a claim. No
transaction is open during a request.
"""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import NamedTuple

import httpx

from ..db.store import Store
from ..errors import Unavailable
from ..process import wake_without_preempting
from ..sending.results import Result
from ..sending.transport import PinnedTransport
from .claimer import Claimer, poll
from .heartbeat import Heartbeat
from .request_loop import RequestLoop
from .result_buffer import ResultBuffer

log = logging.getLogger(__name__)

_DATABASE_RETRY = 0.5
_REPORT_EVERY = 1
# The pause between two polls is this many times as long as the last poll took, but within these bounds in seconds.
_POLL_PAUSE_FACTOR, _SHORTEST_POLL_PAUSE, _LONGEST_POLL_PAUSE = 100, 0.5, 4


class Progress(NamedTuple):
    """For each of a sender's threads, the function that it calls to show that it is not stuck."""

    database: Callable[[], None]
    poll: Callable[[], None]
    network: Callable[[], None]


class Sender:
    """Makes all the attempts of one worker process, from the dispatch tokens of Huey jobs to the recorded results.

    `on_death` is called if any of its threads fails, so that a broken worker never sits idle unnoticed. `should_stop`
    is called before every claim and at least twice a second, and may read the database.
    """

    def __init__(
        self,
        store: Store,
        on_death: Callable[[], None],
        *,
        should_stop: Callable[[], bool] = lambda: False,
        transport: httpx.AsyncBaseTransport | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._store, self._on_death, self._should_stop = store, on_death, should_stop
        self._claimer = Claimer(store)
        self._results = ResultBuffer(self._claimer)
        self._requests = RequestLoop(store, transport or PinnedTransport(store.settings), self._add_result)
        self._heartbeat = Heartbeat(store, self._claimer, self._requests.forget, self._requests.give_back_unsent)
        self._progress = progress
        if progress:
            self._requests.call_every(_REPORT_EVERY, progress.network)
        self._inbox: deque[Callable[[], None]] = deque()  # Calls that other threads want the main loop to make.
        self._wake, self._stopping = threading.Event(), threading.Event()
        jobs = {"sender-database": self._run, "sender-poll": self._poll, "sender-network": self._requests.run}
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=name, daemon=True) for name, work in jobs.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(self, dispatch_tokens: Iterable[str]) -> None:
        self._inbox.append(partial(self._claimer.accept, dispatch_tokens))
        self._wake.set()

    def stop(self) -> None:
        """Claim nothing more, and finish and record the attempts in flight. Other workers find what is still due."""
        self._stopping.set()
        self._wake.set()
        for thread in self._threads:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            wake_without_preempting()
            work()
        except BaseException:
            log.critical("The sender failed, so this worker stops.", exc_info=True)
            self._on_death()

    def _add_result(self, result: Result) -> None:
        if self._results.add(result):
            self._wake.set()

    def _poll(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            if self._progress:
                self._progress.poll()
            began = time.monotonic()
            with contextlib.suppress(Unavailable):  # The main loop logs the outage.
                self._inbox.append(partial(self._claimer.accept_poll, found := poll(self._store)))
                if found.ready:
                    self._wake.set()
            pause = min(max((time.monotonic() - began) * _POLL_PAUSE_FACTOR, _SHORTEST_POLL_PAUSE), _LONGEST_POLL_PAUSE)

    def _run(self) -> None:
        outage, give_up_at, pause = False, inf, 0.0
        while not self._stopping.is_set() or (self._claimer.capacity.in_flight and time.monotonic() < give_up_at):
            self._wake.wait(pause)
            self._wake.clear()
            if self._progress:
                self._progress.database()
            if self._stopping.is_set():
                # Open requests get as long as any endpoint's timeout allows. Recording them then gets the usual time.
                settings = self._store.settings
                wait = settings.claim_lifetime(None) if self._results.is_complete else settings.longest_claim
                give_up_at = min(give_up_at, time.monotonic() + wait.total_seconds())
            try:
                pause = self._step()
                if outage:
                    log.info("The database is back.")
                outage = False
            except Unavailable as error:
                if not outage:
                    log.error("%s Trying again until it is back.", error)
                outage, pause = True, 0
                self._heartbeat.hurry()
                time.sleep(_DATABASE_RETRY)
        with contextlib.suppress(Unavailable):  # A worker that stays silent for long enough counts as gone anyway.
            self._heartbeat.sign_off()
        self._requests.stop()

    def _step(self) -> float:
        """Do the work that is due, and return the seconds until there is more."""
        claimer = self._claimer
        for _ in range(len(self._inbox)):
            self._inbox.popleft()()
        # Recording comes before claiming, so that a receiver's 429 or 410 stops the very next request.
        self._results.record_if_due()
        claiming = not (self._stopping.is_set() or self._should_stop())
        if claiming and claimer.has_work() and (claims := claimer.claim()):
            self._requests.submit(claims)
        self._heartbeat.beat_if_due()

        if claiming and claimer.has_work():
            return 0
        pause = min(self._results.due_at, self._heartbeat.due_at) - time.monotonic()
        if claiming and (timer := claimer.active.next_timer()):
            pause = min(pause, (timer - self._store.clock()).total_seconds())
        return pause
