"""Opens connections to addresses that the guard has vetted."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial

from ...rules.urls import Origin
from ...settings import Settings
from . import failures
from .connection import Connection
from .guard import Guard
from .pool import Pool
from .progress import Phase, Progress
from .race import Dialled, first_to_answer
from .tls import new_context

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


class Connector:
    """Connects to whichever of a host's addresses answers first, and adds TLS where the origin asks for it."""

    def __init__(self, settings: Settings, guard: Guard, pool: Pool, dialer: Dialer) -> None:
        self._guard = guard
        self._pool = pool
        self._dialer = dialer
        # Made now: it takes a while, and needs files that a busy worker may not be able to open.
        self._context = new_context(settings.ca_bundle)

    async def connect(
        self, origin: Origin, addresses: list[str], timeout: float | None, progress: Progress
    ) -> Connection:
        """Each address has `timeout` seconds, from its dialling to the end of its handshake."""
        context = self._context if origin.scheme == "https" else None
        while True:
            progress.phase, progress.address = Phase.CONNECTING, None
            dialled = await first_to_answer(addresses, partial(self._dial, origin, timeout))
            progress.phase, progress.address = Phase.SECURING if context else Phase.CONNECTING, dialled.address
            try:
                return await self._set_up(origin, dialled, context)
            except TimeoutError:
                if not (addresses := [address for address in addresses if address != dialled.address]):
                    raise failures.out_of_time(progress.phase, origin, timeout or 0) from None
            except OSError as error:
                raise (failures.tls_failed(origin, error) if context else failures.hung_up(error)) from None

    async def _dial(self, origin: Origin, timeout: float | None, address: str) -> Dialled:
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
                self._pool.close_idle(longer_than=0)
                raise failures.out_of_sockets() from None
            raise failures.cannot_connect(origin, address, error) from None
        return Dialled(address, opened, limit.when())

    async def _set_up(self, origin: Origin, dialled: Dialled, context: ssl.SSLContext | None) -> Connection:
        async with asyncio.timeout_at(dialled.deadline):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(origin, dialled.address, self._pool.put),
                sock=dialled.socket,
                ssl=context,
                server_hostname=origin.host.removesuffix(".") if context else None,
            )
        return connection
