"""Serves a worker's /healthz at `worker_listen`, on threads that use neither the database nor the queue."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from .listening import open_listener

log = logging.getLogger(__name__)


def start_probe(address: str, find_problem: Callable[[], str | None]) -> None:
    """Answer until the process ends: 503 while `find_problem` returns a sentence, and otherwise 200."""
    listener = open_listener(address, "worker_listen")
    # A process worker that outlives a killed consumer must not keep the port from the next consumer.
    os.register_at_fork(after_in_child=listener.close)
    server = _Server(listener, find_problem)
    threading.Thread(target=server.serve_forever, args=(None,), name="probe", daemon=True).start()


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, find_problem: Callable[[], str | None]) -> None:
        super().__init__(listener.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.find_problem = listener, find_problem
        self.last_problem: str | None = None


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5  # The seconds for which a silent client keeps its thread.

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The client may have given up.
            super().handle()

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/healthz":
            return self._answer(404, "A worker serves only /healthz.")
        problem = self.server.find_problem()
        self._answer(503 if problem else 200, problem or "ok")
        # A supervisor keeps only the status code, so the log has the cause. It is written last, since it may block.
        before, self.server.last_problem = self.server.last_problem, problem
        if problem and problem != before:
            log.warning("%s", problem)
        return None

    do_HEAD = do_GET

    def _answer(self, status: int, line: str) -> None:
        body = f"{line}\n".encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Keep no access log."""
