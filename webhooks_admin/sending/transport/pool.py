"""Idle connections. Each serves only the host name and the `Tls` that it was opened with."""

import resource
import time
from collections import OrderedDict
from collections.abc import Container

from ...settings import Settings
from .connection import Connection, Route

_IDLE_LIFETIME = 30.0


class Pool:
    """Holds up to `size` idle connections, and closes the one that has waited longest to make room."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._by_route: dict[Route, dict[Connection, None]] = {}
        self._idle_since: OrderedDict[Connection, float] = OrderedDict()

    def take(self, route: Route, vetted: Container[str]) -> Connection | None:
        """The one used last, so that the surplus after a burst grows old and is closed."""
        while idle := self._by_route.get(route):
            connection, _ = idle.popitem()
            del self._idle_since[connection]
            if not idle:
                del self._by_route[route]
            if not connection.closed and (connection.address or route.origin.host) in vetted:
                return connection
            connection.close()
        return None

    def put(self, connection: Connection) -> None:
        self._by_route.setdefault(connection.route, {})[connection] = None
        self._idle_since[connection] = time.monotonic()
        if len(self._idle_since) > self._size:
            self._close_oldest()

    def close_idle(self, longer_than: float = _IDLE_LIFETIME) -> None:
        now = time.monotonic()
        while self._idle_since and now - next(iter(self._idle_since.values())) >= longer_than:
            self._close_oldest()

    def keep_only(self, routes: Container[Route]) -> None:
        for connection in [each for each in self._idle_since if each.route not in routes]:
            self._close(connection)

    def _close_oldest(self) -> None:
        self._close(next(iter(self._idle_since)))

    def _close(self, connection: Connection) -> None:
        del self._idle_since[connection]
        idle = self._by_route[connection.route]
        del idle[connection]
        if not idle:
            del self._by_route[connection.route]
        connection.close()


_RESERVED_FILES = 128


def socket_budget(settings: Settings) -> int:
    """Requests in flight. As many connections again may be idle, so it is at most half the open-file limit."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(settings.max_in_flight, (files - _RESERVED_FILES) // 2))
