"""Validates a tenant's name, contacts and limits, for the API and the console alike."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypedDict

from ..errors import Faults, Invalid
from ..settings.schema import MAX_ENDPOINTS, MAX_RATE_LIMIT
from ..values.mail_addresses import clean_mail_address
from ..values.names import clean_text
from ..values.times import LONGEST

MAX_NAME_LENGTH = 200
MAX_CONTACTS = 5
SHORTEST_RETENTION = timedelta(hours=1)

# Line breaks, other control characters, and the characters that reverse the direction of the text after them.
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Fields(TypedDict, total=False):
    """The fields of a tenant that can be set. For each limit, None means that the setting applies."""

    name: str | None
    contact_emails: Iterable[str] | None
    publish_limit_per_minute: int | None
    rate_limit_per_minute: int | None
    max_endpoints: int | None
    payload_retention: int | None  # In seconds.


def clean_value(value: Any, field: str) -> Any:
    """Return the value of one of the `Fields` as it is stored, or raise `Invalid`."""
    match field:
        case "name":
            return _clean_name(value or "")
        case "contact_emails":
            return _clean_contacts(value or ())
        case _ if value is None:
            pass
        case "max_endpoints":
            if not 1 <= value <= MAX_ENDPOINTS:
                raise Invalid(field, f"must be from 1 to {MAX_ENDPOINTS:,}.")
        case "payload_retention":
            if not SHORTEST_RETENTION.total_seconds() <= value <= LONGEST.total_seconds():
                raise Invalid(field, "must be from an hour (3,600 seconds) to 100 years.")
        case _:
            if not 0 <= value <= MAX_RATE_LIMIT:
                raise Invalid(field, f"must be from 0 (no limit) to {MAX_RATE_LIMIT:,}.")
    return value


def _clean_name(text: str) -> str | None:
    name = clean_text(text, "name", MAX_NAME_LENGTH)
    if _NOT_IN_A_NAME.search(name):
        raise Invalid("name", "must be one line, with no control characters.")
    return name or None


def _clean_contacts(entries: Iterable[str]) -> list[str]:
    """Return the addresses without blanks, and without those that repeat an earlier one in any letter case."""
    addresses: dict[str, str] = {}
    faults = Faults()
    for entry in filter(None, map(str.strip, entries)):
        with faults.collecting():
            address = clean_mail_address(entry, "contact_emails")
            addresses.setdefault(address.lower(), address)
        if len(addresses) + len(faults.found) > MAX_CONTACTS:
            faults.add("contact_emails", f"takes at most {MAX_CONTACTS} addresses.")
            break
    faults.raise_any()
    return list(addresses.values())
