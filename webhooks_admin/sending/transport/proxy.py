"""Opens tunnels through the egress proxy that `proxy_url` names, with HTTP CONNECT or SOCKS5."""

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
from .guard import Guard, Resolver, system_resolver
from .progress import Phase, Progress
from .proxy_answers import SOCKS_NOT_ALLOWED, http_blames_receiver, http_forbids, socks_blames_receiver
from .sockets import ConnectedSocket, Direct, SocketOpener, connect_to_any, open_socket

_DEFAULT_PORTS = {"http": 80, "socks5": 1080}
# A proxy answers these requests without connecting to another host, so they show whether it is responsive.
_GREETINGS = {"http": b"OPTIONS * HTTP/1.1\r\nHost: proxy\r\n\r\n", "socks5": b"\x05\x01\x00"}
_GREETING_TIMEOUT = 2.0
_CONTENT_LENGTH = re.compile(rb"^content-length:[ \t]*([0-9]{1,9})", re.IGNORECASE | re.MULTILINE)
# The body of a proxy's error reply may give the reason. It is read up to this many bytes, for this many seconds.
_MAX_BODY, _BODY_TIMEOUT = 512, 0.5


class Forbidden(failures.ProxyError):
    """The proxy's rules forbid this tunnel."""


class ProxyFault(failures.ProxyError):
    """The proxy accepted the credentials, but is overloaded or has an internal error."""


