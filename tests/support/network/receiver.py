"""A webhook receiver on loopback that keeps what arrives and answers as it is told, well or badly.

receiver.script("/hook", respond(503, headers={"Retry-After": "2"}), close, respond(200))
...
first, second, third = receiver.wait_for(3, "/hook")
"""

import contextlib
import itertools
import json
import socket
import socketserver
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import trustme

from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # The path and query, exactly as sent.
    header_lines: list[tuple[str, str]]  # In order, with their own letter case, read as Latin-1.
    body: bytes
    connection: int  # Requests on one kept-alive connection share this number.
    arrived_at: float  # Seconds since the epoch.

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.header_lines}

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Exchange:
    """What a reply works with."""

    request: Request
    socket: socket.socket
    closing: threading.Event  # Set when the receiver shuts down.


# Writes an answer, and returns whether the connection stays open.
Reply = Callable[[Exchange], bool]


def raw(data: bytes, *, keep_open: bool = False) -> Reply:
    def reply(exchange: Exchange) -> bool:
        exchange.socket.sendall(data)
        return keep_open

    return reply


def respond(
    status: int = 200, body: bytes | str = b"", headers: Mapping[str, str] | None = None, *, keep_open: bool = True
) -> Reply:
    """A well-formed reply. With `keep_open=False` the connection is then closed without notice."""
    content = body.encode() if isinstance(body, str) else body
    fields = {"Content-Length": len(content), **(headers or {})}
    head = f"HTTP/1.1 {status} Scripted\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return raw(f"{head}\r\n".encode("latin-1") + content, keep_open=keep_open)


def drip(data: bytes, every: float = 0.2, *, first: bytes = b"") -> Reply:
    """Send `first` at once, then `data` a byte at a time."""

    def reply(exchange: Exchange) -> bool:
        exchange.socket.sendall(first)
        for byte in data:
            if exchange.closing.wait(every):
                break
            exchange.socket.sendall(bytes([byte]))
        return False

    return reply


def after(gate: float | threading.Event, then: Reply | None = None) -> Reply:
    """Hold the request for so many seconds, or until the event is set; then answer, by default with 200."""

    def reply(exchange: Exchange) -> bool:
        if isinstance(gate, threading.Event):
            while not gate.wait(0.1):
                if exchange.closing.is_set():
                    return False
        elif exchange.closing.wait(gate):
            return False
        return (then or respond())(exchange)

    return reply


def hang(exchange: Exchange) -> bool:
    """Say nothing until the sender gives up."""
    while exchange.socket.recv(4096):
        pass
    return False


def close(exchange: Exchange) -> bool:
    """Close without a word."""
    return False


def reset(exchange: Exchange) -> bool:
    """Close with a TCP reset."""
    exchange.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return False


def tls_context(authority: trustme.CA, *names: str, **certificate_options: Any) -> ssl.SSLContext:
    """For `Receiver(tls=...)`: a certificate for `names`, by default for localhost and 127.0.0.1."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*(names or ("localhost", "127.0.0.1")), **certificate_options).configure_cert(context)
    return context


class Receiver:
    """Use it in a `with` block. A path with no script answers with `default`."""

    def __init__(self, *, tls: ssl.SSLContext | None = None, host: str = "127.0.0.1", port: int = 0) -> None:
        self.default: Reply = respond()
        self.requests: list[Request] = []
        self.connections = 0  # Ever accepted.
        self.server_names: list[str | None] = []  # The SNI of each TLS handshake.
        self._tls = tls
        if tls:
            tls.sni_callback = lambda _socket, name, _context: self.server_names.append(name)
        self._scripts: dict[str, list[Reply]] = {}
        self._open: dict[int, socket.socket] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _Server(host, port, self._converse)
        self.host, self.port = host, self._server.server_address[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()
        wait_for(lambda: not self._open, "the receiver's connections to close", every=0.005)

    def url(self, path: str = "/", host: str | None = None) -> str:
        host = host or (f"[{self.host}]" if ":" in self.host else self.host)
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    def script(self, path: str, *replies: Reply) -> str:
        """Answer requests to `path` with these replies in turn; the last repeats. Returns the URL."""
        with self._lock:
            self._scripts[path] = list(replies)
        return self.url(path)

    def received(self, path: str | None = None) -> list[Request]:
        return [request for request in list(self.requests) if path in (None, request.path)]

    def wait_for(self, count: int = 1, path: str | None = None, timeout: float = 60) -> list[Request]:
        """All requests so far, once there are at least `count`."""
        wait_for(lambda: len(self.received(path)) >= count, f"{count} request(s) to {path or 'the receiver'}", timeout)
        return self.received(path)

    @property
    def open_connections(self) -> int:
        return len(self._open)

    def drop_connections(self) -> None:
        with self._lock:
            for connection in self._open.values():
                with contextlib.suppress(OSError):
                    # Beneath any TLS layer, which belongs to the connection's own thread.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _converse(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            number = self.connections = self.connections + 1
            self._open[number] = connection
        try:
            with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
                while not self._closing.is_set() and (request := _read_request(stream, number)):
                    if not self._reply_to(request)(Exchange(request, connection, self._closing)):
                        break
        finally:
            with self._lock:
                del self._open[number]

    def _reply_to(self, request: Request) -> Reply:
        with self._lock:
            self.requests.append(request)
            replies = self._scripts.get(request.path) or [self.default]
            return replies.pop(0) if len(replies) > 1 else replies[0]


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str, port: int, converse: Callable[[socket.socket], None]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), lambda connection, *_: converse(connection))


def _read_request(stream: BinaryIO, connection: int) -> Request | None:
    """The next request, or None if the connection ends before it is whole."""
    lines = list(itertools.takewhile(lambda line: line != b"\r\n", stream))
    if not lines or not lines[-1].endswith(b"\r\n") or lines[0].count(b" ") != 2:
        return None
    start, *fields = (line.decode("latin-1").removesuffix("\r\n") for line in lines)
    method, target, _version = start.split(" ")
    header_lines = [(name, value.strip(" \t")) for name, _, value in (field.partition(":") for field in fields)]
    if ("transfer-encoding", "chunked") in ((name.lower(), value) for name, value in header_lines):
        return Request(method, target, header_lines, b"".join(_read_chunks(stream)), connection, time.time())
    length = next((int(value) for name, value in header_lines if name.lower() == "content-length"), 0)
    body = stream.read(length)
    return Request(method, target, header_lines, body, connection, time.time()) if len(body) == length else None


def _read_chunks(stream: BinaryIO) -> Iterator[bytes]:
    while size := int(stream.readline(), 16):
        yield stream.read(size + 2)[:-2]
    stream.readline()
