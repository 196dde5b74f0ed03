"""One sender per worker process: a thread that claims and records, and an event loop that makes the requests.

The thread's loop waits for a job, a poll, a result or an alarm; records the results that are due; and claims all that
can start now. A third thread polls the database, so that a long poll holds up no claim.

No transaction is open during a request, and no database call blocks the loop.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from math import inf
from typing import TypeVar

import httpx
import uvloop

from ..db.store import Store
from ..errors import Unavailable
from ..sending.attempt import AttemptRunner
from ..sending.claim import Claim
from ..sending.results import Result
from ..sending.transport import PinnedTransport
from .claimer import Claimer, Poll, poll
from .heartbeat import Heartbeat

log = logging.getLogger(__name__)

T = TypeVar("T")
_DATABASE_RETRY = 0.5
_STARTS_PER_TURN = 16
# A result waits this long for others to share its commit, and the shorter time if a delivery is waiting for it.
_TICK, _SHORT_TICK = 0.1, 0.005
# Between two polls it rests this many times as long as the last one took, within these seconds.
_REST_BETWEEN_POLLS, _SHORTEST_REST, _LONGEST_REST = 100, 0.5, 4
_WHILE_LOCKED = 0.005
# Failures are recorded in parts, between other endpoints' claims. Those without a reply go in smaller parts,
# which grow with their number so that a distant database does not let their claims expire.
_REFUSALS_PER_COMMIT, _UNANSWERED_PER_COMMIT, _SMALLEST_SHARE = 100, 20, 1 / 16


class Sender:
    """Makes the attempts of one worker process, from a job's tokens to the recorded results.

    `on_death` is called if any of its threads fails, so that a sender never idles silently. `should_stop` is asked
    before every claim, and at least twice a second; it may read the database.
    """

    def __init__(
        self,
        store: Store,
        on_death: Callable[[], None],
        *,
        should_stop: Callable[[], bool] = lambda: False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._store = store
        self._on_death = on_death
        self._should_stop = should_stop
        self._claimer = Claimer(store)
        self._heartbeat = Heartbeat(store, self._claimer, self._forget_tenants)
        self._transport = transport or PinnedTransport(store.settings)
        self._attempt_runner = AttemptRunner(store, self._transport)
        self._loop = uvloop.new_event_loop()
        self._attempts: set[asyncio.Task[None]] = set()
        self._unstarted: OrderedDict[str, deque[Claim]] = OrderedDict()  # by tenant, in turn
        self._tokens: deque[str] = deque()
        self._polls: deque[Poll] = deque(maxlen=1)
        self._finished: deque[Result] = deque()
        self._unrecorded: list[Result] = []
        self._record_by = inf
        self._record_not_before = 0.0
        self._nudge = threading.Event()
        self._stopping = threading.Event()
        self._done = asyncio.Event()
        jobs = {"sender-database": self._claim_and_record, "sender-poll": self._poll, "sender-network": self._serve}
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=name, daemon=True) for name, work in jobs.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(self, tokens: Iterable[str]) -> None:
        self._tokens.extend(tokens)
        self._nudge.set()

    def stop(self) -> None:
        """Claim nothing more, and finish and record the attempts in flight. Other workers' polls find the rest."""
        self._stopping.set()
        self._nudge.set()
        for thread in self._threads:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException:
            log.critical("The sender failed, so this worker stops.", exc_info=True)
            self._on_death()

    def _poll(self) -> None:
        rest = 0.0
        while not self._stopping.wait(rest):
            began = time.monotonic()
            with contextlib.suppress(Unavailable):  # the database thread reports it
                self._polls.append(found := poll(self._store))
                if found.ready:
                    self._nudge.set()
            rest = min(max((time.monotonic() - began) * _REST_BETWEEN_POLLS, _SHORTEST_REST), _LONGEST_REST)

    # The database thread.

    def _claim_and_record(self) -> None:
        outage = False
        give_up_at = inf
        stopping, capacity = self._stopping.is_set, self._claimer.capacity
        while not stopping() or (capacity.in_flight and time.monotonic() < give_up_at):
            if stopping():
                # Requests get as long as any endpoint's may take; after the last, the database gets the usual time.
                settings, sending = self._store.settings, self._attempts or self._unstarted
                wait = settings.longest_claim if sending else settings.claim_lifetime(None)
                give_up_at = min(give_up_at, time.monotonic() + wait.total_seconds())
            self._nudge.clear()
            try:
                pause = self._step()
            except Unavailable as error:
                if not outage:
                    log.error("%s Trying again until it is back.", error)
                outage = True
                self._heartbeat.hurry()
                time.sleep(_DATABASE_RETRY)
                continue
            if outage:
                log.info("The database is back.")
                outage = False
            if pause > 0 and not (stopping() and not capacity.in_flight):
                self._nudge.wait(pause)
        with contextlib.suppress(Unavailable):  # it will count as gone once it has been silent for long enough
            self._heartbeat.sign_off()
        self._loop.call_soon_threadsafe(self._done.set)

    def _step(self) -> float:
        """Returns the seconds until there is more to do."""
        claimer = self._claimer
        for found in _drain(self._polls):
            claimer.accept_poll(found)
        claimer.accept(_drain(self._tokens))
        # Before claiming, so that a receiver's 429 or 410 holds back the very next request.
        self._record_when_due()
        claiming = not (self._stopping.is_set() or self._should_stop())
        if claiming and claimer.has_work() and (claims := claimer.claim()):
            self._loop.call_soon_threadsafe(self._guarded, partial(self._launch, claims))
        if time.monotonic() >= self._heartbeat.due_at:
            self._heartbeat.step()

        if self._finished or (claiming and claimer.has_work()):
            return 0
        pause = min(self._record_by, self._heartbeat.due_at) - time.monotonic()
        if claiming and (alarm := claimer.next_alarm()):
            pause = min(pause, (alarm - self._store.clock()).total_seconds())
        return pause

    def _record_when_due(self) -> None:
        now = time.monotonic()
        for result in _drain(self._finished):
            self._unrecorded.append(result)
            self._record_by = min(self._record_by, now + (0 if _is_refusal(result) else _TICK))
        if self._unrecorded and any(map(self._is_waited_for, self._unrecorded)):
            no_more_to_come = len(self._unrecorded) == self._claimer.capacity.in_flight
            self._record_by = min(self._record_by, now + (0 if no_more_to_come else _SHORT_TICK))
        self._record_by = max(self._record_by, self._record_not_before)
        if self._unrecorded and now >= self._record_by:
            group, later = _next_group(self._unrecorded)
            locked = self._claimer.record(group)
            # The locked ones last, or they could fill every group. They keep their order within an endpoint.
            endpoint_ids = {result.claim.target.id for result in locked}
            self._unrecorded = sorted(locked + later, key=lambda result: result.claim.target.id in endpoint_ids)
            self._record_by = inf if not self._unrecorded else now
            self._record_not_before = time.monotonic() + _WHILE_LOCKED if locked else 0

    def _is_waited_for(self, result: Result) -> bool:
        """Whether another delivery needs its room, or may be next in its line."""
        return result.claim.ordered or self._claimer.lanes.waits_for(result.claim.target.id)

    def _forget_tenants(self, tenants: Collection[str] | None) -> None:
        asyncio.run_coroutine_threadsafe(self._attempt_runner.forget(tenants), self._loop).result()

    # The network thread.

    def _serve(self) -> None:
        async def serve() -> None:
            async with self._transport:
                await self._done.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    def _launch(self, claims: list[Claim]) -> None:
        if not self._unstarted:
            self._loop.call_soon(self._guarded, self._start_some)
        for claim in claims:
            self._unstarted.setdefault(claim.target.tenant, deque()).append(claim)

    def _start_some(self) -> None:
        # A few on each turn of the loop. Replies are read in between, so a quick receiver's connections are used
        # again, where starting all at once would open one, with its TLS handshake, for every request.
        for _ in range(_STARTS_PER_TURN):
            tenant, claims = self._unstarted.popitem(last=False)
            task = self._loop.create_task(self._attempt(claims.popleft()))
            self._attempts.add(task)
            task.add_done_callback(self._forget)
            if claims:
                self._unstarted[tenant] = claims
            if not self._unstarted:
                return
        self._loop.call_soon(self._guarded, self._start_some)

    async def _attempt(self, claim: Claim) -> None:
        result = await self._attempt_runner.attempt(claim)
        self._finished.append(result)
        # The database thread need not hear of a result that only joins others in waiting for the same commit.
        is_soon = self._record_by <= time.monotonic() + _SHORT_TICK and len(self._attempts) > 1
        if _is_refusal(result) or not self._unrecorded or (not is_soon and self._is_waited_for(result)):
            self._nudge.set()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._attempts.discard(task)
        if not task.cancelled():
            self._guarded(task.result)


def _is_refusal(result: Result) -> bool:
    """It may be a 429 or a 410, which must hold back the endpoint's very next request."""
    return not result.outcome.accepted and result.outcome.status_code is not None


def _next_group(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """Those to record now, and the rest. An endpoint's results are never reordered."""
    group, later, put_off = [], [], set()
    room = {True: _REFUSALS_PER_COMMIT, False: max(_UNANSWERED_PER_COMMIT, int(len(results) * _SMALLEST_SHARE))}
    for result in results:
        if failed := not result.outcome.accepted:
            room[_is_refusal(result)] -= 1
        if (failed and room[_is_refusal(result)] < 0) or result.claim.target.id in put_off:
            put_off.add(result.claim.target.id)
            later.append(result)
        else:
            group.append(result)
    return group, later


def _drain(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]
