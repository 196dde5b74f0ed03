"""Restores the client's address, scheme and host on a request that came through a reverse proxy."""

import re
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from pyramid.config import Configurator
from pyramid.registry import Registry
from pyramid.request import Request
from pyramid.response import Response
from pyramid.tweens import INGRESS

from ..protocol.addresses import Network

Handler = Callable[[Request], Response]
Environ = dict[str, Any]

_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?", re.I | re.A)
# Some proxies add the client's port.
_WITH_PORT = re.compile(r"\[(.*)\](?::[0-9]+)?|([0-9.]+):[0-9]+")


def includeme(config: Configurator) -> None:
    config.add_tween(f"{__name__}.proxy_tween", under=INGRESS)


def proxy_tween(handler: Handler, registry: Registry) -> Handler:
    settings = registry.runtime.store.settings
    public = urlsplit(settings.public_url) if settings.public_url else None

    def tween(request: Request) -> Response:
        environ = request.environ
        # The headers are removed, so that no later code, such as WebOb's `client_addr`, can trust them unchecked.
        forwarded = [environ.pop(f"HTTP_X_FORWARDED_{name}", "") for name in ("FOR", "PROTO", "HOST")]
        if any(forwarded) and _is_trusted(_address(environ.get("REMOTE_ADDR", "")), settings.trusted_proxies):
            _apply_forwarded(environ, settings.trusted_proxies, *forwarded)
        if public:
            _apply_public_url(environ, public)
        return handler(request)

    return tween


def _apply_forwarded(environ: Environ, proxies: Sequence[Network], hops: str, schemes: str, hosts: str) -> None:
    # Each proxy appends its peer's address, so the list is read from the right. The first untrusted address is the
    # client, and the client may have made up everything to the left of it.
    for hop in map(_address, reversed(hops.split(","))):
        if hop:
            environ["REMOTE_ADDR"] = str(hop)
        if not _is_trusted(hop, proxies):
            break
    if (scheme := _last(schemes).lower()) in ("http", "https"):
        environ["wsgi.url_scheme"] = scheme
    if _HOST.fullmatch(host := _last(hosts)):
        environ["HTTP_HOST"] = host


def _apply_public_url(environ: Environ, public: SplitResult) -> None:
    environ["wsgi.url_scheme"], environ["HTTP_HOST"] = public.scheme, public.netloc.lower()
    if public.path:
        # The proxy may or may not have cut the prefix off.
        environ["SCRIPT_NAME"] = prefix = unquote(public.path, "latin-1")
        if f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
            environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"


def _last(entries: str) -> str:
    return entries.rpartition(",")[2].strip()


def _address(text: str) -> IPv4Address | IPv6Address | None:
    match = _WITH_PORT.fullmatch(text := text.strip())
    try:
        address = ip_address(match[1] or match[2] if match else text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_trusted(address: IPv4Address | IPv6Address | None, proxies: Sequence[Network]) -> bool:
    return address is not None and any(address in network for network in proxies)
