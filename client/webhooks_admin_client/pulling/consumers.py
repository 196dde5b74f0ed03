"""The sync consumer and the async consumer of a pull endpoint."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Self

from ..clients import AsyncClient, Client
from ..errors import WebhooksError
from .batch import Batch
from .deliveries import LEASE, LONG_WAIT, PulledDelivery, Reported, pull_call, report_call
from .outages import Outages

TIMEOUT = 60  # Each call shortens this to the time that it needs.
DRAIN_WAIT = 1  # This lets `drain` outlast a moment in which a delivery is due but cannot be claimed.


class _BaseConsumer:
    def __init__(self, url: str, token: str, lease: int) -> None:
        # The token is checked here because httpx's own error message would reveal it.
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise ValueError("The pull token is empty, or contains a space or a character that is not printable ASCII.")
        self._url = re.sub(r"(/api/v1|/pull|/pull/messages)?/*$", "", url.strip())
        self._batch = Batch(lease)
        self._outages = Outages()


class Consumer(_BaseConsumer):
    """Pulls the deliveries of one pull endpoint, and reports their results. Each thread needs its own consumer.

    Use it in a `with` block, whose end reports the last results. `lease` is the number of seconds within which a pulled
    delivery must be reported. Other keyword arguments are those of `Client`.
    """

    def __init__(self, url: str, token: str, *, lease: int = LEASE, **options: Any) -> None:
        super().__init__(url, token, lease)
        self._client = Client(self._url, token, **{"timeout": TIMEOUT, **options})

    def listen(self) -> Iterator[PulledDelivery]:
        """Yield deliveries as they become due, without end. An outage of the service is waited out."""
        while True:
            try:
                yield from self._iterate(LONG_WAIT)
            except WebhooksError as error:
                time.sleep(self._outages.delay_after(error))

    def drain(self) -> Iterator[PulledDelivery]:
        """Yield deliveries until none is due."""
        return self._iterate(DRAIN_WAIT)

    def pull(self, limit: int = 10, wait: int = 0) -> list[PulledDelivery]:
        """Return up to `limit` due deliveries. If none is due, wait for up to `wait` seconds."""
        deliveries = self._client._perform(pull_call(self._url, limit, wait, self._batch.lease))
        self._outages.note_answer()
        return deliveries

    def report(self, deliveries: Iterable[PulledDelivery]) -> Reported:
        """Report the results of up to 100 deliveries from `pull`. One whose result was not set has succeeded."""
        return self._client._perform(report_call(self._url, deliveries))

    def close(self) -> None:
        with self._client:
            if results := self._batch.last_results():
                self.report(results)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _iterate(self, wait: int) -> Iterator[PulledDelivery]:
        batch = self._batch
        while True:
            if results := batch.due_results():
                batch.note_reported(self.report(results))
            if delivery := batch.take():
                yield delivery
            elif not batch.fill(self.pull(batch.limit, wait)):
                return


class AsyncConsumer(_BaseConsumer):
    """The asyncio version of `Consumer`. Use it in an `async with` block, and iterate with `async for`."""

    def __init__(self, url: str, token: str, *, lease: int = LEASE, **options: Any) -> None:
        super().__init__(url, token, lease)
        self._client = AsyncClient(self._url, token, **{"timeout": TIMEOUT, **options})

    async def listen(self) -> AsyncIterator[PulledDelivery]:
        while True:
            try:
                async for delivery in self._iterate(LONG_WAIT):
                    yield delivery
            except WebhooksError as error:
                await asyncio.sleep(self._outages.delay_after(error))

    def drain(self) -> AsyncIterator[PulledDelivery]:
        return self._iterate(DRAIN_WAIT)

    async def pull(self, limit: int = 10, wait: int = 0) -> list[PulledDelivery]:
        deliveries = await self._client._perform(pull_call(self._url, limit, wait, self._batch.lease))
        self._outages.note_answer()
        return deliveries

    async def report(self, deliveries: Iterable[PulledDelivery]) -> Reported:
        return await self._client._perform(report_call(self._url, deliveries))

    async def aclose(self) -> None:
        async with self._client:
            if results := self._batch.last_results():
                await self.report(results)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _iterate(self, wait: int) -> AsyncIterator[PulledDelivery]:
        batch = self._batch
        while True:
            if results := batch.due_results():
                batch.note_reported(await self.report(results))
            if delivery := batch.take():
                yield delivery
            elif not batch.fill(await self.pull(batch.limit, wait)):
                return
