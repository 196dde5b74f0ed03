"""Opens connections to addresses that the guard has vetted."""

import asyncio
import ssl
from functools import partial

from ...protocol.urls import is_address
from ...settings import Settings
from . import failures
from .connection import Connection, Route
from .dialling import Direct
from .pool import Pool
from .progress import Phase, Progress
from .proxy import Proxy
from .race import Dialled, first_to_answer
from .tls import Contexts


class Connector:
    """Connects to whichever of a host's addresses answers first, and adds TLS where the origin asks for it."""

    def __init__(self, settings: Settings, way_out: Direct | Proxy, pool: Pool) -> None:
        self._way_out = way_out
        self._pool = pool
        self.contexts = Contexts(settings)

    async def connect(
        self, route: Route, addresses: list[str], timeout: float | None, progress: Progress
    ) -> Connection:
        """Each address has `timeout` seconds, from its dialling to the end of its handshake."""
        origin, progress.phase = route.origin, Phase.CONNECTING
        context = await self.contexts.get(route.tls) if origin.scheme == "https" else None
        dial = partial(self._way_out.dial, origin, timeout=timeout, progress=progress)
        while True:
            progress.phase, progress.address = Phase.CONNECTING, None
            try:
                dialled = await first_to_answer(addresses, dial)
            except failures.OutOfSockets:
                self._pool.close_idle(longer_than=0)
                raise
            progress.phase = Phase.SECURING if context else Phase.CONNECTING
            progress.address = dialled.address if is_address(dialled.address) else None
            try:
                return await self._set_up(route, dialled, context, progress.address)
            except TimeoutError:
                if not (addresses := [address for address in addresses if address != dialled.address]):
                    raise failures.out_of_time(progress.phase, origin, timeout or 0) from None
            except OSError as error:
                raise (failures.tls_failed(origin, error) if context else failures.hung_up(error)) from None

    async def _set_up(
        self, route: Route, dialled: Dialled, context: ssl.SSLContext | None, address: str | None
    ) -> Connection:
        async with asyncio.timeout_at(dialled.deadline):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(route, address, self._pool.put),
                sock=dialled.socket,
                ssl=context,
                server_hostname=route.origin.host.removesuffix(".") if context else None,
            )
        return connection
