"""Passes a reply's body from the connection to the code that reads the `httpx.Response`."""

import asyncio
from collections.abc import Callable
from typing import Self

import httpx

from . import failures

_MAX_UNREAD = 64 << 10


class ReplyBody(httpx.AsyncByteStream):
    """Streams a reply's body without decompressing it. Reading from the socket pauses while 64 KiB are unread."""

    def __init__(self, source: asyncio.ReadTransport, release: Callable[[], None], timeout: float | None) -> None:
        self.size = 0  # bytes received so far
        self.ended = False
        self.failure: Exception | None = None
        self._source = source
        self._release: Callable[[], None] | None = release
        self._timeout = timeout
        self._unread = bytearray()
        self._paused = False
        self._waiter: asyncio.Future[None] | None = None

    # The connection calls these methods.

    def add(self, data: bytes) -> None:
        if not self.ended:
            self.size += len(data)
            self._unread += data
            if len(self._unread) > _MAX_UNREAD and not self._paused:
                self._paused = True
                self._source.pause_reading()
            self._wake()

    def end(self, failure: Exception | None = None) -> None:
        if not self.ended:
            self.ended, self.failure = True, failure
            self._resume()
            self._wake()

    # The reader calls these methods. An async generator would cost more, because the event loop tracks each one.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not (self._unread or self.ended):
            self._waiter = asyncio.get_running_loop().create_future()
            await (self._waiter if self._timeout is None else failures.within(self._timeout, self._waiter))
        if not self._unread:
            raise self.failure or StopAsyncIteration
        data = bytes(self._unread)
        self._unread.clear()
        self._resume()
        return data

    async def aclose(self) -> None:
        # The connection is released only once, because afterwards it may be carrying another request.
        if release := self._release:
            self._release = None
            release()

    def _resume(self) -> None:
        if self._paused and not self._source.is_closing():
            self._paused = False
            self._source.resume_reading()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
