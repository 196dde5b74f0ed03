"""One sender per worker process: a thread that claims and records, and an event loop that makes the requests.

No transaction is open during a request, and no database call blocks the loop.
"""

import asyncio
import logging
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from math import inf
from typing import TypeVar

import httpx
import uvloop

from ..errors import Unavailable
from ..storage.store import Store
from .attempt import AttemptRunner
from .claimer import Claimer
from .claims import Claim
from .heartbeat import Heartbeat
from .results import Result
from .transport import PinnedTransport

log = logging.getLogger(__name__)

T = TypeVar("T")
_DATABASE_RETRY = 0.5
_STARTS_PER_TURN = 16
# How long a result waits for others to share its commit: less when deliveries are waiting for its room.
_LINGER, _LINGER_UNDER_BACKLOG = 0.1, 0.005
# A claim costs much the same for one delivery as for ten. So jobs that follow another this closely share the next one.
_GATHERING = 0.05
_WHILE_LOCKED = 0.005
# Failures are recorded in parts, between other endpoints' claims. Those that are not urgent go in smaller parts,
# which grow with their number so that a distant database does not let their claims expire.
_REFUSALS_PER_COMMIT, _UNANSWERED_PER_COMMIT, _SMALLEST_SHARE = 100, 20, 1 / 16


