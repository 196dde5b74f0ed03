"""The address guard, which resolves host names and refuses addresses that webhooks must not be sent to."""

import asyncio
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from concurrent.futures import Future
from ipaddress import ip_address
from itertools import chain, zip_longest

from ...protocol.addresses import Address, AddressPolicy, carried_ipv4
from ...protocol.outcomes import AttemptFailed
from ...protocol.urls import is_address
from . import failures
from .progress import Progress
from .shared_tasks import SharedTasks

Resolver = Callable[[str], Awaitable[Sequence[str]]]

MAX_LOOKUPS = 256  # under way in one worker
# An answer is kept for this many seconds, which saves a lookup for each request and still follows a failover quickly.
_ANSWER_LIFETIME = 5.0


async def system_resolver(host: str) -> Sequence[str]:
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()

    def look_up() -> None:
        try:
            answer.set_result([str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)])
        except Exception as error:
            answer.set_exception(error)

    # A lookup cannot be interrupted, and a pool's threads would delay the exit of the process. `Guard` limits them.
    threading.Thread(target=look_up, name="lookup", daemon=True).start()
    return await asyncio.wrap_future(answer)


class Guard:
    """Decides which addresses a host may be reached at. It caches answers briefly, and limits concurrent lookups."""

    def __init__(self, policy: AddressPolicy, resolver: Resolver, max_lookups: int = MAX_LOOKUPS) -> None:
        self._policy = policy
        self._resolver = resolver
        self._allowed: dict[str, tuple[float, list[str]]] = {}
        self._lookups = SharedTasks(self._look_up, max_lookups)

    async def addresses(self, host: str, progress: Progress) -> list[str]:
        """Return the host's addresses in the order in which to try them. Raise if any of them is not allowed."""
        if addresses := self._cached(host):
            return addresses
        if is_address(host):
            return self._check(host, [host])
        lookup = await self._lookups.start(host, progress)
        answer = await lookup
        if isinstance(answer, AttemptFailed):
            raise type(answer)(answer.code, answer.message)  # a copy, because each request adds its own traceback
        return answer

    def check_peer(self, address: str, peer: str) -> None:
        """Raise if a socket that was opened to `address` reports another address as its `peer`."""
        if peer == address:
            return
        meant, reached = ip_address(address), ip_address(peer)
        # 0.0.0.0 and :: mean this machine, and the kernel replaces them with one of its addresses.
        as_meant = carried_ipv4(meant).packed == carried_ipv4(reached).packed or meant.is_unspecified
        if not as_meant or self._policy.refusal(reached):
            raise failures.cannot_pin(address, peer)

    def forget_expired(self) -> None:
        now = time.monotonic()
        self._allowed = {host: answer for host, answer in self._allowed.items() if now < answer[0]}

    def keep_only(self, hosts: Container[str]) -> None:
        self._allowed = {host: answer for host, answer in self._allowed.items() if host in hosts}

    def _cached(self, host: str) -> list[str] | None:
        expires, addresses = self._allowed.get(host, (0, None))
        return addresses if time.monotonic() < expires else None

    async def _look_up(self, host: str) -> list[str] | AttemptFailed:
        try:
            return self._cached(host) or self._check(host, await self._resolver(host))
        except AttemptFailed as failure:
            return failure
        except OSError as error:
            if not _sockets_left():
                return failures.out_of_sockets()
            outage = error.errno in (socket.EAI_AGAIN, socket.EAI_FAIL)
            return failures.lookup_failed(host) if outage else failures.unresolved(host)

    def _check(self, host: str, answers: Sequence[str]) -> list[str]:
        addresses = list(dict.fromkeys(map(ip_address, answers)))
        if not addresses:
            raise failures.unresolved(host)
        for address in addresses:
            if refusal := self._policy.refusal(address):
                raise failures.blocked(host, str(address), refusal)
        allowed = list(map(str, _alternating(addresses)))
        self._allowed[host] = time.monotonic() + _ANSWER_LIFETIME, allowed
        return allowed


def _alternating(addresses: list[Address]) -> list[Address]:
    """Alternate IPv4 and IPv6 addresses, so that a family whose packets are dropped cannot use up the deadline."""
    preferred = [address for address in addresses if address.version == addresses[0].version]
    others = [address for address in addresses if address.version != addresses[0].version]
    return list(filter(None, chain.from_iterable(zip_longest(preferred, others))))


def _sockets_left() -> bool:
    # When the system's resolver cannot open a socket or a file, it reports only that the name is unknown.
    try:
        socket.socket().close()
    except OSError:
        return False
    return True
