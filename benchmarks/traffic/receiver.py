"""A receiver in its own process, cheap enough to leave the cores to the sender. It notes when each request arrives.

It listens on a port per endpoint, so that endpoints share no connection, as those of different customers do not.
"""

import asyncio
import contextlib
import multiprocessing
import resource
import signal
import ssl
import time
from collections.abc import Collection
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import httptools
import trustme
import uvloop

from ..errors import InvalidRun
from .workload import ENDPOINTS, number_in

Behaviour = Literal["instant", "slow", "slower", "hanging"]

DELAYS = {"slow": 0.1, "slower": 0.2}
_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 2\r\n\r\nok"


class Arrival(NamedTuple):
    message: int
    endpoint: int
    at: float  # by `time.monotonic`, which all processes of a machine share


class Receiver:
    def __init__(self, directory: Path) -> None:
        authority = trustme.CA()
        self.ca_bundle = directory / "authority.pem"
        authority.cert_pem.write_to_path(str(self.ca_bundle))
        certificate = directory / "receiver.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(str(certificate))

        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_run, args=(other_end, certificate), daemon=True)
        self._process.start()
        other_end.close()
        self._ports: dict[str, list[int]] = self._pipe.recv()

    def url(self, endpoint: int, behaviour: Behaviour = "instant", origin: str = "http://127.0.0.1") -> str:
        port = self._ports[origin.partition(":")[0]][endpoint % ENDPOINTS]
        return f"{origin}:{port}/{behaviour}/{endpoint}"

    def urls(self, behaviour: Behaviour = "instant", origin: str = "http://127.0.0.1") -> list[str]:
        return [self.url(endpoint, behaviour, origin) for endpoint in range(ENDPOINTS)]

    def arrived(self) -> int:
        """How many requests came since the last `collect`, hanging ones aside."""
        return int(self._ask("arrived"))

    def hanging(self) -> int:
        """How many requests hang right now."""
        return int(self._ask("hanging"))

    def connections(self) -> int:
        """How many were opened since the receiver started."""
        return int(self._ask("connections"))

    def unsigned(self) -> int:
        """How many requests since the receiver started had no Standard Webhooks or Svix signature."""
        return int(self._ask("unsigned"))

    def take(self) -> list[tuple[int, int, float]]:
        """Remove and return the arrivals so far, each as the fields of `Arrival`. Requests may go on arriving."""
        return list(self._ask("take"))

    def collect(self, expected: Collection[tuple[int, int]], ignoring: int | None = None) -> list[Arrival]:
        """Take the arrivals, which must be each expected (message, endpoint) exactly once, and message `ignoring`."""
        arrivals = [Arrival(*noted) for noted in self.take() if noted[0] != ignoring]
        missing = set(expected) - {(arrival.message, arrival.endpoint) for arrival in arrivals}
        if missing or len(arrivals) != len(expected):
            raise InvalidRun(f"{len(arrivals)} requests arrived for {len(expected)} expected; {len(missing)} missing.")
        return arrivals

    def forget(self) -> None:
        self.take()

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, question: str) -> Any:
        self._pipe.send(question)
        return self._pipe.recv()


class _Log:
    def __init__(self) -> None:
        self.arrivals: list[tuple[int, int, float]] = []
        self.hanging: set[_Handler] = set()
        self.connections = 0
        self.unsigned = 0

    def answer(self, question: str) -> object:
        if question == "take":
            # The list stays the same object, because the other thread may be about to append to it.
            taken = self.arrivals[:]
            del self.arrivals[: len(taken)]
            return taken
        counts = {"arrived": len(self.arrivals), "hanging": len(self.hanging)}
        return {**counts, "connections": self.connections, "unsigned": self.unsigned}[question]


class _Handler(asyncio.Protocol):
    def __init__(self, log: _Log) -> None:
        self._log = log
        self._parser = httptools.HttpRequestParser(cast(Any, self))
        self._path = self._body = b""
        self._signed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._log.connections += 1

    def connection_lost(self, exc: Exception | None) -> None:
        self._log.hanging.discard(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, part: bytes) -> None:
        self._path += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if value[:3] == b"v1," and name.lower() in (b"webhook-signature", b"svix-signature"):
            self._signed = True

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        _, behaviour, endpoint = self._path.split(b"/")
        body, self._path, self._body = self._body, b"", b""
        self._log.unsigned += not self._signed
        self._signed = False
        if behaviour == b"hanging":
            self._log.hanging.add(self)
            return
        self._log.arrivals.append((number_in(body), int(endpoint), time.monotonic()))
        if delay := DELAYS.get(behaviour.decode()):
            asyncio.get_running_loop().call_later(delay, self._reply)
        else:
            self._reply()

    def _reply(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(_REPLY)


def _run(pipe: Connection, certificate: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops it
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    uvloop.run(_serve(pipe, certificate))


async def _serve(pipe: Connection, certificate: Path) -> None:
    loop = asyncio.get_running_loop()
    log = _Log()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)

    async def listen(context: ssl.SSLContext | None) -> int:
        server = await loop.create_server(lambda: _Handler(log), "127.0.0.1", 0, ssl=context, backlog=1024)
        return int(server.sockets[0].getsockname()[1])

    schemes = {"http": None, "https": tls}
    pipe.send({scheme: [await listen(context) for _ in range(ENDPOINTS)] for scheme, context in schemes.items()})
    await asyncio.to_thread(_answer_questions, pipe, log)


def _answer_questions(pipe: Connection, log: _Log) -> None:
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(log.answer(pipe.recv()))
