"""Reads a POST's body, if it is one that our own forms could have sent."""

import re
from collections.abc import Mapping

from ....errors import Invalid, TooLarge
from ...request import Request

_URLENCODED = re.compile(r"application/x-www-form-urlencoded(;\s*charset=utf-8)?", re.IGNORECASE)


def posted_fields(request: Request, limit: int | None = None) -> Mapping[str, str]:
    """Empty for any other body, which is not parsed at all."""
    # A form can hold a payload and a schema, and percent-encoding triples their size.
    limit = limit or 3 * (request.store.settings.max_payload_bytes + (1 << 20))
    if (request.content_length or 0) > limit:
        raise TooLarge("form", f"may hold {limit:,} bytes at most; go back and shorten it.")
    if request.method != "POST" or not (
        request.content_length and _URLENCODED.fullmatch(request.headers.get("Content-Type", ""))
    ):
        return {}
    try:
        return request.POST
    except OSError:  # the sender went away
        raise Invalid("form", "arrived only in part, so nothing was changed. Send it again.") from None
