"""The `wsgi.input` of a request whose body is too long to be read before the application starts."""

import io
import sys
import tempfile
import threading
from typing import IO

from ...process import give_back_memory
from ...request_slots import release_request_slot
from .connection import SHORT_BODY, Exchange

LARGE = 4 << 20  # bytes of a body or an answer

# The application keeps several copies of a body in memory, so a process works on one large body at a time.
_working_on_large_body = threading.Lock()


class LongBody(io.BufferedIOBase):
    """A read gives up the request's slot until all the bytes that it asked for have arrived in a temporary file."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unread = exchange.body
        self._has_ended = self._was_cut_short = self._is_large = False

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        size = sys.maxsize if size is None or size < 0 else size
        if size <= len(self._unread) or self._has_ended:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        with _spool(size) as spool:
            with release_request_slot():
                spool.write(self._unread)
                while spool.tell() < size and not self._has_ended:
                    spool.write(self._next_piece())
                if spool.tell() > LARGE and not self._is_large:
                    self._is_large = _working_on_large_body.acquire()
            arrived = spool.tell()
            spool.seek(0)
            data, self._unread = spool.read(min(size, arrived)), spool.read()
            return data

    def finish(self) -> None:
        """Let the next large body in. Call it when the application has returned."""
        if self._is_large:
            self._is_large = False
            give_back_memory()
            _working_on_large_body.release()

    def _next_piece(self) -> bytes:
        pieces = self._exchange.more_body
        assert pieces
        if pieces.empty():
            self._exchange.call_in_loop(self._exchange.connection.read_more_body)
        if self._was_cut_short or (piece := pieces.get()) is None:
            self._was_cut_short = True
            raise ConnectionError("The client did not send the whole body.")
        self._has_ended = not piece
        return piece


def _spool(size: int) -> IO[bytes]:
    """Return a temporary file. It is kept in memory if `size` is small, or if no folder for such files is writable."""
    try:
        return tempfile.TemporaryFile() if size > 4 * SHORT_BODY else io.BytesIO()
    except OSError:
        return io.BytesIO()
