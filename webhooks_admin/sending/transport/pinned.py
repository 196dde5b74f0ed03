"""The httpx transport, which checks a host's addresses, reuses or opens a connection and sends the request."""

import asyncio
import time
from collections.abc import Set
from functools import lru_cache
from typing import Self

import httpx

from ...errors import Invalid
from ...protocol.certificates import Tls
from ...protocol.urls import parse_url
from ...settings import Settings
from . import failures
from .connection import ClosedUnanswered, Connection, Route
from .connector import Connector
from .guard import MAX_LOOKUPS, Guard, Resolver, system_resolver
from .pool import Pool, socket_budget
from .progress import Phase, Progress
from .proxy import Proxy
from .request import WireRequest
from .sockets import Direct, SocketOpener, open_socket

_TIDY_EVERY = 5.0
# A request is sent again if a reused connection closes within this many seconds, which is enough for any round trip.
# A receiver that closes the connection later may have processed the request.
_AT_ONCE = 0.5


class PinnedTransport(httpx.AsyncBaseTransport):
    """An httpx transport for HTTP/1.1 that connects only to the very addresses that the address guard has checked.

    It supports httpx's request extensions `target` and `timeout` (`connect` and `read`), and adds `tls` and `progress`.
    A request's body is read completely before it is sent. A reply's body is streamed.
    """

    def __init__(
        self, settings: Settings, resolver: Resolver = system_resolver, opener: SocketOpener = open_socket
    ) -> None:
        self._timeouts = {"connect": settings.connect_timeout.total_seconds()}
        # One lookup is reserved for the proxy's own name.
        self._guard = Guard(settings.address_policy, resolver, MAX_LOOKUPS - bool(settings.proxy_url))
        self._pool = Pool(socket_budget(settings))
        self._network: Direct | Proxy = Direct(self._guard, opener)
        if settings.proxy_url:
            self._network = Proxy(settings.proxy_url, self._guard, resolver, opener, resolves=settings.proxy_resolves)
        self._connector = Connector(settings, self._network, self._pool)
        self._tidying: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        self._tidy()
        return self

    async def aclose(self) -> None:
        if self._tidying:
            self._tidying.cancel()
        self._pool.close_idle(longer_than=0)
        await asyncio.sleep(0)  # the event loop closes the sockets in its next iteration

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        route, extensions = _route_of(request), request.extensions
        timeouts = extensions.get("timeout", self._timeouts)
        body = request.read() if isinstance(request.stream, httpx.ByteStream) else await request.aread()
        outgoing = WireRequest.of(request, body, timeouts.get("read"))
        progress: Progress = extensions.get("progress") or Progress()

        progress.phase, progress.address = Phase.RESOLVING, None
        addresses = await self._network.addresses(route.origin.host, progress)
        if idle := self._pool.take(route, addresses):
            # The receiver may have closed the connection while it was idle, and that must not cost an attempt.
            sent_at = time.monotonic()
            try:
                response = await _exchange(idle, outgoing, progress)
            except ClosedUnanswered as closed:
                if time.monotonic() - sent_at > _AT_ONCE:
                    raise failures.hung_up(closed.cause) from None
            else:
                if response.status_code != 408 or time.monotonic() - sent_at > _AT_ONCE:
                    return response
                idle.close()
        connection = await self._connector.connect(route, addresses, timeouts.get("connect"), progress)
        try:
            return await _exchange(connection, outgoing, progress)
        except ClosedUnanswered as closed:
            raise failures.unanswered(route.origin, closed.cause) from None

    async def prepare(self, request: httpx.Request, progress: Progress) -> None:
        """Build the request's TLS context and look up its host, so that sending it right afterwards need not wait."""
        route = _route_of(request)
        if route.origin.scheme == "https":
            await self._connector.contexts.get(route.tls, progress)
        progress.phase = Phase.RESOLVING
        await self._network.addresses(route.origin.host, progress)
        progress.phase = Phase.UNKNOWN

    def keep_only(self, routes: Set[Route]) -> None:
        """Close the idle connections, and drop the certificates and addresses, that none of `routes` uses."""
        self._pool.keep_only(routes)
        self._connector.contexts.keep_only({route.tls for route in routes})
        self._guard.keep_only({route.origin.host for route in routes})
        _route.cache_clear()

    def _tidy(self) -> None:
        self._pool.close_idle()
        self._guard.forget_expired()
        self._tidying = asyncio.get_running_loop().call_later(_TIDY_EVERY, self._tidy)


async def _exchange(connection: Connection, outgoing: WireRequest, progress: Progress) -> httpx.Response:
    progress.phase, progress.address = Phase.WAITING, connection.address
    try:
        reply = connection.send(outgoing)
        return await (reply if outgoing.read_timeout is None else failures.within(outgoing.read_timeout, reply))
    except BaseException:
        connection.close()
        raise


def _route_of(request: httpx.Request) -> Route:
    url = request.url
    return _route(url.scheme, url.raw_host, url.port, request.extensions.get("tls"))


@lru_cache(20_000)
def _route(scheme: str, host: bytes, port: int | None, tls: Tls | None) -> Route:
    """Parse the origin again with `parse_url`, which unlike httpx recognises a host such as 0x7f.1 as an address."""
    if scheme not in ("http", "https"):
        raise httpx.UnsupportedProtocol("The URL must start with http:// or https://.")
    name = f"[{host.decode()}]" if b":" in host else host.decode()
    try:
        return Route(parse_url(f"{scheme}://{name}:{'' if port is None else port}").origin, tls)
    except Invalid as refusal:
        raise httpx.ConnectError(f"The URL {refusal.problem}") from None
