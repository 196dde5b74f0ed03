"""Decides who may log in with single sign-on, and in which role.

The settings `oidc_admins`, `oidc_viewers` and `oidc_support` are each a list of entries. An entry is an email address,
an `@domain` or a `group:NAME`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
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
    SUPPORT = "support"  # read-only, and sees no payload or reply either
    READ_ONLY = "read-only"
    ADMIN = "admin"

    @property
    def in_words(self) -> str:
        """Describe the role in words that complete the sentence "Ada is ..."."""
        return {"support": "a support operator", "read-only": "read-only", "admin": "an admin"}[self]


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
    has_groups_claim: bool = False
    # In these two cases the provider left claims out, so a missing group or address proves nothing.
    has_too_many_groups: bool = False
    lacks_userinfo: bool = False

    @classmethod
    def from_claims(
        cls, claims: Mapping[str, Any], groups_claim: str = "groups", *, lacks_userinfo: bool = False
    ) -> "Person":
        address, username = claims.get("email"), claims.get("preferred_username")
        groups = find_claim(claims, groups_claim)
        # Entra replaces more than 200 groups with a pointer to its own API.
        pointer = find_claim(claims, f"_claim_names.{groups_claim}") or claims.get(f"has{groups_claim}")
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
            has_groups_claim=groups is not None,
            has_too_many_groups=groups is None and bool(pointer),
            lacks_userinfo=lacks_userinfo,
        )

    @property
    def entries(self) -> list[str]:
        """Every entry that matches this person: their address and its domain, if verified, and their groups."""
        return (entries_for_address(self.address) if self.verified else []) + [GROUP + name for name in self.groups]

    def may_also_match(self, listed: Iterable[str]) -> bool:
        """Return whether a claim that the provider left out could have matched one of the `listed` entries."""
        groups_unknown = self.has_too_many_groups or (self.lacks_userinfo and not self.has_groups_claim)
        address_unknown = self.lacks_userinfo and not self.verified
        return any(
            groups_unknown
            if entry.startswith(GROUP)
            else address_unknown and (not self.address or entry in entries_for_address(self.address))
            for entry in listed
        )


def find_claim(claims: Mapping[str, Any], name: str) -> Any:
    """Return the claim of this name, or else the nested one that the name's dots lead to, or else None."""
    outer, _, rest = name.partition(".")
    if name not in claims and isinstance(claims.get(outer), Mapping):
        return find_claim(claims[outer], rest)
    return claims.get(name)


def entries_for_address(address: str) -> list[str]:
    if not _ADDRESS_OR_DOMAIN.fullmatch(address):
        return []
    address = _lowered(address)
    return [address, address[address.index("@") :]]


def role_for(
    entries: Collection[str], admins: Collection[str], viewers: Collection[str], support: Collection[str] = ()
) -> Role | None:
    """Return the role of a person who is matched by `entries`, or None if no list has any of those entries.

    `admins` always wins. Between the other two lists, the more specific entry wins, so that either list can make an
    exception from a whole domain in the other. A tie gives the support role, which sees less.
    """
    if not set(entries).isdisjoint(admins):
        return Role.ADMIN
    as_viewer, as_support = (max(map(_specificity, set(entries) & set(one)), default=0) for one in (viewers, support))
    if as_viewer > as_support:
        return Role.READ_ONLY
    return Role.SUPPORT if as_support else None


def _specificity(entry: str) -> int:
    return 1 if entry.startswith("@") else 2 if entry.startswith(GROUP) else 3


def has_groups(listed: Iterable[str]) -> bool:
    return any(entry.startswith(GROUP) for entry in listed)


def parse_entries(text: str, field: str) -> tuple[str, ...]:
    """Parse a list of entries. Addresses and domains become lower case; group names keep their case."""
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
