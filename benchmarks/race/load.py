"""Publishes messages to a product, and notes when each was sent and when it arrived."""

import asyncio
import contextlib
import functools
import math
import random
import time
from array import array
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from ..errors import InvalidRun
from ..traffic import client
from ..traffic.receiver import Behaviour, Receiver
from ..traffic.workload import payload
from .product import Product

_MOST_CONNECTIONS = 256
_PUBLISH_TRIES = 20
_STALL_SECONDS = 60
# A request that this process sends later than this counts as sent, so that falling behind hides no waiting.
_TIMER_SLACK = 0.002
_DISTINCT_PAYLOADS = 4999


@dataclass(frozen=True)
class Audience:
    """Tenants that are given the messages one after another. A message goes to every endpoint of its tenant."""

    name: str
    tenants: int
    endpoints_each: int = 1
    behaviour: Behaviour = "instant"
    origin: str = "http://127.0.0.1"

    def tenant(self, number: int) -> str:
        """Return the tenant that gets the message with this number."""
        return f"{self.name}-{number % self.tenants}"

    def endpoints(self, receiver: Receiver) -> Iterable[tuple[str, str]]:
        """Yield the tenant and the URL of each endpoint."""
        for index in range(self.tenants * self.endpoints_each):
            yield self.tenant(index // self.endpoints_each), receiver.url(index, self.behaviour, self.origin)


class Traffic:
    """One stretch of messages to one audience, which are numbered from `first` and sent `batch` to a request."""

    def __init__(self, product: Product, audience: Audience, first: int, batch: int = 1) -> None:
        self._product, self._audience, self._first, self._batch = product, audience, first, batch
        self._pool = client.Pool(product.url)
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._sent_at = array("d")  # for each message
        self._arrived_at = array("d")  # for each delivery, and infinite until the delivery arrives
        self._judged = self._late = 0
        self.arrived = 0
        self.repeated_arrivals = 0
        self.repeated_publishes = 0

    @property
    def messages(self) -> int:
        return len(self._sent_at)

    @property
    def began(self) -> float:
        return self._sent_at[0]

    @property
    def rate(self) -> float:
        """Deliveries a second, from the first publish to the last arrival."""
        return self.arrived / (max(self._arrived_at) - self.began)

    def waits_ms(self) -> list[float]:
        """Return the time from publish to arrival of each delivery."""
        each = self._audience.endpoints_each
        return [1000 * (at - self._sent_at[index // each]) for index, at in enumerate(self._arrived_at)]

    async def flood(self, *, seconds: float = math.inf, messages: float = math.inf) -> None:
        """Publish as fast as the product answers, until either limit is reached."""
        end = time.monotonic() + seconds

        async def keep_publishing() -> None:
            while (now := time.monotonic()) < end and self.messages < messages:
                await self._send(self._next_request(now))

        async with self._tasks() as tasks:
            for _ in range(_MOST_CONNECTIONS if self._batch == 1 else 4):
                tasks.create_task(keep_publishing())

    async def offer(self, per_second: float, seconds: float, p99_limit: float = math.inf) -> None:
        """Publish at random times that do not depend on the answers.

        Publishing stops early once so many deliveries are late that the p99 must be above `p99_limit` seconds.
        """
        chance = random.Random(0)
        offsets = sorted(chance.uniform(0, seconds) for _ in range(math.ceil(per_second * seconds / self._batch)))
        allowed = len(offsets) * self._batch * self._audience.endpoints_each / 100

        async def watch() -> None:
            while True:
                await asyncio.sleep(0.5)
                now = time.monotonic()
                self._note_arrivals()
                self._count_late(now, p99_limit)

        async with self._tasks() as tasks:
            start = time.monotonic()
            watcher = tasks.create_task(watch())
            for offset in offsets:
                if self._late > allowed:
                    break
                await asyncio.sleep(start + offset - time.monotonic())
                tasks.create_task(self._send(self._next_request(min(time.monotonic(), start + offset + _TIMER_SLACK))))
            watcher.cancel()

    async def publish_every(self, seconds: float) -> None:
        """Publish until the task is cancelled."""
        async with self._tasks():
            while True:
                await self._send(self._next_request(time.monotonic()))
                await asyncio.sleep(seconds)

    async def drain(self) -> None:
        """Wait until every delivery has arrived, and check that each request was signed."""
        progress_at = time.monotonic()
        while self.arrived < len(self._arrived_at):
            await asyncio.sleep(0.1)
            if self._note_arrivals():
                progress_at = time.monotonic()
            elif time.monotonic() - progress_at > _STALL_SECONDS:
                raise InvalidRun(f"{self.arrived} of {len(self._arrived_at)} deliveries arrived, then no more.")
        if unsigned := self._product.lab.receiver.unsigned():
            raise InvalidRun(f"{unsigned} requests had no signature.")

    @contextlib.asynccontextmanager
    async def _tasks(self) -> AsyncIterator[asyncio.TaskGroup]:
        with contextlib.closing(self._pool):
            async with asyncio.TaskGroup() as tasks:
                yield tasks

    def _next_request(self, sent_at: float) -> bytes:
        first = self._first + self.messages
        self._sent_at.extend([sent_at] * self._batch)
        self._arrived_at.extend([math.inf] * (self._batch * self._audience.endpoints_each))
        numbers = range(first, first + self._batch)
        return self._product.publish_request([(self._audience.tenant(n), _cheap_payload(n)) for n in numbers])

    async def _send(self, request: bytes) -> None:
        """Send the request again if it is refused or its connection is closed, as a producer would."""
        async with self._connections:
            for _ in range(_PUBLISH_TRIES - 1):
                with contextlib.suppress(InvalidRun):
                    return await self._pool.send(request)
                self.repeated_publishes += 1
                await asyncio.sleep(0.05)
            return await self._pool.send(request)

    def _note_arrivals(self) -> int:
        """Take what has reached the receiver, and return how many of those deliveries are new."""
        before, each = self.arrived, self._audience.endpoints_each
        for number, endpoint, at in self._product.lab.receiver.take():
            if 0 <= number < self._first:
                self.repeated_arrivals += 1
                continue
            if number < 0 or endpoint // each != number % self._audience.tenants:
                raise InvalidRun(f"Endpoint {endpoint} got a cut payload, or another tenant's message.")
            index = (number - self._first) * each + endpoint % each
            if self._arrived_at[index] == math.inf:
                self._arrived_at[index] = at
                self.arrived += 1
            else:
                self.repeated_arrivals += 1
        return self.arrived - before

    def _count_late(self, now: float, limit: float) -> None:
        """Judge the deliveries that were published more than `limit` seconds ago and are not judged yet."""
        each = self._audience.endpoints_each
        while self._judged < len(self._arrived_at) and (due := self._sent_at[self._judged // each] + limit) < now:
            self._late += self._arrived_at[self._judged] > due
            self._judged += 1


def _cheap_payload(number: int) -> bytes:
    """Put the number into a payload that was made before, which takes a tenth of the time of making one."""
    return _template(number % _DISTINCT_PAYLOADS) % number


@functools.cache
def _template(number: int) -> bytes:
    return payload(number).replace(b"number-%09d" % number, b"number-%09d")
