"""Whom single sign-on lets in, by the entries of `oidc_admins` and `oidc_viewers`."""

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
    """What the provider says of somebody who has logged in there."""

    subject: str
    address: str = ""
    verified: bool = False
    groups: tuple[str, ...] = ()
    username: str = ""
    # Anybody can open a Google account under an address at another mail service. Google calls that address verified
    # for good, even once the mailbox has gone to somebody else. It vouches only for Gmail, and for the accounts of a
    # Workspace, which have the claim `hd`.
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
            (verified is True or verified == "true") and not unvouched,  # some providers send text
            tuple(group for group in (groups if isinstance(groups, list) else [groups]) if isinstance(group, str)),
            username if isinstance(username, str) else "",
            unvouched,
        )

    @property
    def entries(self) -> list[str]:
        """Every entry that would let this person in: their address, its domain and their groups."""
        return (entries_for_address(self.address) if self.verified else []) + [GROUP + name for name in self.groups]


def entries_for_address(address: str) -> list[str]:
    if not _ADDRESS_OR_DOMAIN.fullmatch(address):
        return []
    address = _lowered(address)
    return [address, address[address.index("@") :]]


def role_for(entries: Collection[str], admins: Collection[str], viewers: Collection[str]) -> Role | None:
    """None for somebody who is in neither list."""
    if not set(entries).isdisjoint(admins):
        return Role.ADMIN
    return None if set(entries).isdisjoint(viewers) else Role.READ_ONLY


def parse_entries(text: str, field: str) -> tuple[str, ...]:
    """Addresses and domains in lower case. A group's name is compared as it is written."""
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
    # ASCII letters alone: str.lower() would take the Kelvin sign for a k, and so one mailbox for another.
    return re.sub("[A-Z]+", lambda letters: letters[0].lower(), address)
