"""An HTTP/1.1 client connection. It handles any reply, however malformed, in bounded time and memory."""

import asyncio
import re
from collections.abc import Callable
from typing import NamedTuple, cast

import httptools
import httpx

from ...protocol.certificates import Tls
from ...protocol.urls import Origin
from . import failures
from .body import ReplyBody
from .request import WireRequest

MAX_HEAD = 64 << 10
_PIECE = 64 << 10
_SMALL_BODY = 16 << 10  # a receiver reads a request body of up to this size together with the headers

# A reply's head (its status line and headers) is parsed here, leniently, because the status must decide the outcome
# even if a strict parser would reject a header. llhttp gets only the framing headers, and finds the end of the body.
STATUS_LINE = re.compile(rb"HTTP/1\.([01]) +([1-9][0-9][0-9])(?![0-9]) *([^\r\n]*)")
_BLANK_LINES = re.compile(rb"[\r\n]+")
END_OF_HEAD = re.compile(rb"\n\r?\n")
_FOLD = re.compile(rb"\n[ \t]+")  # a header that continues on the next line
_FRAMING = re.compile(rb"\n(?:content-length|transfer-encoding|connection):[^\r\n]*")
_HEADER = re.compile(rb"\n([!#$%&'*+.^_`|~0-9A-Za-z-]+):[ \t]*+([^\r\n]*[^\r\n \t]|)")


class Route(NamedTuple):
    """The origin and the TLS settings of a request. Requests can share a connection only if their routes are equal."""

    origin: Origin
    tls: Tls | None = None


class ClosedUnanswered(Exception):
    """The connection was closed before one byte of a reply had come."""

    def __init__(self, cause: Exception | None) -> None:
        self.cause = cause


class Connection(asyncio.Protocol):
    """Sends one request at a time. It calls `on_free` when a reply is complete and closed, and it can be reused."""

    def __init__(self, route: Route, address: str | None, on_free: Callable[["Connection"], None]) -> None:
        self.route = route
        self.address = address  # None if the proxy resolved the host name
        self.closed = False
        self._on_free = on_free
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)
        self._transport: asyncio.Transport
        self._response: asyncio.Future[httpx.Response] | None = None
        self._body: ReplyBody | None = None
        self._buffer = b""
        self._skipped = 0  # bytes of 1xx replies and blank lines
        self._framed_bytes = 0  # bytes of the body, including chunk sizes, chunk extensions and trailers
        self._keep_alive = False
        self._ends_by_closing = False
        self._request_size = 0
        self._asked_for_head = False
        self._read_timeout: float | None = None
        self._left_unread = False
        self._unsent = memoryview(b"")
        self._writing_paused = False

    def send(self, request: WireRequest) -> asyncio.Future[httpx.Response]:
        """Write the request. The returned future is done when the final reply's status and headers have arrived."""
        head, body = request.head, request.body
        self._response = self._loop.create_future()
        self._skipped = self._framed_bytes = 0
        self._request_size, self._read_timeout = len(body), request.read_timeout
        self._asked_for_head = head.startswith(b"HEAD ")
        if self.closed:
            self._response.set_exception(ClosedUnanswered(None))
        elif len(body) <= _PIECE:
            self._transport.write(head + body)
        else:
            self._transport.write(head)
            self._unsent = memoryview(body)
            self._write_more()
        return self._response

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()

    def _write_more(self) -> None:
        """Write a large body only as fast as the receiver reads it, because TLS buffers a copy of what is written."""
        while self._unsent and not (self._writing_paused or self.closed or self._transport.is_closing()):
            piece, self._unsent = self._unsent[:_PIECE], self._unsent[_PIECE:] or memoryview(b"")
            self._transport.write(piece)

    def _release(self) -> None:
        if self._body and not self._body.ended:
            self._body.end(httpx.StreamClosed())
        self._body = self._response = None
        # If part of the body is still unsent, the receiver would read it as the start of the next request.
        if self._keep_alive and not (self.closed or self._unsent or self._transport.get_write_buffer_size()):
            self._on_free(self)
        else:
            self.close()

    # The event loop calls these methods.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_PIECE)

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._loop.call_soon(self._write_more)  # the transport is in the middle of a write

    def data_received(self, data: bytes) -> None:
        if self._body:
            self._read_body(self._body, data)
        elif self._response and not self._response.done():
            self._read_head(self._response, data)
        else:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed, self._unsent = True, memoryview(b"")
        if self._body:
            self._body.end(None if self._ends_by_closing and exc is None else failures.cut_short(exc))
        elif self._response and not self._response.done():
            began = self._buffer or self._skipped
            self._response.set_exception(failures.hung_up(exc) if began else ClosedUnanswered(exc))

    def _read_head(self, response: asyncio.Future[httpx.Response], data: bytes) -> None:
        searched = max(0, len(self._buffer) - 2)
        # The loop moves an offset rather than slicing, so that many 1xx replies do not each copy the buffer.
        buffer, start = self._buffer + data, 0
        while True:
            if blank := _BLANK_LINES.match(buffer, start):
                start = blank.end()
            if self._skipped + start > MAX_HEAD:
                return self._fail(response, failures.endless_head())
            if not (end := END_OF_HEAD.search(buffer, max(start, searched), start + MAX_HEAD)):
                break
            if not (line := STATUS_LINE.match(buffer, start)):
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
        minor_version, status, reason = line.groups()
        if _FOLD.search(head):
            head = _FOLD.sub(b" ", head.replace(b"\r\n", b"\n"))
        self._body = body = ReplyBody(self._transport, self._release, self._read_timeout)
        headers = _HEADER.findall(head)
        extensions = {"http_version": b"HTTP/1." + minor_version, "reason_phrase": reason}
        response.set_result(httpx.Response(int(status), headers=headers, stream=body, extensions=extensions))
        # Repeated headers are dropped, because some proxies add them and llhttp rejects them.
        framing = b"".join(dict.fromkeys(_FRAMING.findall(head.lower())))
        self._keep_alive = False
        # A receiver may refuse a large request after reading only the headers, and never read the body.
        self._left_unread = self._request_size > _SMALL_BODY and not status.startswith(b"2")
        self._ends_by_closing = b"\ncontent-length:" not in framing and b"chunked" not in framing
        # llhttp does not know the request's method, so the reply to a HEAD is presented as a 204, which has no body.
        start = b"HTTP/1.%b %b -" % (minor_version, b"204" if self._asked_for_head else status)
        self._read_body(body, b"%b%b\r\n\r\n%b" % (start, framing.replace(b"\n", b"\r\n"), rest))

    def _read_body(self, body: ReplyBody, data: bytes) -> None:
        self._framed_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._give_up(body)
        # Chunk extensions and trailers could go on for ever without adding to the body.
        if not body.ended and self._framed_bytes > 2 * MAX_HEAD + 16 * body.size:
            return self._give_up(body)
        return None

    def _give_up(self, body: ReplyBody) -> None:
        self.close()
        body.end(failures.badly_framed())

    # The llhttp parser calls these methods.

    def on_message_begin(self) -> None:
        if self._body and self._body.ended:
            self.close()  # a second reply to one request

    def on_body(self, data: bytes) -> None:
        if self._body:
            self._body.add(data)

    def on_message_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive() and not self._left_unread
        if self._body:
            self._body.end()
