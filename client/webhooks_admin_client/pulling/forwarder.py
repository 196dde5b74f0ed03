"""Pulls deliveries, sends each one to a receiver, and reports the receiver's responses.

The forwarder pulls only as many deliveries as it can start at once, so none waits in a queue while its lease runs. It
does nothing about order, because the service hands out the next delivery of an ordering key only after the result of
the one before.
"""

import asyncio
import time

from ..errors import WebhooksError
from .consumers import AsyncConsumer
from .deliveries import LONG_WAIT, PulledDelivery, log, warn_of_stale
from .outages import Outages
from .receiver import CONNECT_INTERVAL, NoResponse, Receiver

STOP_GRACE = 1  # The seconds for which a waiting pull may still be answered after the forwarder is told to stop.


class Forwarder:
    """`lease` is the consumer's lease, of which a delivery may spend `connect_time` waiting for a connection."""

    def __init__(
        self, consumer: AsyncConsumer, receiver: Receiver, *, concurrency: int, lease: int, connect_time: float
    ) -> None:
        self.abandoned = 0  # How many results could not be reported before the forwarder stopped.
        self._consumer, self._receiver = consumer, receiver
        self._concurrency, self._lease, self._connect_time = concurrency, lease, connect_time
        self._held: set[PulledDelivery] = set()  # These were pulled, and are not reported yet.
        self._finished: list[PulledDelivery] = []  # These are the held deliveries that have a result.
        self._released = asyncio.Event()
        self._reporting = asyncio.Lock()
        self._stopping = asyncio.Event()
        self._pull_will_return = False  # Whether a pull is open that the service answers without waiting.
        self._outages = Outages()
        self._error: WebhooksError | None = None

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self) -> None:
        """Make `run` return once the deliveries that were already pulled have been sent and reported."""
        self._stopping.set()

    async def run(self) -> None:
        """Forward until `stop` is called. Raise the error if the service refuses a call for good."""
        async with asyncio.TaskGroup() as tasks:
            pulling = tasks.create_task(self._keep_pulling(tasks))
            await self._stopping.wait()
            # Cancelling a pull whose answer is on its way would cost each of its deliveries an attempt.
            await asyncio.wait([pulling], timeout=None if self._pull_will_return else STOP_GRACE)
            pulling.cancel()
        if self._error:
            raise self._error

    async def _keep_pulling(self, tasks: asyncio.TaskGroup) -> None:
        await self._check_token()
        has_backlog = True
        while not self.is_stopping:
            limit = await self._wait_for_room()
            if self.is_stopping:
                return
            self._pull_will_return = has_backlog
            try:
                deliveries = await self._consumer.pull(limit, 0 if has_backlog else LONG_WAIT)
            except WebhooksError as error:
                self._pull_will_return = False
                if not self.is_stopping:
                    await self._wait_after(error)
                continue
            self._pull_will_return = False
            self._outages.note_answer()
            has_backlog = len(deliveries) == limit
            self._held.update(deliveries)
            for delivery in deliveries:
                tasks.create_task(self._forward(delivery, time.monotonic()))

    async def _check_token(self) -> None:
        """Send an empty report. Unlike a pull, that can be done while the receiver is still down."""
        while not self.is_stopping:
            try:
                await self._consumer.report([])
            except WebhooksError as error:
                await self._wait_after(error)
            else:
                self._outages.note_answer()
                log.info("Forwarding to %s.", self._receiver.address)
                return

    async def _wait_for_room(self) -> int:
        """Wait until deliveries could be sent at once, and return how many."""

        def room() -> int:
            return (1 if self._receiver.is_down else self._concurrency) - len(self._held)

        while True:
            self._released.clear()
            if room() <= 0:
                await self._released.wait()
                continue
            await self._receiver.wait_until_ready()
            if room() > 0:
                return room()

    async def _forward(self, delivery: PulledDelivery, pulled_at: float) -> None:
        cause = ""
        try:
            await self._send(delivery, pulled_at + self._connect_time)
        except NoResponse as error:
            delivery.set_result(error.status_code, str(error))
            cause = f": {error}"
        took = f"{1000 * (time.monotonic() - pulled_at):.0f} ms"
        log.info("%s %s %s %s%s", delivery.status_code, delivery.event_type, delivery.message_id, took, cause)
        self._receiver.note_result(delivery)
        self._finished.append(delivery)
        async with self._reporting:
            while delivery in self._held:
                if self._error or (self.is_stopping and time.monotonic() > pulled_at + self._lease):
                    self.abandoned += 1
                    self._release([delivery])
                else:
                    await self._report_finished()

    async def _send(self, delivery: PulledDelivery, connect_by: float) -> None:
        """Keep trying to connect for a while, so that a receiver that is only restarting costs no attempt."""
        while True:
            try:
                return await self._receiver.send(delivery)
            except NoResponse as error:
                if error.sent or self.is_stopping or time.monotonic() + CONNECT_INTERVAL > connect_by:
                    raise
            await asyncio.sleep(CONNECT_INTERVAL)

    async def _report_finished(self) -> None:
        """Try once to report all results, including those that came in during the previous report."""
        deliveries = list(self._finished)
        try:
            warn_of_stale(await self._consumer.report(deliveries))
        except WebhooksError as error:
            await self._wait_after(error)
        else:
            self._outages.note_answer()
            self._release(deliveries)

    def _release(self, deliveries: list[PulledDelivery]) -> None:
        self._held.difference_update(deliveries)
        self._finished = [delivery for delivery in self._finished if delivery in self._held]
        self._released.set()

    async def _wait_after(self, error: WebhooksError) -> None:
        """Wait until the service should be tried again, or stop the forwarder if it should not."""
        try:
            await asyncio.sleep(self._outages.delay_after(error))
        except WebhooksError:
            self._error = error
            self.stop()
