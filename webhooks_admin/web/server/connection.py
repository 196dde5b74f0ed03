"""One client's HTTP/1.1 connection. httptools parses the requests, and this module moves the bytes.

A connection works on one request at a time. If a client sends another request before it has its answer, the connection
is closed after that answer, which tells the client to send the other request again.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from time import monotonic
from typing import Any, Protocol, cast
from wsgiref.types import WSGIEnvironment

import httptools

from ..request import CALLER_GONE
from . import request_head
from .request_head import MAX_HEADER_BYTES, MAX_HEADERS, MAX_REQUEST_LINE, HttpRefusal, RawHeaders

log = logging.getLogger(__name__)

PIECE = 64 << 10  # bytes that a client must send or read within each deadline
# A body up to this size is read before the application starts. A longer body is read only when the application asks
# for it, so that nothing is stored of a request that the application refuses.
SHORT_BODY = 256 << 10
# Many clients read no answer until they have sent their whole body. If the connection were closed before that, they
# would see a broken pipe instead of the refusal. So up to this many bytes are read and thrown away first.
_MOST_DISCARDED = 64 << 20


class Host(Protocol):
    """What a connection needs from the server."""

    loop: asyncio.AbstractEventLoop
    is_stopping: bool
    date: str

    def admit(self, connection: "Connection") -> None: ...
    def forget(self, connection: "Connection") -> None: ...
    def start(self, exchange: "Exchange") -> None: ...


@dataclass(slots=True)
class Exchange:
    """A request as its thread gets it. The thread may reach `connection` only through `call_in_loop`."""

    connection: "Connection"
    call_in_loop: Callable[..., object]
    environ: WSGIEnvironment
    body: bytes  # as much as had arrived when the thread was started
    # The remaining pieces of a long body, followed by b"" at its end or by None if the client has gone.
    more_body: SimpleQueue[bytes | None] | None


class _IgnoreTheRest(Exception):
    """Stops the parser at a request that will not be answered."""


class Connection(asyncio.Protocol):
    """Every method runs in the event loop. The methods whose names start with `on_` are the parser's callbacks."""

    def __init__(self, server: Host) -> None:
        self.waiting_since: float | None = monotonic()  # None while the client is waiting for the application
        self._server = server
        self._parser = httptools.HttpRequestParser(cast(Any, self))
        self._caller_gone = threading.Event()
        self._is_lost = self._is_idle = False
        self._keep_alive = True
        self._discarded: int | None = None  # bytes; None for as long as the input is parsed
        self._unparsed = 0  # bytes that have arrived since the parser last finished a head or a piece of a body
        # The request that is being read.
        self._target = b""
        self._headers: RawHeaders = []
        self._environ: WSGIEnvironment | None = None  # set from the end of the head until the end of the body
        self._body: list[bytes] = []
        self._body_size = 0
        # The request that a thread is working on.
        self._exchange: Exchange | None = None
        self._is_writing_paused = False
        self._on_drained: Callable[[bool], None] | None = None

    # Calls from the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        local, peer = (transport.get_extra_info(name) or ("", 0) for name in ("sockname", "peername"))
        self._common_environ = {**request_head.connection_environ(local, peer), CALLER_GONE: self._caller_gone}
        self._server.admit(self)

    def data_received(self, data: bytes) -> None:
        if self._discarded is not None:
            self._discarded += len(data)
            if self._discarded > _MOST_DISCARDED:
                self.abort()
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._parse_without_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(error.__context__ if isinstance(error, httptools.HttpParserCallbackError) else error)
        else:
            if self._unparsed > MAX_HEADERS * MAX_HEADER_BYTES:
                self._refuse(request_head.headers_too_large())

    def eof_received(self) -> bool:
        """The client has probably gone. It may have closed only its sending side, so a running request is answered."""
        self._caller_gone.set()
        self._keep_alive = False
        self._cut_body_short()
        return self._exchange is not None

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost, self.waiting_since = True, None
        del self._parser  # it refers back to this object, which would otherwise wait for the garbage collector
        self._caller_gone.set()
        self._cut_body_short()
        self.resume_writing()
        if self._exchange is None:  # otherwise the connection counts toward the limit until its thread has finished
            self._server.forget(self)

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        if on_drained := self._on_drained:
            self._on_drained = self.waiting_since = None
            on_drained(not self._is_lost)

    # Calls from the parser.

    def on_message_begin(self) -> None:
        if self._exchange or self._is_writing_paused:
            raise _IgnoreTheRest
        self._target, self._headers, self._is_idle, self.waiting_since = b"", [], False, monotonic()

    def on_url(self, part: bytes) -> None:
        self._target += part
        if len(self._target) > MAX_REQUEST_LINE - len("GET  HTTP/1.1"):
            raise request_head.uri_too_long()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._headers) == MAX_HEADERS or len(name) + len(value) > MAX_HEADER_BYTES:
            raise request_head.headers_too_large()
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser, self._unparsed = self._parser, 0
        method, version = parser.get_method().decode(), parser.get_http_version()
        environ = request_head.request_environ(self._common_environ, method, self._target, version, self._headers)
        if parser.should_upgrade():
            return  # see `_parse_without_upgrade`
        self._environ = environ
        self._keep_alive = version == "1.1" and parser.should_keep_alive()
        if "HTTP_EXPECT" in environ and version == "1.1" and environ["HTTP_EXPECT"].lower() == "100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if int(environ.get("CONTENT_LENGTH", 0)) > SHORT_BODY:
            self._start(environ, SimpleQueue())

    def on_body(self, part: bytes) -> None:
        assert self._environ
        self._body.append(part)
        before, self._body_size, self._unparsed = self._body_size, self._body_size + len(part), 0
        if before // PIECE == self._body_size // PIECE:
            return
        if self._exchange:
            self._pass_body_on()
            self._transport.pause_reading()
        elif self._body_size > SHORT_BODY:  # a chunked body, whose length was not stated
            self._start(self._environ, SimpleQueue())
        else:
            self.waiting_since = monotonic()

    def on_message_complete(self) -> None:
        environ, self._environ, self._body_size = self._environ, None, 0
        if self._exchange:
            self._pass_body_on(is_last=True)
            self._transport.resume_reading()  # only a connection that is being read notices that its client has gone
        elif environ:
            self._start(environ, None)

    # Calls from the server.

    def abort(self) -> None:
        self.waiting_since = None
        self._transport.abort()

    def close_if_idle(self) -> None:
        if self._is_idle:
            self._transport.close()

    # Calls from the request's thread, through `Exchange.call_in_loop`.

    def read_more_body(self) -> None:
        if self._environ and not self._transport.is_closing():
            self.waiting_since = self.waiting_since or monotonic()
            self._transport.resume_reading()

    def send(self, head: str, data: bytes, on_drained: Callable[[bool], None]) -> None:
        """Write a part of an answer, and call `on_drained` once more may be written, or with False if the client left.

        `head` is the status line and the headers for the first part of an answer, and empty for later parts.
        """
        self._write(head, data)
        self._on_drained = on_drained
        if self._is_writing_paused:
            self.waiting_since = monotonic()
        elif self._is_lost or not self._transport.is_closing():
            self.resume_writing()

    def finish(self, head: str, data: bytes) -> None:
        """Write the last part of an answer, and then wait for the next request or close the connection."""
        self._write(head, data)
        self._exchange = None
        if self._is_lost:
            self._server.forget(self)
        elif self._keep_alive:
            self._is_idle, self.waiting_since = True, monotonic()
        else:
            self._close_gracefully()

    def finish_without_answer(self) -> None:
        self._keep_alive = False
        self.abort()
        self.finish("", b"")

    def _write(self, head: str, data: bytes) -> None:
        if head:
            if self._environ or self._server.is_stopping:  # the first means that the request's body is still arriving
                self._keep_alive = False
            closing = "" if self._keep_alive else "Connection: close\r\n"
            data = f"{head}Date: {self._server.date}\r\n{closing}\r\n".encode("latin-1") + data
        if not self._transport.is_closing():
            self._transport.write(data)

    def _start(self, environ: WSGIEnvironment, more_body: SimpleQueue[bytes | None] | None) -> None:
        exchange = Exchange(self, self._server.loop.call_soon_threadsafe, environ, b"".join(self._body), more_body)
        self._server.start(exchange)
        self._exchange, self._body, self.waiting_since = exchange, [], None

    def _pass_body_on(self, *, is_last: bool = False) -> None:
        assert self._exchange
        assert self._exchange.more_body
        if self._body:
            self._exchange.more_body.put(b"".join(self._body))
        if is_last:
            self._exchange.more_body.put(b"")
        self._body, self.waiting_since = [], None

    def _cut_body_short(self) -> None:
        if self._exchange and self._exchange.more_body:
            self._exchange.more_body.put(None)

    def _parse_without_upgrade(self, rest: bytes) -> None:
        """Serve a request that offers another protocol as plain HTTP/1.1. Java's HTTP client offers h2c by default.

        The parser skips the body of such a request, so a new parser is given the request without its Upgrade header.
        """
        parser = self._parser
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self._target, parser.get_http_version().encode())]
        lines += [b"%b: %b" % header for header in self._headers if header[0].lower() != b"upgrade"]
        self._parser = httptools.HttpRequestParser(cast(Any, self))
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _refuse(self, cause: BaseException | None) -> None:
        """Stop parsing. Answer with an error, unless the answer to a request is already being made or sent."""
        self._keep_alive, self._discarded = False, 0
        if self._exchange:
            self._cut_body_short()
            return
        if isinstance(cause, httptools.HttpParserError):
            cause = request_head.not_http(str(cause))
        if isinstance(cause, HttpRefusal):
            log.warning("Refused a request from %s: %s", self._common_environ["REMOTE_ADDR"], cause)
            self._write(cause.head, cause.body)
        elif not isinstance(cause, _IgnoreTheRest):
            log.error("A request could not be started.", exc_info=cause)
            failure = request_head.server_failed()
            self._write(failure.head, failure.body)
        self._close_gracefully()

    def _close_gracefully(self) -> None:
        """Close the sending side and wait for the client to close, so that a reset does not destroy the answer."""
        self._discarded, self._body, self._is_idle, self.waiting_since = 0, [], False, monotonic()
        if self._caller_gone.is_set():
            self._transport.close()
        elif not self._transport.is_closing():
            self._transport.write_eof()
            self._transport.resume_reading()
