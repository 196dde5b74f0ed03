"""The transport itself: vet the host, reuse or open a connection to a vetted address, send."""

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
from .dialling import Dialer, Direct, system_dialer
from .guard import Guard, Resolver, system_resolver
from .pool import Pool, socket_budget
from .progress import Phase, Progress
from .proxy import Proxy
from .request import WireRequest

_TIDY_EVERY = 5.0
# A round trip to anywhere. A receiver that hangs up later than this may have worked on the request.
_AT_ONCE = 0.5


class PinnedTransport(httpx.AsyncBaseTransport):
    """An httpx transport for HTTP/1.1 whose connections are pinned to the addresses that the guard has vetted.

    It reads httpx's request extensions `target` and `timeout` (`connect` and `read`), and our own `tls` and `progress`.
    A request's body is read whole before it is sent; a reply's is streamed.
    """

    def __init__(
        self, settings: Settings, resolver: Resolver = system_resolver, dialer: Dialer = system_dialer
    ) -> None:
        self._timeouts = {"connect": settings.connect_timeout.total_seconds()}
        self._guard = Guard(settings.address_policy, resolver)
        self._pool = Pool(socket_budget(settings))
        self._way_out: Direct | Proxy = Direct(self._guard, dialer)
        if settings.proxy_url:
            self._way_out = Proxy(settings.proxy_url, self._guard, resolver, dialer, resolves=settings.proxy_resolves)
        self._connector = Connector(settings, self._way_out, self._pool)
        self._tidying: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        self._tidy()
        return self

    async def aclose(self) -> None:
        if self._tidying:
            self._tidying.cancel()
        self._pool.close_idle(longer_than=0)
        await asyncio.sleep(0)  # the loop closes them on its next turn

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, extensions = request.url, request.extensions
        route = _route(url.scheme, url.raw_host, url.port, extensions.get("tls"))
        timeouts = extensions.get("timeout", self._timeouts)
        body = request.read() if isinstance(request.stream, httpx.ByteStream) else await request.aread()
        outgoing = WireRequest.of(request, body, timeouts.get("read"))
        progress: Progress = extensions.get("progress") or Progress()

        progress.phase, progress.address = Phase.RESOLVING, None
        addresses = await self._way_out.addresses(route.origin.host)
        if idle := self._pool.take(route, addresses):
            # The receiver may have given it up while it was idle, which must not cost an attempt.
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


@lru_cache(20_000)
def _route(scheme: str, host: bytes, port: int | None, tls: Tls | None) -> Route:
    """Through our own parser, which reads a host such as 0x7f.1 as the address that it is."""
    if scheme not in ("http", "https"):
        raise httpx.UnsupportedProtocol("The URL must start with http:// or https://.")
    name = f"[{host.decode()}]" if b":" in host else host.decode()
    try:
        return Route(parse_url(f"{scheme}://{name}:{'' if port is None else port}").origin, tls)
    except Invalid as refusal:
        raise httpx.ConnectError(f"The URL {refusal.problem}") from None
