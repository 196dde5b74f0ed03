"""Opens connections to addresses that the guard has allowed."""

import asyncio
import ssl
from functools import partial

from ...protocol.urls import is_address
from ...settings import Settings
from . import failures
from .connection import Connection, Route
from .pool import Pool
from .progress import Phase, Progress
from .proxy import Proxy
from .sockets import ConnectedSocket, Direct, connect_to_any
from .tls import Contexts


class Connector:
    """Connects to whichever of a host's addresses answers first, and starts TLS if the origin is https."""

    def __init__(self, settings: Settings, network: Direct | Proxy, pool: Pool) -> None:
        self._network = network
        self._pool = pool
        self.contexts = Contexts(settings)

    async def connect(
        self, route: Route, addresses: list[str], timeout: float | None, progress: Progress
    ) -> Connection:
        """Open a connection. Each address has `timeout` seconds to connect and to finish the TLS handshake."""
        origin, progress.phase = route.origin, Phase.CONNECTING
        context = await self.contexts.get(route.tls, progress) if origin.scheme == "https" else None
        connect = partial(self._network.connect, origin, timeout=timeout, progress=progress)
        while True:
            progress.phase, progress.address = Phase.CONNECTING, None
            try:
                connected = await connect_to_any(addresses, connect)
            except failures.OutOfSockets:
                self._pool.close_idle(longer_than=0)
                raise
            progress.phase = Phase.SECURING if context else Phase.CONNECTING
            progress.address = connected.address if is_address(connected.address) else None
            try:
                return await self._set_up(route, connected, context, progress.address)
            except TimeoutError:
                if not (addresses := [address for address in addresses if address != connected.address]):
                    raise failures.out_of_time(progress.phase, origin, timeout or 0) from None
            except OSError as error:
                if route.tls and isinstance(error, ssl.SSLCertVerificationError):
                    self.contexts.discard(route.tls)  # its directory of trusted roots may have been deleted
                raise (failures.tls_failed(origin, error) if context else failures.hung_up(error)) from None

    async def _set_up(
        self, route: Route, connected: ConnectedSocket, context: ssl.SSLContext | None, address: str | None
    ) -> Connection:
        async with asyncio.timeout_at(connected.deadline):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(route, address, self._pool.put),
                sock=connected.socket,
                ssl=context,
                server_hostname=route.origin.host.removesuffix(".") if context else None,
            )
        return connection
