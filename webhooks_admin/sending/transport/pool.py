"""Keeps idle connections. A connection is reused only for the origin and the `Tls` that it was opened with."""

import resource
import time
from collections import OrderedDict
from collections.abc import Container

from ...settings import Settings
from .connection import Connection, Route

_IDLE_LIFETIME = 30.0


class Pool:
    """Holds up to `size` idle connections. When it is full, it closes the connection that has been idle longest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._by_route: dict[Route, dict[Connection, None]] = {}
        self._idle_since: OrderedDict[Connection, float] = OrderedDict()

    def take(self, route: Route, allowed: Container[str]) -> Connection | None:
        """Remove and return an idle connection of `route` to one of the `allowed` addresses, if there is one.

        The most recently used connection is chosen, so that spare connections stay idle and are closed.
        """
        while idle := self._by_route.get(route):
            connection, _ = idle.popitem()
            del self._idle_since[connection]
            if not idle:
                del self._by_route[route]
            if not connection.closed and (connection.address or route.origin.host) in allowed:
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
    """Return how many requests a worker may have in flight.

    The same number of connections may be idle, so the result is at most half of the process's open-file limit.
    """
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(settings.max_in_flight, (files - _RESERVED_FILES) // 2))
