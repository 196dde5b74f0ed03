"""Parsers for the values of settings. Each takes the text and the name to blame."""

import os
import re
import ssl
from collections.abc import Callable
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from ..errors import Invalid, quoted
from ..protocol.addresses import Network
from ..protocol.headers import can_be_sent
from ..values.times import parse_duration
from .postgres_url import connection_parameters

T = TypeVar("T")
Parser = Callable[[str, str], T]

SHORTEST_SECRET = 32
# A variable as a shell, Paste or a deployment tool would have replaced it.
PLACEHOLDER = re.compile(r"\$\{\w.*\}|\$\(\w.*\)|(^|[:/@])\$[A-Z][A-Z0-9_]+($|[:/@])|%\(\w+\)s|\{\{.+\}\}")
BARE_NUMBER = re.compile(r"[\d.]+")
_TWO_UNITS = re.compile(r"(?<![\w.])([\d.]+ *[a-z]+) +(?=([\d.]+ *[a-z]+)\b)", re.IGNORECASE)
IMAGE_TYPES = {
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
    ".gif": "image/gif",
}
_LARGEST_IMAGE = 1 << 20


def bare(value: str) -> str:
    """Without the spaces and quotes that people put around values, and that ini files and Docker's env files keep."""
    value = value.strip()
    return value[1:-1].strip() if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def text(value: str, name: str) -> str:
    return value


def flag(value: str, name: str) -> bool:
    if value.lower() in ("true", "yes", "on", "1"):
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise Invalid(name, f"{quoted(value)} is neither true nor false.")


def one_of(*choices: str) -> Parser[str]:
    def parse(value: str, name: str) -> str:
        if value.lower() not in choices:
            raise Invalid(name, f"{quoted(value)} is not one of {', '.join(choices)}.")
        return value.lower()

    return parse


def whole(least: int, most: int) -> Parser[int]:
    def parse(value: str, name: str) -> int:
        digits = re.sub(r"(?<=\d)[,_ ](?=\d{3}(\D|$))", "", value)
        if not (re.fullmatch(r"[0-9]{1,18}", digits) and least <= int(digits) <= most):
            raise Invalid(name, f"{quoted(value)} is not a whole number from {least:,} to {most:,}.")
        return int(digits)

    return parse


def number(least: float, most: float) -> Parser[float]:
    def parse(value: str, name: str) -> float:
        if not (re.fullmatch(r"[0-9]*\.?[0-9]+", value) and least <= float(value) <= most):
            raise Invalid(name, f"{quoted(value)} is not a number from {least:g} to {most:g}, written with a point.")
        return float(value)

    return parse


def positive_duration(value: str, name: str) -> timedelta:
    if not (duration := parse_duration(value, name)):
        raise Invalid(name, "must be longer than 0.")
    return duration


def retention(value: str, name: str) -> timedelta:
    """What is pruned cannot be brought back, so a short one must leave no doubt about its unit."""
    duration = parse_duration(value, name)
    if BARE_NUMBER.fullmatch(value) and duration < timedelta(days=1):
        forever = "" if duration else " The longest is 36500d."
        raise Invalid(name, f"{value} has no unit. Write {value}d for days, or {value}s if seconds are meant.{forever}")
    if amount := re.fullmatch(r"([\d.]+) *m", value):
        raise Invalid(name, f"{value} is ambiguous: minutes or months? Write {amount[1]}min, or days as in 180d.")
    return duration


def or_none(parse_value: Parser[T], nothing: Any) -> Parser[T]:
    """For a setting that is not cleared by leaving it out."""
    return lambda value, name: nothing if value.lower() == "none" else parse_value(value, name)


def list_of(parse_entry: Parser[T]) -> Parser[tuple[T, ...]]:
    def parse(value: str, name: str) -> tuple[T, ...]:
        return tuple(parse_entry(entry, name) for entry in re.split(r"[\s,;]+", value) if entry)

    return parse


