"""Limits how many requests a web process works on at once. Waiting for a client or for customers' code uses no turn."""

import contextlib
import io
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from threading import Semaphore
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ..helper_processes import stepping_aside
from ..process import give_back_memory

_PIECE = 64 << 10  # what a client must send or read within each deadline
_LARGE = 4 << 20  # a body or an answer
# WebOb's buffer asks for a body's last bytes apart, when the lane would be held already, so they are read ahead.
_AHEAD = max(_PIECE, io.DEFAULT_BUFFER_SIZE)


class Turns:
    """WSGI middleware. Work that can take long has lanes of its own, so it never uses up the turns of the rest.

    While a thread waits for its client, `waiting_since` holds the client's socket.
    """

    def __init__(self, app: WSGIApplication, waiting_since: dict[socket.socket, float]) -> None:
        self._app = app
        self._waiting_since = waiting_since
        self._requests = Semaphore(8)
        self._batches = Semaphore(3)
        self._large_bodies = Semaphore(1)  # each is in memory several times over
        self._streams = Semaphore(1)  # for one chunk of an export

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, client = environ["PATH_INFO"], environ["gunicorn.socket"]
        if path == "/healthz":  # the process is alive even while every turn waits for the database
            return self._app(environ, start_response)
        lane = self._batches if path.endswith("/messages/batch") else self._requests
        body = None
        if "HTTP_TRANSFER_ENCODING" in environ or int(environ.get("CONTENT_LENGTH") or 0) > _PIECE:
            # Left until the application asks for it, so that nothing is kept of a request that it refuses.
            body = _LongBody(environ["wsgi.input"], client, self._waiting_since, lane, self._large_bodies)
            environ["wsgi.input"] = body
        else:
            environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read())

        del self._waiting_since[client]
        stepping_aside.set(partial(_without_a_turn, lane))
        try:
            with lane:
                answer = self._app(environ, start_response)
        finally:
            stepping_aside.set(contextlib.nullcontext)
            if body:
                body.finish()
            self._waiting_since[client] = time.monotonic()
        if isinstance(answer, list):
            return answer if sum(map(len, answer)) <= _PIECE else self._whole(answer, client)
        return answer if isinstance(answer, environ["wsgi.file_wrapper"]) else self._streamed(answer, client)

    def _whole(self, answer: list[bytes], client: socket.socket) -> Iterator[bytes]:
        large = sum(map(len, answer)) > _LARGE
        try:
            yield from (piece for chunk in answer for piece in self._pieces(chunk, client))
        finally:
            if large:
                answer.clear()
                give_back_memory()

    def _streamed(self, answer: Iterable[bytes], client: socket.socket) -> Iterator[bytes]:
        chunks = iter(answer)
        try:
            while True:
                self._waiting_since.pop(client, None)
                with self._streams:
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                yield from self._pieces(chunk, client)
        finally:
            self._waiting_since[client] = time.monotonic()
            if close := getattr(answer, "close", None):
                close()

    def _pieces(self, chunk: bytes, client: socket.socket) -> Iterator[bytes]:
        for start in range(0, len(chunk), _PIECE):
            self._waiting_since[client] = time.monotonic()
            yield chunk[start : start + _PIECE]


@contextlib.contextmanager
def _without_a_turn(lane: Semaphore) -> Iterator[None]:
    lane.release()
    try:
        yield
    finally:
        lane.acquire()


class _LongBody(io.BufferedIOBase):
    """A request's body. Its reader gives up its turn until all that it asked for has arrived in a temporary file."""

    def __init__(
        self,
        source: io.BufferedIOBase,
        client: socket.socket,
        waiting_since: dict[socket.socket, float],
        lane: Semaphore,
        large_bodies: Semaphore,
    ) -> None:
        self._source, self._client, self._waiting_since = source, client, waiting_since
        self._lane, self._large_bodies = lane, large_bodies
        self._is_large = False
        self._ahead = b""

    def read(self, size: int | None = -1) -> bytes:
        size = sys.maxsize if size is None or size < 0 else size
        if size <= len(self._ahead):
            data, self._ahead = self._ahead[:size], self._ahead[size:]
            return data
        with tempfile.SpooledTemporaryFile(4 * _PIECE) as spool:
            spool.write(self._ahead)
            self._lane.release()
            try:
                for piece in self._arriving(size + _AHEAD - len(self._ahead)):
                    spool.write(piece)
                if spool.tell() > _LARGE and not self._is_large:
                    self._large_bodies.acquire()
                    self._is_large = True
            finally:
                self._lane.acquire()
            arrived = spool.tell()
            spool.seek(0)
            data, self._ahead = spool.read(min(size, arrived)), spool.read()
            return data

    def finish(self) -> None:
        if self._is_large:
            give_back_memory()
            self._large_bodies.release()

    def _arriving(self, size: int) -> Iterator[bytes]:
        while size:
            self._waiting_since[self._client] = time.monotonic()
            try:
                piece = self._source.read(min(size, _PIECE))
            finally:
                del self._waiting_since[self._client]
            if not piece:
                return
            size -= len(piece)
            yield piece
