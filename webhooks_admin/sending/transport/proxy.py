"""Tunnels through the egress proxy of `proxy_url`, by HTTP CONNECT or SOCKS5."""

import asyncio
import re
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import python_socks
from python_socks.async_.asyncio import Proxy as SocksProxy

from ...protocol.addresses import AddressPolicy
from ...protocol.outcomes import AttemptFailed, ErrorCode
from ...protocol.urls import Origin, basic_authorization, is_address
from . import failures
from .connection import END_OF_HEAD, MAX_HEAD, STATUS_LINE
from .dialling import Dialer, Direct, system_dialer
from .guard import Guard, Resolver, system_resolver
from .progress import Phase, Progress
from .proxy_answers import SOCKS_NOT_ALLOWED, http_blames_receiver, socks_blames_receiver
from .race import Dialled, first_to_answer

_DEFAULT_PORTS = {"http": 80, "socks5": 1080}
# Any proxy answers these by itself, without connecting anywhere.
_GREETINGS = {"http": b"OPTIONS * HTTP/1.1\r\nHost: proxy\r\n\r\n", "socks5": b"\x05\x01\x00"}
_GREETING_TIMEOUT = 2.0
_CONTENT_LENGTH = re.compile(rb"^content-length:[ \t]*([0-9]{1,9})", re.IGNORECASE | re.MULTILINE)
# How much of a refusal's body is read for its reason, and for how long.
_MAX_BODY, _BODY_TIMEOUT = 512, 0.5


class Forbidden(failures.ProxyError):
    """The proxy's rules forbid this tunnel."""


class InTrouble(failures.ProxyError):
    """The proxy lets us in, but is overloaded or has a fault of its own."""


