"""gunicorn's threaded worker, made safe from clients that send or read slowly.

gunicorn gives a client one of a few threads for as long as the client takes. Here every connection can have a thread,
`turns` limits how many are at work, and a client that keeps its thread waiting is cut off.
"""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

import msgspec
from gunicorn.http import errors
from gunicorn.util import close_graceful, write_nonblock
from gunicorn.workers.gthread import ThreadWorker

from ..protocol.status_phrases import PHRASES
from .api.problems import MEDIA_TYPE, Problem
from .turns import Turns

# Seconds for a request's head, or for one piece of a body or an answer. Also how long an idle connection is kept,
# which is longer than proxies keep theirs, so that none is reused just as it is closed here.
CLIENT_DEADLINE = 75
_DEADLINE_WHEN_STOPPING = 5
_DEADLINE_WHEN_FULL = 1
_CUT_OFF_WHEN_FULL = 100
_CHECK_EVERY = 0.5
# Many clients read no answer until they have sent their whole body. Closing sooner would show them a broken pipe and
# not the refusal, so this much of it is thrown away first.
_DISCARD_BYTES, _DISCARD_SECONDS = 64 << 20, 30
_OUR_FAULTS = (errors.InvalidResponseHeader, errors.InvalidResponseHeaderName, errors.ConfigurationProblem)


class Worker(ThreadWorker):
    """One web process."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._waiting_since: dict[socket.socket, float] = {}  # the clients that a thread is waiting for
        self._checked_at = 0.0

    def get_thread_pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.worker_connections)  # which starts a thread only when none is idle

    def load_wsgi(self) -> None:
        self.wsgi = Turns(self.app.wsgi(), self._waiting_since)

    def handle(self, conn: Any) -> bool:
        conn.data_ready = True  # or gunicorn would set a quiet new connection aside, out of reach of our deadlines
        self._waiting_since[conn.sock] = time.monotonic()
        try:
            if keep_alive := super().handle(conn):
                return keep_alive
            # gunicorn would wait for the client to close on the one thread that accepts connections.
            with contextlib.suppress(OSError):
                close_graceful(conn.sock.dup(), _DISCARD_SECONDS, _DISCARD_BYTES)
            _cut_off(conn.sock)
            return False
        finally:
            self._waiting_since.pop(conn.sock, None)

    def handle_error(self, req: Any, client: socket.socket, addr: Any, exc: Exception) -> None:
        """A problem document in place of gunicorn's HTML. For every path, since the path may be what is unreadable."""
        status, code, detail = self._explain(exc)
        if status is HTTPStatus.INTERNAL_SERVER_ERROR:
            self.log.error("%s %s failed.", getattr(req, "method", "A"), getattr(req, "path", "request"), exc_info=exc)
        else:
            self.log.warning("Refused a request from %s: %s", addr[0] if addr else "a local socket", detail)
        body = msgspec.json.encode(Problem(PHRASES[status], status.value, code, detail))
        head = f"HTTP/1.1 {status.value} {PHRASES[status]}\r\nConnection: close\r\nContent-Type: {MEDIA_TYPE}\r\n"
        with contextlib.suppress(OSError):
            write_nonblock(client, f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    def _explain(self, error: Exception) -> tuple[HTTPStatus, str, str]:
        match error:
            case errors.LimitRequestLine():
                detail = f"The method, path and query are longer than {self.cfg.limit_request_line:,} bytes."
                return HTTPStatus.REQUEST_URI_TOO_LONG, "uri_too_long", detail
            case errors.LimitRequestHeaders():
                most = f"{self.cfg.limit_request_fields} headers, of {self.cfg.limit_request_field_size:,} bytes each"
                return HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "headers_too_large", f"A request may have {most}."
            case errors.ParseException() if not isinstance(error, _OUR_FAULTS):
                return HTTPStatus.BAD_REQUEST, "bad_request", f"The request is not valid HTTP: {str(error)[:200]}."
        return HTTPStatus.INTERNAL_SERVER_ERROR, "unexpected", "The server failed; its log has the cause."

    def murder_pending(self) -> None:
        """gunicorn calls this at least once a second, also while it stops."""
        now = time.monotonic()
        if now < self._checked_at + _CHECK_EVERY:
            return
        self._checked_at = now
        deadline = CLIENT_DEADLINE if self.alive else _DEADLINE_WHEN_STOPPING
        to_make_room = _CUT_OFF_WHEN_FULL if self.nr_conns >= self.worker_connections else 0
        slowest_first = sorted(self._waiting_since.copy().items(), key=lambda item: item[1])
        for rank, (client, since) in enumerate(slowest_first):
            if now - since > (_DEADLINE_WHEN_FULL if rank < to_make_room else deadline):
                _cut_off(client)


def _cut_off(client: socket.socket) -> None:
    """Ends the read or the write that a thread is waiting in."""
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
