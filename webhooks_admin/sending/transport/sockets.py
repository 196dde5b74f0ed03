"""Opens a TCP socket to one of a host's addresses."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ...protocol.outcomes import SENDING_SIDE_ERRORS, AttemptFailed
from ...protocol.urls import Origin
from . import failures
from .guard import Guard
from .progress import Phase, Progress

SocketOpener = Callable[[str, int], Awaitable[socket.socket]]

_NEXT_ADDRESS_AFTER = 0.25  # seconds


class ConnectedSocket(NamedTuple):
    address: str
    socket: socket.socket
    deadline: float | None  # when the connect timeout ends, by the event loop's clock; it covers the TLS handshake too


async def open_socket(address: str, port: int) -> socket.socket:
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
    """Connects to hosts when no proxy is configured. `Proxy` offers the same two methods, `addresses` and `connect`."""

    def __init__(self, guard: Guard, opener: SocketOpener) -> None:
        self._guard = guard
        self._open = opener
        self.addresses = guard.addresses

    async def connect(self, origin: Origin, address: str, timeout: float | None, progress: Progress) -> ConnectedSocket:
        try:
            async with asyncio.timeout(timeout) as limit:
                opened = await self._open(address, origin.port)
            try:
                self._guard.check_peer(address, opened.getpeername()[0])
            except BaseException:
                opened.close()
                raise
        except TimeoutError:
            raise failures.out_of_time(Phase.CONNECTING, origin, timeout or 0) from None
        except OSError as error:
            if failures.is_local_shortage(error, address):
                raise failures.out_of_sockets() from None
            raise failures.cannot_connect(origin, address, error) from None
        return ConnectedSocket(address, opened, limit.when())


async def connect_to_any(
    addresses: Sequence[str], connect: Callable[[str], Awaitable[ConnectedSocket]]
) -> ConnectedSocket:
    """Try the addresses with overlapping connections, as RFC 8305 (Happy Eyeballs) does, and return the first to open.

    Each address is tried a quarter of a second after the previous address, or as soon as a connection has failed.
    The versions of this algorithm in asyncio and aiohappyeyeballs cannot open a tunnel through a proxy.
    """
    if len(addresses) == 1:
        return await connect(addresses[0])
    untried = list(reversed(addresses))
    running: set[asyncio.Future[ConnectedSocket]] = set()
    failed: list[AttemptFailed] = []
    try:
        while untried or running:
            if untried:
                running.add(asyncio.ensure_future(connect(untried.pop())))
            pause = _NEXT_ADDRESS_AFTER if untried else None
            done, _ = await asyncio.wait(running, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                running.remove(task)
                try:
                    return task.result()
                except AttemptFailed as failure:
                    failed.append(failure)
        raise min(failed, key=_most_informative_first)
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(_close_if_open)


def _most_informative_first(failure: AttemptFailed) -> tuple[bool, bool]:
    # "No route" and a proxy's refusal often mean only that IPv6 is unavailable, so any other failure is reported first.
    return isinstance(failure, failures.Unreachable), failure.code in SENDING_SIDE_ERRORS


def _close_if_open(task: asyncio.Future[ConnectedSocket]) -> None:
    if not task.cancelled() and not task.exception():
        task.result().socket.close()
