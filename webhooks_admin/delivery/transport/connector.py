"""Opens connections to addresses that the guard has vetted."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable

import certifi

from ...rules.outcomes import AttemptFailed
from ...rules.urls import Origin
from ...settings import Settings
from . import failures
from .connection import Connection
from .guard import Guard
from .pool import Pool
from .progress import Phase, Progress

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
    """Dials a host's addresses until one answers, and adds TLS where the origin asks for it."""

    def __init__(self, settings: Settings, guard: Guard, pool: Pool, dialer: Dialer) -> None:
        self._guard = guard
        self._pool = pool
        self._dial = dialer
        # Read now: it takes a while, and needs files that a busy worker may not be able to open.
        self._tls = ssl.create_default_context(cafile=certifi.where())
        self._tls.load_default_certs()
        if settings.ca_bundle:
            self._tls.load_verify_locations(settings.ca_bundle)

    async def connect(
        self, origin: Origin, addresses: list[str], timeout: float | None, progress: Progress
    ) -> Connection:
        failed: list[AttemptFailed] = []
        for address in addresses:
            progress.phase, progress.address = Phase.CONNECTING, None
            try:
                async with asyncio.timeout(timeout):
                    return await self._open(origin, address, progress)
            except TimeoutError:
                failed.insert(0, failures.out_of_time(progress.phase, origin, timeout or 0))
            except OSError as error:
                if progress.phase is Phase.SECURING:
                    raise failures.tls_failed(origin, error) from None
                if failures.is_our_shortage(error, address):
                    self._pool.close_idle(longer_than=0)
                    raise failures.out_of_sockets() from None
                # A refusal says more than an address family that this machine has no route for.
                position = 0 if isinstance(error, ConnectionRefusedError) else len(failed)
                failed.insert(position, failures.cannot_connect(origin, address, error))
        raise failed[0]

    async def _open(self, origin: Origin, address: str, progress: Progress) -> Connection:
        opened = await self._dial(address, origin.port)
        try:
            self._guard.check_peer(address, opened.getpeername()[0])
        except BaseException:
            opened.close()
            raise
        progress.address = address
        secure = origin.scheme == "https"
        if secure:
            progress.phase = Phase.SECURING
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(origin, address, self._pool.put),
            sock=opened,
            ssl=self._tls if secure else None,
            server_hostname=origin.host.removesuffix(".") if secure else None,
        )
        return connection
