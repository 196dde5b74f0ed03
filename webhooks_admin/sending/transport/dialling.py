"""Gets a socket to one of a host's addresses."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from ...protocol.urls import Origin
from . import failures
from .guard import Guard
from .progress import Phase, Progress
from .race import Dialled

Dialer = Callable[[str, int], Awaitable[socket.socket]]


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


class Direct:
    """The way to a host without a proxy. `Proxy` has the same two methods."""

    def __init__(self, guard: Guard, dialer: Dialer) -> None:
        self._guard = guard
        self._dialer = dialer
        self.addresses = guard.addresses

    async def dial(self, origin: Origin, address: str, timeout: float | None, progress: Progress) -> Dialled:
        try:
            async with asyncio.timeout(timeout) as limit:
                opened = await self._dialer(address, origin.port)
            try:
                self._guard.check_peer(address, opened.getpeername()[0])
            except BaseException:
                opened.close()
                raise
        except TimeoutError:
            raise failures.out_of_time(Phase.CONNECTING, origin, timeout or 0) from None
        except OSError as error:
            if failures.is_our_shortage(error, address):
                raise failures.out_of_sockets() from None
            raise failures.cannot_connect(origin, address, error) from None
        return Dialled(address, opened, limit.when())