def schedule(value: str, name: str) -> tuple[timedelta, ...]:
    # The space in "5 min" separates nothing.
    value = re.sub(r"(?<=\d) +(?=[A-Za-z])", "", value)
    for larger, smaller in _TWO_UNITS.findall(value):
        if parse_duration(larger, name) > parse_duration(smaller, name):
            advice = f"Write {larger}{smaller} for one wait, or {larger}, {smaller} for two."
            raise Invalid(name, f"{quoted(f'{larger} {smaller}')} is ambiguous in a list. {advice}")
    return list_of(parse_duration)(value, name)


def network(value: str, name: str) -> Network:
    try:
        return ip_network(value, strict=False)
    except ValueError:
        raise Invalid(name, f"{quoted(value)} is not an address or a network such as 10.0.0.0/8.") from None


def path(value: str, name: str) -> Path:
    return Path(os.path.expanduser(value)).absolute()


def pem_file(value: str, name: str) -> Path:
    file = path(value, name)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError:
        raise Invalid(name, f"{file} is not a readable file of PEM certificates.") from None
    return file


def image_file(value: str, name: str) -> Path:
    file = path(value, name)
    if "://" in value or file.suffix.lower() not in IMAGE_TYPES:
        raise Invalid(name, f"must be the path of a file that ends in {', '.join(IMAGE_TYPES)}.")
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        raise Invalid(name, f"{file} is not a readable file.")
    if file.stat().st_size > _LARGEST_IMAGE:
        raise Invalid(name, f"{file} is larger than {_LARGEST_IMAGE:,} bytes.")
    return file


def hex_color(value: str, name: str) -> str:
    """As #rrggbb."""
    digits = value.lower().removeprefix("#")
    if not re.fullmatch("([0-9a-f]{3}){1,2}", digits):
        raise Invalid(name, f"{quoted(value)} is not a colour of three or six hex digits, such as #0a7d55.")
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))


def header_value(value: str, name: str) -> str:
    if not can_be_sent(value):
        raise Invalid(name, "must be one line of ASCII, because it is sent as a header.")
    return value


def secret(value: str, name: str) -> str:
    if len(value) < SHORTEST_SECRET:
        raise Invalid(name, f"must have {SHORTEST_SECRET} characters or more; `openssl rand -hex 32` makes one.")
    return value


def new_secret(value: str, name: str) -> str:
    """For a key that is about to be put to use. One that a database has already must go on opening it."""
    if PLACEHOLDER.search(value):
        raise Invalid(name, "seems to hold a variable, but none is expanded; `openssl rand -hex 32` makes a key.")
    return secret(value, name)


def url(*schemes: str) -> Parser[str]:
    """No refusal repeats the URL, which may hold a password."""

    def parse(value: str, name: str) -> str:
        scheme, separator, rest = value.partition("://")
        scheme = re.sub(r"^postgres(ql)?(\+\w+)?$", "postgresql", scheme.lower())
        if not separator or scheme not in schemes:
            raise Invalid(name, f"must start with {' or '.join(f'{scheme}://' for scheme in schemes)}.")
        if not all(map(_well_formed, _one_for_each_host(rest) if scheme == "postgresql" else [value])):
            raise Invalid(name, "is malformed; check the port, and percent-encode / ? # @ in a password.")
        if scheme == "sqlite" and (not rest.startswith("/") or rest in ("/", "/:memory:")):
            raise Invalid(name, "must name a file, as in sqlite:////var/lib/webhooks/webhooks.db.")
        if scheme == "postgresql":
            connection_parameters(f"{scheme}://{rest}", name)
        return f"{scheme}://{rest}"

    return parse


def _one_for_each_host(rest: str) -> list[str]:
    """libpq takes several, as in `user@one:5432,two:5432/name`."""
    credentials, at, hosts = re.split(r"[/?#]", rest)[0].rpartition("@")
    return [f"//{credentials}{at}{host}" for host in hosts.split(",")]


def _well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    # The rest of a password with an @ in it would be taken for the host, and shown in messages.
    return parts.netloc.count("@") < 2


def site(value: str, name: str) -> str:
    address = url("https", "http")(value, name).rstrip("/")
    parts = urlsplit(address)
    if not parts.hostname or parts.query or parts.fragment or parts.username:
        raise Invalid(name, "must be an address such as https://webhooks.example.com.")
    return address


def origin(value: str, name: str) -> str:
    """As a Content Security Policy names a site."""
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
