"""One HTTP/1.1 connection, which takes any reply at all in bounded time and memory."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Callable
from typing import cast

import httptools
import httpx

from ...rules.urls import Origin
from . import failures

MAX_HEAD = 64 << 10
_ONE_READ = 16 << 10  # a request body that a receiver takes in along with its head

# The head is read here, leniently, because its status must decide the outcome even where a strict parser would
# reject some header. llhttp then gets the framing headers alone, and finds the body's end.
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) +([1-9][0-9][0-9])(?![0-9])")
_BLANK_LINES = re.compile(rb"[\r\n]+")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FRAMING = re.compile(rb"\n((?:content-length|transfer-encoding|connection):[^\r\n]*)")
_OF_INTEREST = re.compile(rb"\n(retry-after|location|content-encoding):([^\r\n]*)", re.IGNORECASE)


class ClosedUnanswered(Exception):
    """Not one byte came back."""

    def __init__(self, cause: Exception | None) -> None:
        self.cause = cause


class ReplyBody(httpx.AsyncByteStream):
    """The start of a reply's body, still compressed if it was: one byte past the limit at most."""

    def __init__(self, limit: int, release: Callable[[], None]) -> None:
        self.received = bytearray()
        self.complete = False
        self.ended = False
        self.release = release
        self._limit = limit
        self._waiter: asyncio.Future[None] | None = None

    def add(self, data: bytes) -> None:
        if not self.ended:
            self.received += data[: self._limit + 1 - len(self.received)]

    @property
    def overflows(self) -> bool:
        return len(self.received) > self._limit

    def end(self, *, complete: bool) -> None:
        if not self.ended:
            self.ended, self.complete = True, complete
            if self._waiter and not self._waiter.done():
                self._waiter.set_result(None)

    async def wait(self) -> None:
        if not self.ended:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await self.wait()
        yield bytes(self.received)

    async def aclose(self) -> None:
        self.release()


class Connection(asyncio.Protocol):
    def __init__(self, origin: Origin, address: str, body_limit: int, on_free: Callable[["Connection"], None]) -> None:
        self.origin = origin
        self.address = address
        self.closed = False
        self._body_limit = body_limit
        self._on_free = on_free
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport
        self._response: asyncio.Future[httpx.Response] | None = None
        self._body: ReplyBody | None = None
        self._buffer = b""
        self._skipped = 0  # bytes of 1xx replies and blank lines
        self._framed_bytes = 0
        self._keep_alive = False
        self._ends_by_closing = False
        self._request_size = 0
        self._left_unread = False

    def send(self, head: bytes, body: bytes) -> asyncio.Future[httpx.Response]:
        """Resolves when the final reply's head has arrived."""
        self._response = asyncio.get_running_loop().create_future()
        self._skipped = self._framed_bytes = 0
        self._request_size = len(body)
        if self.closed:
            self._response.set_exception(ClosedUnanswered(None))
        else:
            # A small request is encrypted and written once; a large one is not copied.
            self._transport.writelines((head + body,) if len(body) < MAX_HEAD else (head, body))
        return self._response

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()

    def _release(self) -> None:
        body, self._body, self._response = self._body, None, None
        # A receiver that answered before it had read the whole request would take the rest for the next one.
        if body and body.complete and self._keep_alive and not self.closed and not self._unsent():
            self._on_free(self)
        else:
            self.close()

    def _unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._body:
            self._read_body(self._body, data)
        elif self._response and not self._response.done():
            self._read_head(self._response, data)
        else:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        if self._body:
            self._body.end(complete=self._ends_by_closing and exc is None)
        elif self._response and not self._response.done():
            began = self._buffer or self._skipped
            self._response.set_exception(failures.hung_up() if began else ClosedUnanswered(exc))

    def _read_head(self, response: asyncio.Future[httpx.Response], data: bytes) -> None:
        searched = max(0, len(self._buffer) - 2)
        # By position, so that a read full of 1xx replies is not copied once for each.
        buffer, start = self._buffer + data, 0
        while True:
            if blank := _BLANK_LINES.match(buffer, start):
                start = blank.end()
            if self._skipped + start > MAX_HEAD:
                return self._fail(response, failures.endless_head())
            if not (end := _END_OF_HEAD.search(buffer, max(start, searched), start + MAX_HEAD)):
                break
            if not (line := _STATUS_LINE.match(buffer, start)):
                return self._fail(response, failures.not_http())
            if int(line[2]) >= 200:
                self._buffer = b""
                return self._begin_body(response, line, buffer[start : end.end()], buffer[end.end() :])
            start = end.end()
        self._buffer = buffer[start:]
        self._skipped += start
        if not b"HTTP/1.".startswith(self._buffer[:7]):
            return self._fail(response, failures.not_http())
        if len(self._buffer) >= MAX_HEAD:
            return self._fail(response, failures.endless_head())
        return None

    def _fail(self, response: asyncio.Future[httpx.Response], failure: Exception) -> None:
        response.set_exception(failure)
        self.close()

    def _begin_body(
        self, response: asyncio.Future[httpx.Response], line: re.Match[bytes], head: bytes, rest: bytes
    ) -> None:
        self._body = body = ReplyBody(self._body_limit, self._release)
        headers = [(name, value.strip()) for name, value in _OF_INTEREST.findall(head)]
        response.set_result(httpx.Response(int(line[2]), headers=headers, stream=body))
        # Without repeats, which proxies add and llhttp rejects.
        framing = dict.fromkeys(_FRAMING.findall(head.lower()))
        self._keep_alive = False
        # A receiver may refuse a large request from its head alone, and then read no further.
        self._left_unread = self._request_size > _ONE_READ and not line[2].startswith(b"2")
        self._ends_by_closing = not any(
            header.startswith(b"content-length") or b"chunked" in header for header in framing
        )
        self._read_body(body, b"\r\n".join((b"HTTP/1.%b %b -" % line.groups(), *framing, b"", rest)))

    def _read_body(self, body: ReplyBody, data: bytes) -> None:
        self._framed_bytes += len(data)
        try:
            self._parser.feed_data(data)
            # Chunk extensions and trailers could go on for ever without adding to the body.
            if not body.complete and (body.overflows or self._framed_bytes > 2 * MAX_HEAD + 8 * self._body_limit):
                body.end(complete=False)
                self.close()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            body.end(complete=False)
            self.close()

    # Called by llhttp.

    def on_message_begin(self) -> None:
        if self._body and self._body.ended:
            self.close()  # a second reply to one request

    def on_body(self, data: bytes) -> None:
        if self._body:
            self._body.add(data)

    def on_message_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive() and not self._left_unread
        if self._body:
            self._body.end(complete=True)


def is_tls_alert(error: Exception | None) -> bool:
    """TLS 1.3 reports a missing client certificate only after the handshake."""
    return isinstance(error, ssl.SSLError) and "ALERT" in (getattr(error, "reason", None) or "")
