"""Parsers for the settings of mail to customers. They take the same arguments as the parsers in `values`."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from ..errors import Invalid, quoted
from ..values.mail_addresses import clean_mail_address
from .urls import url

TENANT_FIELD = "{tenant}"

_PORTS = {"smtp": 587, "smtps": 465}
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::(\d{1,5}))?/?", re.ASCII)
_NAME_AND_ADDRESS = re.compile(r'"?([^<>]*?)"? *<([^<>]*)>')


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    implicit_tls: bool  # whether the connection begins with TLS, instead of turning it on with STARTTLS
    user: str = field(repr=False)
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Mailbox:
    name: str
    address: str

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]

    def __str__(self) -> str:
        return f"{self.name} <{self.address}>" if self.name else self.address


def server(value: str, name: str) -> MailServer:
    """Parse `smtp_url`. No error quotes it, since it may contain a password.

    Such a URL has no path, so everything before its last @ is credentials. A user that is a mail address, or a password
    with a slash, therefore works without percent-encoding.
    """
    scheme, _, rest = value.partition("://")
    if (scheme := scheme.lower()) not in _PORTS:
        raise Invalid(name, "must start with smtp:// or smtps://.")
    credentials, _, place = rest.rpartition("@")
    found = _HOST_AND_PORT.fullmatch(place.lower())
    if not found or not 0 < (port := int(found[3] or _PORTS[scheme])) < 65536:
        raise Invalid(name, "must be like smtp://USER:PASSWORD@smtp.example.com:587, with nothing after the port.")
    user, password = map(unquote, credentials.partition(":")[::2])
    if credentials and not all(re.fullmatch("[ -~]+", part) for part in (user, password)):
        raise Invalid(name, "needs both a user and a password, in ASCII, or neither.")
    return MailServer(found[1] or found[2], port, scheme == "smtps", user, password)


def mailbox(value: str, name: str) -> Mailbox:
    """Parse `hooks@shop.example` or `Shop <hooks@shop.example>`."""
    if not value.isprintable():
        raise Invalid(name, f"{quoted(value)} must be one line of text.")
    named = _NAME_AND_ADDRESS.fullmatch(value)
    return Mailbox(named[1] if named else "", clean_mail_address(named[2] if named else value, name))


def link(value: str, name: str) -> str:
    address = url("https", "http")(value, name)
    if not urlsplit(address).hostname or re.search(r'[\s{}<>"]', address.replace(TENANT_FIELD, "")):
        raise Invalid(name, f"must be like https://app.example.com/{TENANT_FIELD}/webhooks, with no other placeholder.")
    return address
