"""Validates the tags and the trace context that a producer attaches to a message in order to find it again."""

import re
from collections.abc import Sequence

from ..errors import Invalid, quoted
from ..values.names import clean_text

MAX_TAGS = 10
MAX_TAG_LENGTH = 128

# W3C Trace Context. A later version may add fields, and neither id may be all zeros.
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=-|$)")


def clean_tag(text: str, field: str = "tag") -> str:
    tag = clean_text(text, field, MAX_TAG_LENGTH)
    if len(tag.splitlines()) > 1:
        raise Invalid(field, f"{quoted(tag)} must be one line.")
    return tag


def clean_tags(entries: Sequence[str]) -> list[str]:
    """Return the validated tags, without blank and repeated entries."""
    tags = list(dict.fromkeys(filter(None, map(str.strip, entries))))
    if len(tags) > MAX_TAGS:
        raise Invalid("tags", f"there are {len(tags):,}; a message takes at most {MAX_TAGS}.")
    return [clean_tag(tag, "tags") for tag in tags]


def clean_traceparent(text: str) -> str | None:
    """Return the `traceparent`, or None if it is malformed. A fault in tracing must not cause an event to be lost."""
    match = _TRACEPARENT.match(text.strip().lower())
    return match[0] if match else None
