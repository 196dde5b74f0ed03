"""The transport itself: vet the host, reuse or open a connection to a vetted address, send."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import certifi
import httpx

from ...rules.outcomes import AttemptFailed
from ...rules.urls import Origin, Url
from ...settings import Settings
from ..capacity import socket_budget
from . import failures
from .connection import ClosedUnanswered, Connection, is_tls_alert
from .failures import Phase
from .guard import Guard, Resolver, system_resolver
from .pool import Pool

Dialer = Callable[[str, int], Awaitable[socket.socket]]

_TIDY_EVERY = 5.0


@dataclass(slots=True)
class Trace:
    """How far a request got, for the attempt to read even after its deadline."""

    phase: Phase = Phase.RESOLVING
    address: str | None = None


def build_request(url: Url, headers: Mapping[str, str], body: bytes, trace: Trace) -> httpx.Request:
    # httpx would normalise the path, so the transport takes it from our own `Url`.
    extensions = {"url": url, "trace": trace, "body": body}
    origin = _httpx_url(url.origin)
    return httpx.Request("POST", origin, headers=headers, stream=httpx.ByteStream(body), extensions=extensions)


@lru_cache(20_000)
def _httpx_url(origin: Origin) -> httpx.URL:
    return httpx.URL(f"{origin.scheme}://{origin.authority}")


async def system_dialer(address: str, port: int) -> socket.socket:
    opened = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        opened.setblocking(False)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(opened, (address, port))
    except BaseException:
        opened.close()
        raise
    return opened


class PinnedTransport(httpx.AsyncBaseTransport):
    """Takes what `build_request` makes and raises `AttemptFailed`. It knows no proxy and keeps no cookie."""

    def __init__(
        self, settings: Settings, resolver: Resolver = system_resolver, dialer: Dialer = system_dialer
    ) -> None:
        self._settings = settings
        self._dial = dialer
        self._guard = Guard(settings.address_policy, resolver)
        self._pool = Pool(socket_budget(settings))
        self._tidying: asyncio.TimerHandle | None = None
        # Read now: it takes a while, and needs files that a busy worker may not be able to open.
        self._tls = ssl.create_default_context(cafile=certifi.where())
        self._tls.load_default_certs()
        if settings.ca_bundle:
            self._tls.load_verify_locations(settings.ca_bundle)

    async def __aenter__(self) -> Self:
        self._tidy()
        return self

    async def aclose(self) -> None:
        if self._tidying:
            self._tidying.cancel()
        self._pool.close_idle(longer_than=0)
        await asyncio.sleep(0)  # the loop closes them on its next turn

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url: Url = request.extensions["url"]
        trace: Trace = request.extensions["trace"]
        body: bytes = request.extensions["body"]
        head = _head(url, request.headers, len(body))
        trace.phase, trace.address = Phase.RESOLVING, None
        addresses = await self._guard.addresses(url)
        if idle := self._pool.take(url.origin, addresses):
            try:
                return await self._exchange(idle, head, body, trace)
            except ClosedUnanswered:
                pass  # The receiver closed it while it was idle, which must not cost an attempt.
        try:
            return await self._exchange(await self._connect(url.origin, addresses, trace), head, body, trace)
        except ClosedUnanswered as closed:
            if closed.cause and is_tls_alert(closed.cause):
                raise failures.tls_failed(url.origin, closed.cause) from None
            raise failures.hung_up() from None

    async def _exchange(self, connection: Connection, head: bytes, body: bytes, trace: Trace) -> httpx.Response:
        trace.phase, trace.address = Phase.WAITING, connection.address
        try:
            return await connection.send(head, body)
        except BaseException:
            connection.close()
            raise

    async def _connect(self, origin: Origin, addresses: list[str], trace: Trace) -> Connection:
        patience = self._settings.connect_timeout.total_seconds()
        failed: list[AttemptFailed] = []
        for address in addresses:
            trace.phase, trace.address = Phase.CONNECTING, None
            try:
                async with asyncio.timeout(patience):
                    return await self._open(origin, address, trace)
            except TimeoutError:
                failed.insert(0, failures.out_of_time(trace.phase, origin, patience))
            except OSError as error:
                if trace.phase is Phase.SECURING:
                    raise failures.tls_failed(origin, error) from None
                if failures.is_our_shortage(error, address):
                    self._pool.close_idle(longer_than=0)
                    raise failures.out_of_sockets() from None
                # A refusal says more than an address family that this machine has no route for.
                position = 0 if isinstance(error, ConnectionRefusedError) else len(failed)
                failed.insert(position, failures.cannot_connect(origin, address, error))
        raise failed[0]

    async def _open(self, origin: Origin, address: str, trace: Trace) -> Connection:
        opened = await self._dial(address, origin.port)
        try:
            self._guard.check_peer(address, opened.getpeername()[0])
        except BaseException:
            opened.close()
            raise
        trace.address = address
        secure = origin.scheme == "https"
        if secure:
            trace.phase = Phase.SECURING
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(origin, address, self._settings.max_response_bytes, self._pool.put),
            sock=opened,
            ssl=self._tls if secure else None,
            server_hostname=origin.host.removesuffix(".") if secure else None,
        )
        return connection

    def _tidy(self) -> None:
        self._pool.close_idle()
        self._guard.forget_expired()
        self._tidying = asyncio.get_running_loop().call_later(_TIDY_EVERY, self._tidy)


def _head(url: Url, headers: httpx.Headers, length: int) -> bytes:
    start = f"POST {url.target} HTTP/1.1\r\nhost: {url.origin.authority}\r\ncontent-length: {length}".encode()
    return b"\r\n".join([start, *map(b": ".join, headers.raw), b"\r\n"])