class Proxy:
    """The way to every host when there is a proxy. It dials nothing but the proxy, whose address is not vetted.

    What goes wrong between us and the proxy is a `proxy` failure, and ours. What goes wrong beyond it is the host's.
    """

    def __init__(
        self,
        url: str,
        guard: Guard,
        resolver: Resolver = system_resolver,
        dialer: Dialer = system_dialer,
        *,
        resolves: bool = False,
    ) -> None:
        self._url = parts = urlsplit(url)
        self._origin = Origin("http", parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme])
        self._to_proxy = Direct(Guard(AddressPolicy(guard=False), resolver), dialer)
        self._guard = guard
        self._resolves = resolves
        self.name = f"The proxy at {_host_and_port(self._origin.host, self._origin.port)}"

    async def addresses(self, host: str) -> list[str]:
        """What the proxy is asked to connect to: vetted addresses or, with `proxy_resolves`, the name."""
        return [host] if self._resolves and not is_address(host) else await self._guard.addresses(host)

    async def dial(self, origin: Origin, address: str, timeout: float | None, progress: Progress) -> Dialled:
        progress.phase = Phase.REACHING_PROXY
        _, opened, deadline = await self._reach(timeout)
        progress.phase = Phase.TUNNELLING
        try:
            try:
                async with asyncio.timeout_at(deadline):
                    await (self._ask_socks if self._url.scheme == "socks5" else self._ask_http)(opened, origin, address)
            except BaseException:
                opened.close()
                raise
        except TimeoutError:
            # Silence is all that we see of a host that drops the proxy's packets, and of a proxy that has frozen.
            if await self._answers():
                raise failures.out_of_time(Phase.TUNNELLING, origin, timeout or 0) from None
            raise self._failed("takes connections but does not answer. Check it, or restart it.") from None
        except OSError:
            raise self._not_a_proxy() from None
        return Dialled(address, opened, deadline)

    async def check(self, timeout: float) -> str | None:
        """Raises unless the proxy lets us in, and returns a warning if it then makes no tunnel.

        It is asked for a tunnel to itself, so that no other host is called.
        """
        try:
            (await self.dial(self._origin, self._origin.host, timeout, Progress())).socket.close()
        except AttemptFailed as failure:
            if not (isinstance(failure, InTrouble) or failure.code in (ErrorCode.CONNECTION, ErrorCode.TIMEOUT)):
                raise
            advice = "Check its logs and its load, and send a test message to see if it lets us out."
            return f"{self.name} answers, but failed to make a trial tunnel to itself. {advice}"
        return None

    async def _reach(self, timeout: float | None) -> Dialled:
        try:
            async with asyncio.timeout(timeout):
                addresses = await self._to_proxy.addresses(self._origin.host)
            return await first_to_answer(
                addresses, lambda one: self._to_proxy.dial(self._origin, one, timeout, Progress())
            )
        except failures.OutOfSockets:
            raise
        except (AttemptFailed, TimeoutError) as error:
            unknown = isinstance(error, AttemptFailed) and error.code is ErrorCode.UNRESOLVED
            fault = "has no address in DNS" if unknown else "cannot be reached"
            raise self._failed(f"{fault}. Check that it is running, and proxy_url.") from None

    async def _answers(self) -> bool:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_GREETING_TIMEOUT):
                with (await self._reach(None)).socket as opened:
                    await loop.sock_sendall(opened, _GREETINGS[self._url.scheme])
                    await loop.sock_recv(opened, 1)
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    async def _ask_http(self, opened: socket.socket, origin: Origin, address: str) -> None:
        """Not by python-socks, which takes whatever one read brings for the whole of the proxy's answer."""
        loop, far_end = asyncio.get_running_loop(), _host_and_port(address, origin.port)
        lines = [f"CONNECT {far_end} HTTP/1.1", f"Host: {far_end}"]
        if userinfo := self._url.netloc.rpartition("@")[0]:
            lines.append(f"Proxy-Authorization: {basic_authorization(userinfo)}")
        await loop.sock_sendall(opened, "\r\n".join([*lines, "\r\n"]).encode())
        head = b""
        while not END_OF_HEAD.search(head) and len(head) < MAX_HEAD and (data := await loop.sock_recv(opened, 4096)):
            head += data
        if not (line := STATUS_LINE.match(head)) or not (end := END_OF_HEAD.search(head)):
            raise self._not_a_proxy()
        if (status := int(line[2])) >= 500:
            head, body = head[: end.end()], head[end.end() :]
            if http_blames_receiver(status, line[3], head, await _start_of_body(opened, head, body)):
                raise failures.beyond_the_proxy(origin, address)
            raise self._in_trouble(str(status))
        if status in (401, 407):
            raise self._failed(f"does not let us in ({status}). Check the credentials in proxy_url.")
        if status == 403:
            raise self._forbidden(origin)
        if not 200 <= status < 300:
            raise self._failed(f"answered {status} and made no tunnel. Check that it allows CONNECT.")

    async def _ask_socks(self, opened: socket.socket, origin: Origin, address: str) -> None:
        user, password = unquote(self._url.username or ""), unquote(self._url.password or "")
        kind, (_, host, port) = python_socks.ProxyType.SOCKS5, self._origin
        try:
            socks = SocksProxy(kind, host, port, user, password, rdns=True, forward=_AlreadyDialled(opened))
            await socks.connect(address, origin.port)
        except python_socks.ProxyError as error:
            if not (reply := error.error_code):
                raise self._failed("does not let us in. Check the credentials in proxy_url, and its scheme.") from None
            if socks_blames_receiver(reply, by_name=not is_address(address)):
                raise failures.beyond_the_proxy(origin, address) from None
            if reply == SOCKS_NOT_ALLOWED:
                raise self._forbidden(origin) from None
            raise self._in_trouble(f"with the SOCKS5 reply {reply:d}") from None

    def _failed(self, fault: str) -> AttemptFailed:
        return failures.ProxyError(ErrorCode.PROXY, f"{self.name} {fault}")

    def _in_trouble(self, answer: str) -> AttemptFailed:
        fault = f"answered {answer} and made no tunnel. Check its logs and its load, and that it allows CONNECT."
        return InTrouble(ErrorCode.PROXY, f"{self.name} {fault}")

    def _forbidden(self, origin: Origin) -> AttemptFailed:
        fault = (
            f"forbids a tunnel to {origin.host} on port {origin.port}. Check its rules for clients, hosts and ports."
        )
        return Forbidden(ErrorCode.PROXY, f"{self.name} {fault}")

    def _not_a_proxy(self) -> AttemptFailed:
        return self._failed(f"hung up, or does not speak {self._url.scheme}. Check its logs, and proxy_url.")


class _AlreadyDialled(SocksProxy):
    """python-socks gets its socket from the proxy before it in a chain. This one hands it ours."""

    def __init__(self, opened: socket.socket) -> None:
        self._opened = opened

    async def connect(self, *args: Any, **kwargs: Any) -> socket.socket:
        return self._opened


async def _start_of_body(opened: socket.socket, head: bytes, body: bytes) -> bytes:
    """Adds to `body`, the part that came with the head. One that is slow or cut short is judged by what has come."""
    wanted = min(int(length[1]), _MAX_BODY) if (length := _CONTENT_LENGTH.search(head)) else 0
    with suppress(OSError):
        async with asyncio.timeout(_BODY_TIMEOUT):
            while len(body) < wanted and (data := await asyncio.get_running_loop().sock_recv(opened, _MAX_BODY)):
                body += data
    return body


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
