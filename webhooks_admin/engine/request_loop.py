"""The event loop on which a worker makes its requests. No database call ever runs on it."""

import asyncio
import contextlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection

import httpx
import uvloop

from ..db.store import Store
from ..sending.attempt import AttemptRunner
from ..sending.claim import Claim
from ..sending.results import Result

# The loop reads replies between each group of starts, so that a fast receiver's connections are reused. Starting all
# requests at once would open a connection, with its TLS handshake, for every one of them.
_STARTS_AT_ONCE = 16


class RequestLoop:
    """Makes an attempt for each claim, and passes each result to `on_result`.

    One thread calls `run`. The other methods are for other threads.
    """

    def __init__(self, store: Store, transport: httpx.AsyncBaseTransport, on_result: Callable[[Result], None]) -> None:
        self._runner, self._on_result = AttemptRunner(store, transport), on_result
        self._unstarted: OrderedDict[str, deque[Claim]] = OrderedDict()  # By tenant, in round-robin order.
        self._has_unstarted = asyncio.Event()
        self._loop = uvloop.new_event_loop()
        self._main = self._loop.create_task(self._start_attempts(transport))

    def run(self) -> None:
        with contextlib.suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_until_complete(self._main)

    def submit(self, claims: list[Claim]) -> None:
        self._loop.call_soon_threadsafe(self._add, claims)

    def forget(self, tenants: Collection[str] | None) -> None:
        """Drop the cached secrets and the connections of these tenants, or of all tenants if given None."""
        asyncio.run_coroutine_threadsafe(self._runner.forget(tenants), self._loop).result()

    def give_back_unsent(self) -> None:
        """Give back every claim whose request has not begun, so that a new claim checks the delivery again."""
        self._loop.call_soon_threadsafe(self._give_back_unsent)

    def call_every(self, seconds: float, call: Callable[[], None]) -> None:
        """Make the call on the event loop again and again, for as long as the loop runs."""

        def repeat() -> None:
            call()
            self._loop.call_later(seconds, repeat)

        self._loop.call_soon_threadsafe(repeat)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._main.cancel)

    def _add(self, claims: list[Claim]) -> None:
        for claim in claims:
            self._unstarted.setdefault(claim.target.tenant, deque()).append(claim)
        self._has_unstarted.set()

    def _give_back_unsent(self) -> None:
        self._runner.give_back_unsent()
        while self._unstarted:
            for claim in self._unstarted.popitem()[1]:
                self._on_result(Result.not_started(claim))

    async def _start_attempts(self, transport: httpx.AsyncBaseTransport) -> None:
        async with transport, asyncio.TaskGroup() as attempts:
            while await self._has_unstarted.wait():
                for _ in range(_STARTS_AT_ONCE):
                    if not self._unstarted:
                        self._has_unstarted.clear()
                        break
                    tenant, claims = self._unstarted.popitem(last=False)
                    attempts.create_task(self._attempt(claims.popleft()))
                    if claims:
                        self._unstarted[tenant] = claims
                await asyncio.sleep(0)

    async def _attempt(self, claim: Claim) -> None:
        self._on_result(await self._runner.attempt(claim))
