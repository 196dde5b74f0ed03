"""Reads the body of a POST safely, by accepting only URL-encoded UTF-8 forms of a limited size."""

import re
from collections.abc import Mapping

from ....errors import Invalid, TooLarge
from ...request import Request

_URLENCODED = re.compile(r"application/x-www-form-urlencoded(;\s*charset=utf-8)?", re.IGNORECASE)


def posted_fields(request: Request, limit: int | None = None) -> Mapping[str, str]:
    """Return the posted form's fields, or raise `TooLarge` if the body is longer than `limit` bytes.

    A body that is not a URL-encoded UTF-8 form is not parsed, and gives an empty mapping.
    """
    # A form can contain an example payload and a JSON Schema, and percent-encoding can triple their size.
    limit = limit or 3 * (request.store.settings.max_payload_bytes + (1 << 20))
    if (request.content_length or 0) > limit:
        raise TooLarge("form", f"may hold {limit:,} bytes at most; go back and shorten it.")
    if request.method != "POST" or not (
        request.content_length and _URLENCODED.fullmatch(request.headers.get("Content-Type", ""))
    ):
        return {}
    try:
        return request.POST
    except OSError:  # the client disconnected before it had sent the whole body
        raise Invalid("form", "arrived only in part, so nothing was changed. Send it again.") from None
