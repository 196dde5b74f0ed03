"""A small HTTP server for `listen` and `demo`."""

import contextlib
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_LARGEST_BODY = 64 << 20  # This is the highest allowed value of max_payload_bytes.


@dataclass(frozen=True)
class Incoming:
    target: str
    headers: Mapping[str, str]  # The names are in lower case.
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    text: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def receiving(listener: socket.socket, answer: Callable[[Incoming], Reply]) -> Iterator[None]:
    """Serve HTTP on `listener` during the `with` block. Each POST is passed to `answer` in its own thread."""
    with _Server(listener, answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, answer: Callable[[Incoming], Reply]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.answer = listener, answer

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A sender that disconnects is not an error.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "").strip()
        if not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
        elif float(length) > _LARGEST_BODY:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._reply(self.server.answer(Incoming(self.path, headers, self.rfile.read(int(length)))))

    def do_GET(self) -> None:
        self._reply(Reply(HTTPStatus.METHOD_NOT_ALLOWED, "This receiver takes webhooks by POST.", {"Allow": "POST"}))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _reply(self, reply: Reply) -> None:
        body = b"" if reply.status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED) else reply.text.encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "text/plain; charset=utf-8", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
