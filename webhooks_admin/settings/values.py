"""Parsers for the values of settings. Each takes the value's text, and the setting's name for its error messages."""

import os
import re
import ssl
from collections.abc import Callable
from configparser import ConfigParser
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Invalid, quoted
from ..protocol.addresses import Network
from ..protocol.headers import can_be_sent
from ..values.times import parse_duration

T = TypeVar("T")
Parser = Callable[[str, str], T]

SHORTEST_SECRET = 32
# This matches a placeholder, such as ${NAME}, that a shell, PasteDeploy or a deployment tool should have replaced.
PLACEHOLDER = re.compile(r"\$\{\w.*\}|\$\(\w.*\)|(^|[:/@])\$[A-Z][A-Z0-9_]+($|[:/@])|%\(\w+\)s|\{\{.+\}\}")
BARE_NUMBER = re.compile(r"[\d.]+")
_TWO_UNITS = re.compile(r"(?<![\w.])([\d.]+ *[a-z]+) +(?=([\d.]+ *[a-z]+)\b)", re.IGNORECASE)
_HOST = r"\[[0-9a-f:.]+\]|\*|[\w-]{1,63}(?:\.[\w-]{1,63})*"
LISTEN_ADDRESS = re.compile(rf"(?:http://)?(?:(?P<host>{_HOST})?\s*:\s*)?(?P<port>[0-9]{{1,5}})/?", re.I | re.A)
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
    """Strip surrounding spaces and quotes from a value. Ini files and Docker's env files do not remove quotes."""
    value = value.strip()
    return value[1:-1].strip() if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def text(value: str, name: str) -> str:
    return value


def flag(value: str, name: str) -> bool:
    if value.lower() in ConfigParser.BOOLEAN_STATES:
        return ConfigParser.BOOLEAN_STATES[value.lower()]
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
    """Parse a retention period. Pruned data cannot be restored, so a short period with an unclear unit is refused."""
    duration = parse_duration(value, name)
    if BARE_NUMBER.fullmatch(value) and duration < timedelta(days=1):
        forever = "" if duration else " The longest is 36500d."
        raise Invalid(name, f"{value} has no unit. Write {value}d for days, or {value}s if seconds are meant.{forever}")
    if amount := re.fullmatch(r"([\d.]+) *m", value):
        raise Invalid(name, f"{value} is ambiguous: minutes or months? Write {amount[1]}min, or days as in 180d.")
    return duration


def or_none(parse_value: Parser[T], nothing: Any) -> Parser[T]:
    """Wrap a parser so that the text `none` gives `nothing`. This is how a user clears a sticky setting."""
    return lambda value, name: nothing if value.lower() == "none" else parse_value(value, name)


def list_of(parse_entry: Parser[T]) -> Parser[tuple[T, ...]]:
    def parse(value: str, name: str) -> tuple[T, ...]:
        return tuple(parse_entry(entry, name) for entry in re.split(r"[\s,;]+", value) if entry)

    return parse


def schedule(value: str, name: str) -> tuple[timedelta, ...]:
    # The space in "5 min" must not be read as a separator between two entries.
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


def listen_address(value: str, name: str) -> str:
    match = LISTEN_ADDRESS.fullmatch(value)
    if not (match and 0 < int(match["port"]) <= 65535):
        raise Invalid(name, f"{quoted(value)} is not one HOST:PORT, such as 127.0.0.1:6544.")
    return value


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
    """Parse a colour of three or six hex digits, and return it as `#rrggbb`."""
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
    """Validate a new `secret_key`, and refuse one that looks like an unexpanded variable.

    An existing key is not checked in this way, because a database that was set up with such a key must still open.
    """
    if PLACEHOLDER.search(value):
        raise Invalid(name, "seems to hold a variable, but none is expanded; `openssl rand -hex 32` makes a key.")
    return secret(value, name)
