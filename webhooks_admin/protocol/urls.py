"""Parses and validates an endpoint's URL. Saving an endpoint and sending to it use the same parser."""

import re
from base64 import b64encode
from ipaddress import IPv4Address, IPv6Address
from socket import inet_aton
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import idna

from ..errors import Invalid
from ..values.names import clean_text
from .addresses import Address, AddressPolicy, Refusal

MASK = "***"
MAX_URL_LENGTH = 4096

_PORTS = {"http": 80, "https": 443}
_URL = re.compile(
    r"""(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://
        (?:(?P<userinfo>[^/?\#\\]*)@)?
        (?P<host>\[[^]/?\#]*\]?[^:/?\#]*|[^:/?\#]*)(?::(?P<port>[^/?\#]*))?
        (?P<target>(?:[/?][^\#]*)?)(?:\#.*)?""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_PORT = re.compile(r"[0-9]{1,5}")
_IPV6 = re.compile(r"\[[0-9A-Fa-f:.]+\]")
_LABELS = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
# If a password contains / or ?, the apparent host is followed by the rest of the password and then the real host.
_REST_OF_CREDENTIALS = re.compile(r"[/?][^/?=]+@[\w-]+\.[\w-]")
_ESCAPE_CREDENTIALS = "In credentials, write / ? # as %2F %3F %23."
_UNPRINTABLE = re.compile(r"[^!-~]+")


class Origin(NamedTuple):
    scheme: str
    host: str  # ASCII; an IPv6 address has no brackets
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


class Url(NamedTuple):
    """A URL that has passed `parse_url`."""

    origin: Origin
    target: str  # the path and query, as they go on the wire
    literal: Address | None
    userinfo: str
    masked: str  # the URL as it was typed, with its credentials masked
    authority: str
    absolute: str  # without the credentials


def parse_url(text: str) -> Url:
    """Parse an http or https URL, or raise `Invalid`. An error never quotes the URL, which may hold credentials."""
    text = clean_text(text, "url", MAX_URL_LENGTH)
    if _CONTROL.search(text):
        raise Invalid("url", "holds a line break, a tab or another control character.")
    match = _URL.fullmatch(text)
    if not match or (scheme := match["scheme"].lower()) not in _PORTS:
        raise Invalid("url", "must start with https://, as in https://example.com/webhooks.")
    try:
        port = _parse_port(match["port"]) if match["port"] else _PORTS[scheme]
        host, literal = _parse_host(match["host"])
    except Invalid as refusal:
        if "@" not in text[match.end("host") :]:
            raise
        raise Invalid("url", f"{refusal.problem} {_ESCAPE_CREDENTIALS}") from None
    target = "/" + _UNPRINTABLE.sub(lambda part: quote(part[0]), match["target"].removeprefix("/"))
    if userinfo := match["userinfo"] or "":
        # The masked URL is stored and parsed again at sending, and may be longer, so its length is checked too.
        text = clean_text(text[: match.start("userinfo")] + MASK + text[match.end("userinfo") :], "url", MAX_URL_LENGTH)
    origin = Origin(scheme, host, port)
    authority = origin.authority
    return Url(origin, target, literal, userinfo, text, authority, f"{scheme}://{authority}{target}")


def origin_of(url: str) -> str:
    """Return the scheme, host and port of a stored URL as they were typed. The rest of a URL may be a secret."""
    parts = _URL.fullmatch(url)
    return f"{parts['scheme']}://{url[parts.start('host') : parts.start('target')]}" if parts else url and MASK


def target_of(url: str) -> str:
    """Return the path and query of a stored URL, as they were typed."""
    parts = _URL.fullmatch(url)
    return parts["target"] if parts else ""


def _parse_port(text: str) -> int:
    if not (_PORT.fullmatch(text) and 0 < int(text) < 65536):
        raise Invalid("url", "has a port that is not a number from 1 to 65535.")
    return int(text)


def _parse_host(text: str) -> tuple[str, Address | None]:
    address: Address
    try:
        if _IPV6.fullmatch(text):
            address = IPv6Address(text[1:-1])
            return str(address), address
        host = text.lower() if text.isascii() else _to_ascii(text)
        name = host.removesuffix(".")
        if len(name) > 253 or not _LABELS.fullmatch(name):
            raise ValueError
        if not _NUMBER.fullmatch(name.rpartition(".")[2]):
            return host, None
        # The resolver would read 127.1, 0x7f.1 and 2130706433 as addresses, so the guard must too.
        address = IPv4Address(inet_aton(name))
        return str(address), address
    except (ValueError, OSError):
        raise Invalid("url", "has no valid host name or IP address.") from None


def _to_ascii(host: str) -> str:
    """Encode an international host name one label at a time, because `idna` refuses labels with underscores."""
    labels = idna.uts46_remap(host, std3_rules=False).split(".")
    return ".".join(label if label.isascii() else idna.alabel(label).decode() for label in labels)


def is_address(host: str) -> bool:
    """Return whether an `Origin`'s host is an IP address. A host name never ends in a number or contains a colon."""
    return ":" in host or host.rpartition(".")[2].isdecimal()


def check_destination(url: Url, policy: AddressPolicy, allow_http: bool) -> None:
    """Raise `Invalid` if a URL that is being saved could never be sent to, or has badly escaped credentials."""
    if _has_cut_credentials(url):
        problem = f"seems to hold credentials that end early, so the host would be the wrong one. {_ESCAPE_CREDENTIALS}"
        raise Invalid("url", f"{problem} Elsewhere, write @ as %40.")
    if url.origin.scheme == "http" and not allow_http:
        raise Invalid("url", "must start with https://.", hint="Plain http needs the allow_http setting.")
    if refusal := policy.refusal(url.literal) if url.literal else None:
        hints = {
            Refusal.PRIVATE_ADDRESS: "It is a private address that is not in allowed_networks.",
            Refusal.BLOCKED_NETWORK: "It is in blocked_networks.",
        }
        raise Invalid("url", f"points to {url.literal}; use a public address.", hint=hints[refusal])


def _has_cut_credentials(url: Url) -> bool:
    """Return whether an unescaped / ? or # in a password seems to have ended the URL's authority early.

    For example, https://shop:2024#Field9@hooks.example is formally a URL for port 2024 of the host `shop`.
    """
    parts = _URL.fullmatch(url.masked)
    assert parts
    rest = url.masked[parts.start("target") :]
    if rest.startswith("#"):
        return "@" in rest
    # A path or a query may well hold an @, so here the host must look like a user name too.
    like_a_user = (parts["port"] is not None or url.userinfo) and re.fullmatch(r"[\w-]+", url.origin.host)
    return bool(like_a_user and url.origin.host != "localhost" and _REST_OF_CREDENTIALS.match(rest))


def basic_authorization(userinfo: str) -> str:
    """Return the Authorization header for a URL's percent-encoded `user:password`."""
    user, _, password = userinfo.partition(":")
    return "Basic " + b64encode(unquote_to_bytes(user) + b":" + unquote_to_bytes(password)).decode()