class Sender:
    """Makes the attempts of one worker process, from a job's tokens to the recorded results.

    `on_death` is called if either of its threads fails, so that a sender never idles silently. `should_stop` is asked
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
        self._gathering_until = 0.0
        self._finished: deque[Result] = deque()
        self._unrecorded: list[Result] = []
        self._ended_in_line: Counter[str] = Counter()  # by endpoint, since the last commit
        self._record_by = inf
        self._record_not_before = 0.0
        self._look_in_database = False
        self._nudge = threading.Event()
        self._stopping = False
        self._done = asyncio.Event()
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=name, daemon=True)
            for name, work in (("sender-database", self._claim_and_record), ("sender-network", self._serve))
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(self, tokens: Iterable[str]) -> None:
        self._tokens.extend(tokens)
        if time.monotonic() >= self._gathering_until:  # otherwise the database thread wakes then by itself
            self._nudge.set()

    def look_in_database(self) -> None:
        """Send everything that is due, although no job has come for it. Returns at once."""
        self._look_in_database = True
        self._nudge.set()

    def stop(self) -> None:
        """Claim nothing more, finish and record the attempts in flight, and hand the rest to other workers."""
        self._stopping = True
        self._nudge.set()
        for thread in self._threads:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException:
            log.critical("The sender failed, so this worker stops.", exc_info=True)
            self._on_death()

    # The database thread.

    def _claim_and_record(self) -> None:
        outage = False
        give_up_at = inf
        while not self._stopping or (self._claimer.capacity.in_flight and time.monotonic() < give_up_at):
            if self._stopping:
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
            if pause > 0 and not (self._stopping and not self._claimer.capacity.in_flight):
                self._nudge.wait(pause)
        self._sign_off()
        self._loop.call_soon_threadsafe(self._done.set)

    def _step(self) -> float:
        """Returns the seconds until there is more to do."""
        claimer = self._claimer
        if self._tokens and (now := time.monotonic()) >= self._gathering_until:
            self._gathering_until = now + _GATHERING
            claimer.accept(_drain(self._tokens))
        # Before claiming, so that a receiver's 429 or 410 holds back the very next request.
        self._record_when_due()
        claiming = not (self._stopping or self._should_stop())
        if claiming and self._look_in_database:
            self._look_in_database = False
            claimer.look_in_database()
        if claiming and claimer.has_work() and (claims := claimer.claim()):
            self._loop.call_soon_threadsafe(self._guarded, partial(self._launch, claims))
        if time.monotonic() >= self._heartbeat.due_at:
            self._heartbeat.step()

        if self._finished or (claiming and claimer.has_work()):
            return 0
        now = time.monotonic()
        gathered_at = self._gathering_until if now < self._gathering_until or self._tokens else inf
        pause = min(gathered_at, self._record_by, self._heartbeat.due_at) - now
        if claiming and (alarm := claimer.next_alarm()):
            pause = min(pause, (alarm - self._store.clock()).total_seconds())
        return pause

    def _record_when_due(self) -> None:
        now, claimer = time.monotonic(), self._claimer
        for result in _drain(self._finished):
            self._unrecorded.append(result)
            self._record_by = min(self._record_by, now + self._linger(result))
        if not self._unrecorded:
            return
        if len(self._unrecorded) == claimer.capacity.in_flight and claimer.lanes.backlogged(1):
            self._record_by = now  # nothing else will come
        elif claimer.lanes.waits_for({result.claim.target.id for result in self._unrecorded}):
            self._record_by = min(self._record_by, now + _LINGER_UNDER_BACKLOG)
        self._record_by = max(self._record_by, self._record_not_before)
        if now >= self._record_by:
            group, later = _next_group(self._unrecorded)
            locked = claimer.record(group)
            self._ended_in_line.clear()
            # The locked ones last, or they could fill every group. They keep their order within an endpoint.
            endpoint_ids = {result.claim.target.id for result in locked}
            self._unrecorded = sorted(locked + later, key=lambda result: result.claim.target.id in endpoint_ids)
            self._record_by = inf if not self._unrecorded else now
            self._record_not_before = time.monotonic() + _WHILE_LOCKED if locked else 0

    def _linger(self, result: Result) -> float:
        if _is_urgent(result):
            return 0
        if not result.claim.ordered:
            return _LINGER
        # The next of its line waits for this commit, so it is put off only for results of the same endpoint.
        endpoint_id = result.claim.target.id
        self._ended_in_line[endpoint_id] += 1
        more_to_come = self._claimer.capacity.in_flight_to(endpoint_id) > self._ended_in_line[endpoint_id]
        return _LINGER_UNDER_BACKLOG if more_to_come else 0

    def _forget_tenants(self, tenants: Collection[str] | None) -> None:
        asyncio.run_coroutine_threadsafe(self._attempt_runner.forget(tenants), self._loop).result()

    def _sign_off(self) -> None:
        try:
            self._claimer.accept(_drain(self._tokens))
            self._claimer.hand_over()
            self._heartbeat.sign_off()
        except Unavailable as error:
            log.error("%s The sweep will pick up what this worker leaves.", error)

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
        if _is_urgent(result) or claim.ordered or not self._unrecorded or self._hastens_commit(claim):
            self._nudge.set()

    def _hastens_commit(self, claim: Claim) -> bool:
        """While results linger, the database thread need hear only of one whose room a delivery waits for."""
        soon = self._record_by <= time.monotonic() + _LINGER_UNDER_BACKLOG
        return len(self._attempts) == 1 or (not soon and self._claimer.lanes.waits_for({claim.target.id}))

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._attempts.discard(task)
        if not task.cancelled():
            self._guarded(task.result)


def _is_urgent(result: Result) -> bool:
    """A refusal may be a 429 or a 410, which must hold back the endpoint's very next request."""
    return not result.outcome.accepted and result.outcome.status_code is not None


def _next_group(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """Those to record now, and the rest. An endpoint's results are never reordered."""
    group, later, put_off = [], [], set()
    room = {True: _REFUSALS_PER_COMMIT, False: max(_UNANSWERED_PER_COMMIT, int(len(results) * _SMALLEST_SHARE))}
    for result in results:
        if failed := not result.outcome.accepted:
            room[_is_urgent(result)] -= 1
        if (failed and room[_is_urgent(result)] < 0) or result.claim.target.id in put_off:
            put_off.add(result.claim.target.id)
            later.append(result)
        else:
            group.append(result)
    return group, later


def _drain(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]
