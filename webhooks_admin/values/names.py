"""Validates tenant ids, endpoint uids, event types, subscription patterns and free text, and matches patterns."""

import re
from collections.abc import Iterable, Sequence

from ..errors import Faults, Invalid, quoted

SYSTEM_TENANT = "_system"
MAX_EVENT_TYPES = 1000

_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
# PostgreSQL cannot store a NUL character, and neither database can store a lone surrogate.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Spaces of any kind, control characters, and the characters that reverse the direction of the text after them.
_BREAKS_A_LINE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def clean_name(text: str, field: str) -> str:
    name = text.strip()
    if not is_name(name):
        raise Invalid(field, f"{quoted(text)} must be 1 to 128 letters, digits or _ - . :")
    return name


def clean_uid(text: str | None) -> str | None:
    """Validate and trim an endpoint's uid, and return None if it is blank.

    A uid is used in URL paths in place of the endpoint's id. It therefore must not look like an id, or be `.` or `..`,
    which HTTP clients remove from paths.
    """
    if not (text and text.strip()):
        return None
    if (uid := clean_name(text, "uid")).lower().startswith("ep_") or uid in (".", ".."):
        raise Invalid("uid", f"{quoted(uid)} must not start with ep_, as ids do, nor be . or ..")
    return uid


def clean_text(text: str, field: str, limit: int) -> str:
    text = text.strip()
    if len(text) > limit:
        raise Invalid(field, f"is longer than {limit:,} characters.")
    if _UNSTORABLE.search(text):
        raise Invalid(field, "holds a NUL or a broken character.")
    return text


def one_line(text: str) -> str:
    """Return the text with single spaces in place of whatever could begin another line or disturb this one."""
    return _BREAKS_A_LINE.sub(" ", text).strip()


def clean_patterns(entries: Iterable[str]) -> list[str]:
    """Validate the entries of an endpoint's `event_types`, and return them without blanks and duplicates."""
    patterns = list(dict.fromkeys(filter(None, (entry.strip() for entry in entries))))
    if len(patterns) > MAX_EVENT_TYPES:
        raise Invalid("event_types", f"has more than {MAX_EVENT_TYPES:,} entries; use a pattern such as invoice.*")
    faults = Faults()
    for pattern in patterns:
        with faults.collecting():
            check_pattern(pattern, "event_types")
    faults.raise_any()
    return patterns


def check_pattern(pattern: str, field: str) -> None:
    if pattern != "*" and not is_name(pattern.removesuffix(".*")):
        raise Invalid(field, f"{quoted(pattern)} must be one event type (invoice.paid), a prefix (invoice.*) or *.")


def patterns_matching(event_type: str) -> set[str]:
    """Return every pattern that matches this event type. For `a.b`, these are `*`, `a.*` and `a.b`."""
    return {"*", event_type, *(f"{event_type[:index]}.*" for index, char in enumerate(event_type) if char == ".")}


def wants(patterns: Sequence[str], event_type: str) -> bool:
    """Return whether an endpoint with these patterns subscribes to the event type. No patterns means all types."""
    return not patterns or not patterns_matching(event_type).isdisjoint(patterns)
