"""The cheapest HTTP client that Python allows: prepared bytes on kept-alive asyncio connections."""

import asyncio
import itertools
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast
from urllib.parse import urlsplit

import httptools

from ..errors import InvalidRun


def request(method: str, url: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> bytes:
    parts = urlsplit(url)
    fields = {"host": parts.netloc, **(headers or {})}
    if body:
        fields |= {"content-type": "application/json", "content-length": str(len(body))}
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(cast(Any, self))
        self._status: asyncio.Future[int] | None = None
        self.body: list[bytes] = []  # the parts of the latest answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._status and not self._status.cancelled():
            self._status.set_exception(InvalidRun("The server closed a connection without answering."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self.body.append(part)

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._status:
            self._status.set_result(self._parser.get_status_code())
            self._status = None

    def send(self, prepared: bytes) -> asyncio.Future[int]:
        self._status, self.body = asyncio.get_running_loop().create_future(), []
        self.transport.write(prepared)
        return self._status


class Pool:
    """Connections to one server: as many as there are requests open at once. An answer must be a 2xx, or `refusal`."""

    def __init__(self, url: str, refusal: int | None = None) -> None:
        self._refusal = refusal
        self._port = urlsplit(url).port or 80
        self._idle: list[_Connection] = []

    async def send(self, prepared: bytes) -> bytes:
        """Return the body of the answer."""
        connection = await self._connection()
        try:
            status = await connection.send(prepared)
        except asyncio.CancelledError:
            connection.transport.close()
            raise
        self._idle.append(connection)
        if not 200 <= status < 300 and status != self._refusal:
            raise InvalidRun(f"{prepared.partition(b' HTTP/')[0].decode()} answered {status}.")
        return b"".join(connection.body)

    async def _connection(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port)
        return connection

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.close()


async def flood(url: str, requests: Iterable[bytes], connections: int) -> None:
    """Send each request as soon as one of the connections is free."""
    pool, remaining = Pool(url), iter(requests)

    async def keep_sending() -> None:
        for prepared in remaining:
            await pool.send(prepared)

    await asyncio.gather(*(keep_sending() for _ in range(connections)))
    pool.close()


async def pace(
    url: str, requests: Sequence[bytes], per_second: float, *, at_random: bool = False, refusal: int | None = None
) -> list[float]:
    """Send on a schedule that no slow answer holds up. Returns when each request went out.

    With `at_random` the schedule is that of independent producers (a Poisson process), and the same in every run.
    """
    chance = random.Random(0)
    gaps = [chance.expovariate(per_second) if at_random else 1 / per_second for _ in requests]
    pool, sent_at, answers = Pool(url, refusal), [], []
    start = time.monotonic()
    for offset, prepared in zip(itertools.accumulate(gaps), requests, strict=True):
        await asyncio.sleep(start + offset - time.monotonic())
        sent_at.append(time.monotonic())
        answers.append(asyncio.create_task(pool.send(prepared)))
    await asyncio.gather(*answers)
    pool.close()
    return sent_at
