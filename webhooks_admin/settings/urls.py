"""Parsers for the settings whose values are URLs. They take the same arguments as the parsers in `values`."""

import re
from urllib.parse import unquote, urlsplit

from ..errors import Invalid, quoted
from . import sentinel_url
from .postgres_url import connection_parameters
from .values import Parser


def url(*schemes: str) -> Parser[str]:
    """Return a parser for URLs with these schemes. Its errors never quote the URL, which may contain a password."""

    def parse(value: str, name: str) -> str:
        scheme, separator, rest = value.partition("://")
        scheme = re.sub(r"^postgres(ql)?(\+\w+)?$", "postgresql", scheme.lower())
        if not separator or scheme not in schemes:
            raise Invalid(name, f"must start with {' or '.join(f'{scheme}://' for scheme in schemes)}.")
        if scheme in sentinel_url.SCHEMES:
            sentinel_url.parse_sentinel_url(f"{scheme}://{rest}", name)
        elif not all(map(_well_formed, _one_for_each_host(rest) if scheme == "postgresql" else [value])):
            raise Invalid(name, "is malformed; check the port, and percent-encode / ? # @ in a password.")
        if scheme == "sqlite" and (not rest.startswith("/") or rest in ("/", "/:memory:")):
            raise Invalid(name, "must name a file, as in sqlite:////var/lib/webhooks/webhooks.db.")
        if scheme == "postgresql":
            connection_parameters(f"{scheme}://{rest}", name)
        return f"{scheme}://{rest}"

    return parse


queue = url("redis", "rediss", *sentinel_url.SCHEMES, "postgresql", "sqlite")


def _one_for_each_host(rest: str) -> list[str]:
    """Split a PostgreSQL URL with several hosts, such as `user@one:5432,two:5432/name`, into a URL for each host."""
    credentials, at, hosts = re.split(r"[/?#]", rest)[0].rpartition("@")
    return [f"//{credentials}{at}{host}" for host in hosts.split(",")]


def _well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    # If a password contains an unescaped @, its second half would be read as the host and appear in messages.
    return parts.netloc.count("@") < 2


def site(value: str, name: str) -> str:
    address = url("https", "http")(value, name).rstrip("/")
    parts = urlsplit(address)
    if not parts.hostname or parts.query or parts.fragment or parts.username:
        raise Invalid(name, "must be an address such as https://webhooks.example.com.")
    return address


def origin(value: str, name: str) -> str:
    """Parse an origin in the form that a Content Security Policy uses, such as `https://*.example.com`."""
    written = value.lower().rstrip("/")
    if not re.fullmatch(r"https?://(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]{1,5})?", written):
        raise Invalid(
            name, f"{quoted(value)} is not like https://app.example.com or https://*.example.com: ASCII, with no path."
        )
    return written


def issuer(value: str, name: str) -> str:
    address = site(value, name).removesuffix("/.well-known/openid-configuration")
    parts = urlsplit(address)
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise Invalid(name, "must start with https://, unless the provider is on this machine.")
    return address


def proxy(value: str, name: str) -> str:
    address = url("http", "socks5")(value, name)
    parts = urlsplit(address)
    if (
        not re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII)
        or parts.path.strip("/")
        or parts.query
        or parts.fragment
    ):
        raise Invalid(name, "must be like http://proxy.example:3128; percent-encode / ? # @ in a password.")
    credentials = (unquote(part or "") for part in (parts.username, parts.password))
    if parts.scheme == "socks5" and parts.username and not all(re.fullmatch(r"[ -~]{1,255}", c) for c in credentials):
        raise Invalid(name, "needs a user and a password of 1 to 255 ASCII characters each for SOCKS5, or neither.")
    return address
