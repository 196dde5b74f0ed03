"""Decides who may log in with single sign-on, and in which role, from the settings `oidc_admins` and `oidc_viewers`.

Each of those settings is a list of entries. An entry is an email address, an `@domain` or a `group:NAME`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ..errors import Invalid, quoted

GROUP = "group:"

_ENTRY = re.compile(r"""group: *(?:"[^"]*"|'[^']*')|(?:group: *)?[^\s,;]+""", re.IGNORECASE)
_ADDRESS_OR_DOMAIN = re.compile(r"[^@\s*<>\"]*@[\w-]+(\.[\w-]+)*")

_GOOGLE_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_GMAIL_DOMAINS = ("@gmail.com", "@googlemail.com")


class Role(StrEnum):
    READ_ONLY = "read-only"
    ADMIN = "admin"


@dataclass(frozen=True)
class Person:
    """A user's identity, as the OpenID Connect provider reports it after a login."""

    subject: str
    address: str = ""
    verified: bool = False
    groups: tuple[str, ...] = ()
    username: str = ""
    # Anybody can open a Google account with an address at another mail service, and Google keeps reporting that address
    # as verified even after the mailbox has passed to somebody else. This field is true for such accounts. Only Gmail
    # addresses and Workspace accounts, which have the claim `hd`, can be trusted.
    unvouched_by_google: bool = False

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any]) -> "Person":
        address, groups, username = (claims.get(name) for name in ("email", "groups", "preferred_username"))
        address = address if isinstance(address, str) else ""
        verified = claims.get("email_verified")
        is_hosted_by_google = claims.get("hd") or _lowered(address).endswith(_GMAIL_DOMAINS)
        unvouched = claims.get("iss") in _GOOGLE_ISSUERS and not is_hosted_by_google
        return cls(
            str(claims["sub"]),
            address,
            (verified is True or verified == "true") and not unvouched,  # Some providers send the boolean as a string.
            tuple(group for group in (groups if isinstance(groups, list) else [groups]) if isinstance(group, str)),
            username if isinstance(username, str) else "",
            unvouched,
        )

    @property
    def entries(self) -> list[str]:
        """Every entry that matches this person: their address and its domain, if verified, and their groups."""
        return (entries_for_address(self.address) if self.verified else []) + [GROUP + name for name in self.groups]


def entries_for_address(address: str) -> list[str]:
    if not _ADDRESS_OR_DOMAIN.fullmatch(address):
        return []
    address = _lowered(address)
    return [address, address[address.index("@") :]]


def role_for(entries: Collection[str], admins: Collection[str], viewers: Collection[str]) -> Role | None:
    """Return the role of a person who is matched by `entries`, or None if neither list has any of those entries."""
    if not set(entries).isdisjoint(admins):
        return Role.ADMIN
    return None if set(entries).isdisjoint(viewers) else Role.READ_ONLY


def parse_entries(text: str, field: str) -> tuple[str, ...]:
    """Parse `oidc_admins` or `oidc_viewers`. Addresses and domains become lower case; group names keep their case."""
    return tuple(_clean_entry(entry, field) for entry in _ENTRY.findall(text))


def _clean_entry(entry: str, field: str) -> str:
    if entry.lower().startswith(GROUP) and (name := entry[len(GROUP) :].strip().strip("\"'")):
        return GROUP + name
    if _ADDRESS_OR_DOMAIN.fullmatch(address := re.sub(r"^\*@", "@", entry)):
        return _lowered(address)
    raise Invalid(
        field,
        f"{quoted(entry)} is not like ada@example.com, @example.com or group:NAME. "
        'Write a name with spaces as group:"On call".',
    )


def _lowered(address: str) -> str:
    # Only ASCII letters are changed. str.lower() would turn the Kelvin sign into "k", which would make two different
    # mailboxes equal.
    return re.sub("[A-Z]+", lambda letters: letters[0].lower(), address)