class Proxy:
    """Connects to hosts through the proxy. It opens sockets only to the proxy, whose address the guard does not check.

    A failure between this worker and the proxy has the error code `proxy`, and does not count against the endpoint.
    A failure between the proxy and the receiver gets the code that it would have without a proxy.
    """

    def __init__(
        self,
        url: str,
        guard: Guard,
        resolver: Resolver = system_resolver,
        opener: SocketOpener = open_socket,
        *,
        resolves: bool = False,
    ) -> None:
        self._url = parts = urlsplit(url)
        self._origin = Origin("http", parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme])
        self._to_proxy = Direct(Guard(AddressPolicy(guard=False), resolver), opener)
        self._guard = guard
        self._resolves = resolves
        self.name = f"The proxy at {_host_and_port(self._origin.host, self._origin.port)}"

    async def addresses(self, host: str, progress: Progress) -> list[str]:
        """Return what to ask the proxy to connect to: the allowed addresses, or with `proxy_resolves` the name."""
        return [host] if self._resolves and not is_address(host) else await self._guard.addresses(host, progress)

    async def connect(self, origin: Origin, address: str, timeout: float | None, progress: Progress) -> ConnectedSocket:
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
            # Either the receiver drops the proxy's packets or the proxy has frozen. A second connection tells which.
            if await self._is_responsive():
                raise failures.out_of_time(Phase.TUNNELLING, origin, timeout or 0) from None
            raise self._failed("takes connections but does not answer. Check it, or restart it.") from None
        except OSError:
            raise self._not_a_proxy() from None
        return ConnectedSocket(address, opened, deadline)

    async def check(self, timeout: float) -> str | None:
        """Test the proxy by asking it for a tunnel to itself, so that no other host is contacted.

        Raise if the proxy cannot be reached or refuses the request. Return a warning if it tries and fails.
        """
        try:
            (await self.connect(self._origin, self._origin.host, timeout, Progress())).socket.close()
        except AttemptFailed as failure:
            if not (isinstance(failure, ProxyFault) or failure.code in (ErrorCode.CONNECTION, ErrorCode.TIMEOUT)):
                raise
            advice = "Check its logs and its load, and send a test message to see if it lets us out."
            return f"{self.name} answers, but failed to make a trial tunnel to itself. {advice}"
        return None

    async def _reach(self, timeout: float | None) -> ConnectedSocket:
        try:
            async with asyncio.timeout(timeout):
                addresses = await self._to_proxy.addresses(self._origin.host, Progress())
            return await connect_to_any(
                addresses, lambda one: self._to_proxy.connect(self._origin, one, timeout, Progress())
            )
        except failures.OutOfSockets:
            raise
        except (AttemptFailed, TimeoutError) as error:
            unknown = isinstance(error, AttemptFailed) and error.code is ErrorCode.UNRESOLVED
            fault = "has no address in DNS" if unknown else "cannot be reached"
            raise self._failed(f"{fault}. Check that it is running, and proxy_url.") from None

    async def _is_responsive(self) -> bool:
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
        """Send CONNECT and read the reply. python-socks is not used, because it expects the reply in a single read."""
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
        head, body = head[: end.end()], head[end.end() :]
        if (status := int(line[2])) >= 500:
            if http_blames_receiver(status, line[3], head, await _start_of_body(opened, head, body)):
                raise failures.beyond_the_proxy(origin, address)
            raise self._proxy_fault(str(status))
        if http_forbids(status, head):
            raise self._forbidden(origin)
        if status in (401, 407):
            raise self._failed(f"does not let us in ({status}). Check the credentials in proxy_url.")
        if not 200 <= status < 300:
            raise self._failed(f"answered {status} and made no tunnel. Check that it allows CONNECT.")

    async def _ask_socks(self, opened: socket.socket, origin: Origin, address: str) -> None:
        user, password = unquote(self._url.username or ""), unquote(self._url.password or "")
        kind, (_, host, port) = python_socks.ProxyType.SOCKS5, self._origin
        try:
            socks = SocksProxy(kind, host, port, user, password, rdns=True, forward=_AlreadyConnected(opened))
            await socks.connect(address, origin.port)
        except python_socks.ProxyError as error:
            if not (reply := error.error_code):
                raise self._failed("does not let us in. Check the credentials in proxy_url, and its scheme.") from None
            if socks_blames_receiver(reply, by_name=not is_address(address)):
                raise failures.beyond_the_proxy(origin, address) from None
            if reply == SOCKS_NOT_ALLOWED:
                raise self._forbidden(origin) from None
            raise self._proxy_fault(f"with the SOCKS5 reply {reply:d}") from None

    def _failed(self, fault: str) -> AttemptFailed:
        return failures.ProxyError(ErrorCode.PROXY, f"{self.name} {fault}")

    def _proxy_fault(self, answer: str) -> AttemptFailed:
        fault = f"answered {answer} and made no tunnel. Check its logs and its load, and that it allows CONNECT."
        return ProxyFault(ErrorCode.PROXY, f"{self.name} {fault}")

    def _forbidden(self, origin: Origin) -> AttemptFailed:
        fault = (
            f"forbids a tunnel to {origin.host} on port {origin.port}. Check its rules for clients, hosts and ports."
        )
        return Forbidden(ErrorCode.PROXY, f"{self.name} {fault}")

    def _not_a_proxy(self) -> AttemptFailed:
        return self._failed(f"hung up, or does not speak {self._url.scheme}. Check its logs, and proxy_url.")


class _AlreadyConnected(SocksProxy):
    """Hands an open socket to python-socks, which accepts one only from the previous proxy in a chain of proxies."""

    def __init__(self, opened: socket.socket) -> None:
        self._opened = opened

    async def connect(self, *args: Any, **kwargs: Any) -> socket.socket:
        return self._opened


async def _start_of_body(opened: socket.socket, head: bytes, body: bytes) -> bytes:
    """Return `body`, which arrived with the headers, plus as much more of the body as arrives soon."""
    wanted = min(int(length[1]), _MAX_BODY) if (length := _CONTENT_LENGTH.search(head)) else 0
    with suppress(OSError):
        async with asyncio.timeout(_BODY_TIMEOUT):
            while len(body) < wanted and (data := await asyncio.get_running_loop().sock_recv(opened, _MAX_BODY)):
                body += data
    return body


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
