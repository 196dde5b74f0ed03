"""Recognises renderings that are certain to be quick, so that a worker can do them without a helper process.

Passing a payload to a helper process and back costs several times as much as rendering a typical template. A *simple*
template only inserts values: it has no statements, no calls, no operator but `~`, and no filter but one `tojson` at the
end of a tag. Its work is therefore bounded by the size of the payload, multiplied by how often it names `payload`.
"""

import re

from .filters import max_values
from .templates import Rendering

_MAX_LENGTH = 2048  # characters of the template
_MAX_BYTES, _MAX_VALUES = 64 << 10, 2000  # for all uses of the payload together, which is about a millisecond of work

_STRING = r"""(?:"[^"\\]*+"|'[^'\\]*+')"""
_LOOKUP = rf"(?:\.[A-Za-z]\w*+|\[(?:[0-9]{{1,9}}|{_STRING})\])"
_VALUE = rf"(?:{_STRING}|(?:payload|event_type|message_id|timestamp|tenant){_LOOKUP}{{0,8}}+)"
_JOINED = rf"{_VALUE}(?:\s*+~\s*+{_VALUE}){{0,8}}+"
_TAG = rf"\{{\{{-?\s*+(?:{_JOINED}|\(\s*+{_JOINED}\s*+\))\s*+(?:\|\s*+tojson\s*+)?-?\}}\}}"
_TEXT = r"[^{]++|\{(?![{%#])"
_SIMPLE = re.compile(rf"(?:{_TEXT}|{_TAG})*+", re.ASCII)


def is_simple(template: str) -> bool:
    return len(template) <= _MAX_LENGTH and _SIMPLE.fullmatch(template) is not None


def is_cheap(rendering: Rendering) -> bool:
    """Return whether the payload is small enough for a simple template to be rendered in the worker's own process."""
    payload, uses = rendering.payload, rendering.template.count("payload") or 1
    return uses * len(payload) <= _MAX_BYTES and uses * max_values(payload) <= _MAX_VALUES


def max_output(template: str, payload_size: int, limit: int) -> int:
    """Return the most bytes that a template can make of a payload. That is `limit` unless the template is simple."""
    if not is_simple(template):
        return limit
    # JSON escapes a character of a literal in at most 6 bytes. A payload grows at most 1.5 times by being written with
    # spaces, and 2 times by being quoted. No other variable is longer than 255 characters of ASCII.
    values = template.count("{{") + template.count("~")
    return min(limit, 6 * len(template) + 3 * payload_size * template.count("payload") + 257 * values)
