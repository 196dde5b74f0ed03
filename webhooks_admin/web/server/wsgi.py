"""Runs the WSGI application for one request, on that request's thread, and hands its answer to the event loop."""

import io
import logging
import re
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any
from wsgiref.types import WSGIApplication

from ...process import give_back_memory
from ...request_slots import CallerGone
from .connection import PIECE, Exchange
from .request_body import LARGE, LongBody
from .request_head import server_failed

log = logging.getLogger(__name__)

# No line has a control character, with which a header's value could start another header.
_VALID_HEAD = re.compile(r"HTTP/1\.1 \d{3} [ -~]*\r\n(?:[\w!#$%&'*+.^`|~-]+: [\t -~\x80-\xff]*\r\n)*", re.ASCII)


def run_application(app: WSGIApplication, exchange: Exchange) -> None:
    """Answer the request. An error is logged and not raised."""
    environ, connection, answer = exchange.environ, exchange.connection, _Answer(exchange)
    try:
        _respond(app, exchange, answer)
    except CallerGone:
        exchange.call_in_loop(connection.finish_without_answer)
    except BaseException:
        log.exception("%s %r failed.", environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if answer.has_begun:
            exchange.call_in_loop(connection.finish_without_answer)
        else:
            failure = server_failed()
            exchange.call_in_loop(connection.finish, failure.head, failure.body if answer.has_body else b"")
    if answer.size > LARGE:
        give_back_memory()


def _respond(app: WSGIApplication, exchange: Exchange, answer: "_Answer") -> None:
    long_body = exchange.more_body and LongBody(exchange)
    exchange.environ["wsgi.input"] = long_body or io.BytesIO(exchange.body)
    try:
        chunks = app(exchange.environ, answer.start_response)
    finally:
        if long_body:
            long_body.finish()
    try:
        answer.write_all(chunks)
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    answer.finish()


class _Answer:
    """An answer on its way to the client. Most are short, and reach the event loop in one call to `finish`."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unsent_head = ""
        self._last_piece = b""
        self._length: int | None = None  # as the Content-Length header states it
        self._is_chunked = False
        self.has_body = exchange.environ["REQUEST_METHOD"] != "HEAD"
        self.has_begun = False
        self.size = 0

    def start_response(self, status: str, headers: list[tuple[str, str]], error: Any = None) -> Callable[[bytes], None]:
        if error and self.has_begun:
            raise error[1]
        head = f"HTTP/1.1 {status}\r\n"
        self._length = None
        for name, value in headers:
            head += f"{name}: {value}\r\n"
            if name.lower() == "content-length":
                self._length = int(value)
        if head.count("\n") != len(headers) + 1 or not _VALID_HEAD.fullmatch(head):
            raise ValueError("The status or a header of the response has a character that HTTP does not allow.")
        if status.startswith(("204", "304")):
            self.has_body = False
        # An HTTP/1.0 client knows no chunks. It sees the end of the answer when the connection closes.
        is_http_1_1 = self._exchange.environ["SERVER_PROTOCOL"] == "HTTP/1.1"
        self._is_chunked = self._length is None and self.has_body and is_http_1_1
        self._unsent_head = head + "Transfer-Encoding: chunked\r\n" if self._is_chunked else head
        return self._write

    def write_all(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            if not self.has_body:
                return
            self._write(chunk)

    def finish(self) -> None:
        if self.has_body and self._length not in (None, self.size):
            raise ValueError(f"The response has {self.size} bytes, but its Content-Length is {self._length}.")
        last = b"0\r\n\r\n" if self._is_chunked else self._last_piece
        self._exchange.call_in_loop(self._exchange.connection.finish, self._unsent_head, last)

    def _write(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), PIECE):
            piece = chunk[start : start + PIECE]
            self.size += len(piece)
            if self._length is not None and self.size >= self._length:
                # `finish` sends it. The client may send its next request as soon as it has this piece.
                self._last_piece = piece
            else:
                self._send(b"%x\r\n%b\r\n" % (len(piece), piece) if self._is_chunked else piece)

    def _send(self, data: bytes) -> None:
        """Wait until the client has read enough for the connection to take more."""
        drained: SimpleQueue[bool] = SimpleQueue()
        self._exchange.call_in_loop(self._exchange.connection.send, self._unsent_head, data, drained.put)
        self._unsent_head, self.has_begun = "", True
        if not drained.get():
            raise CallerGone
