"""Resolves hosts and vets every address."""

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

Resolver = Callable[[str], Awaitable[Sequence[str]]]

# Long enough to spare a busy endpoint a lookup per request, short enough to follow a failover.
_ANSWER_LIFETIME = 5.0


async def system_resolver(host: str) -> Sequence[str]:
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()

    def look_up() -> None:
        try:
            answer.set_result([str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)])
        except Exception as error:
            answer.set_exception(error)

    # A thread each: a lookup cannot be interrupted, so in a pool a few slow ones would stall all the others.
    threading.Thread(target=look_up, name="lookup", daemon=True).start()
    return await asyncio.wrap_future(answer)


class Guard:
    """Says which addresses a host may be reached at. Answers are kept for a few seconds, and lookups are shared."""

    def __init__(self, policy: AddressPolicy, resolver: Resolver) -> None:
        self._policy = policy
        self._resolver = resolver
        self._vetted: dict[str, tuple[float, list[str]]] = {}
        self._lookups: dict[str, asyncio.Task[list[str] | AttemptFailed]] = {}

    async def addresses(self, host: str) -> list[str]:
        """The only addresses to connect to. One that is refused refuses the host."""
        expires, addresses = self._vetted.get(host, (0, []))
        if time.monotonic() < expires:
            return addresses
        if is_address(host):
            return self._vet(host, [host])
        if host not in self._lookups:
            self._lookups[host] = asyncio.create_task(self._look_up(host))
        # Shared by the host's requests, and shielded so that one's deadline does not end it for the others.
        answer = await asyncio.shield(self._lookups[host])
        if isinstance(answer, AttemptFailed):
            raise type(answer)(answer.code, answer.message)  # a copy, since each request adds its traceback
        return answer

    def check_peer(self, dialled: str, peer: str) -> None:
        """Refuse a connection that arrived elsewhere than it was meant to."""
        if peer == dialled:
            return
        meant, reached = ip_address(dialled), ip_address(peer)
        # 0.0.0.0 and :: stand for this host, and the kernel picks which of its addresses.
        as_meant = carried_ipv4(meant).packed == carried_ipv4(reached).packed or meant.is_unspecified
        if not as_meant or self._policy.refusal(reached):
            raise failures.cannot_pin(dialled, peer)

    def forget_expired(self) -> None:
        now = time.monotonic()
        self._vetted = {host: answer for host, answer in self._vetted.items() if now < answer[0]}

    def keep_only(self, hosts: Container[str]) -> None:
        self._vetted = {host: answer for host, answer in self._vetted.items() if host in hosts}

    async def _look_up(self, host: str) -> list[str] | AttemptFailed:
        try:
            return self._vet(host, await self._resolver(host))
        except AttemptFailed as failure:
            return failure
        except OSError as error:
            if not _sockets_left():
                return failures.out_of_sockets()
            outage = error.errno in (socket.EAI_AGAIN, socket.EAI_FAIL)
            return failures.lookup_failed(host) if outage else failures.unresolved(host)
        finally:
            del self._lookups[host]

    def _vet(self, host: str, answers: Sequence[str]) -> list[str]:
        addresses = list(dict.fromkeys(map(ip_address, answers)))
        if not addresses:
            raise failures.unresolved(host)
        for address in addresses:
            if refusal := self._policy.refusal(address):
                raise failures.blocked(host, str(address), refusal)
        vetted = list(map(str, _alternating(addresses)))
        self._vetted[host] = time.monotonic() + _ANSWER_LIFETIME, vetted
        return vetted


def _alternating(addresses: list[Address]) -> list[Address]:
    """IPv4 and IPv6 in turn, so that a family whose packets are dropped cannot use up the whole deadline."""
    preferred = [address for address in addresses if address.version == addresses[0].version]
    others = [address for address in addresses if address.version != addresses[0].version]
    return list(filter(None, chain.from_iterable(zip_longest(preferred, others))))


def _sockets_left() -> bool:
    # A resolver that cannot open a socket or a file says only that the name is unknown.
    try:
        socket.socket().close()
    except OSError:
        return False
    return True
