"""Provides a request's default headers, and validates the headers that an endpoint adds."""

import re
from collections.abc import Mapping
from functools import cache
from urllib.parse import quote

from ..errors import Faults, Invalid, quoted

MAX_HEADERS = 50
MAX_HEADER_BYTES = 16384

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t\x20-\x7e]*")
_FRAMING = {
    "host",
    "content-length",
    "content-digest",
    "content-encoding",
    "transfer-encoding",
    "connection",
    "upgrade",
}
_SIGNING = ("webhook-", "signature")


@cache
def default_headers(user_agent: str | None, app_name: str) -> Mapping[str, str]:
    return {
        "Content-Type": "application/json",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
        "User-Agent": user_agent or f"{quote(app_name, safe=bytes(range(0x20, 0x7F)))} Webhooks",
    }


def overridden(headers: Mapping[str, str], by: Mapping[str, str]) -> dict[str, str]:
    """Merge two sets of headers. Where both have a name, in any letter case, the value in `by` is used."""
    replaced = set(map(str.lower, by))
    return {name: value for name, value in headers.items() if name.lower() not in replaced} | dict(by)


def can_be_sent(value: str) -> bool:
    return _VALUE.fullmatch(value) is not None


def can_carry_a_signature(name: str, value: str) -> bool:
    name = name.lower()
    return bool(_NAME.fullmatch(name)) and can_be_sent(value) and (name not in _FRAMING or name == "content-digest")


def clean_signature_header(given: str | None) -> str | None:
    if not (name := (given or "").strip()):
        return None
    if not _NAME.fullmatch(name) or len(name) > 255:
        raise Invalid("signature_header", "is not a header name; use letters, digits and hyphens, with no colon.")
    if name.lower() in _FRAMING or name.lower().startswith("webhook-"):
        raise Invalid("signature_header", f"{quoted(name)} frames the request or starts with webhook-; choose another.")
    return name


def clean_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Validate and trim an endpoint's own headers. An error never quotes a header's value, which may be a secret."""
    if len(headers) > MAX_HEADERS:
        raise Invalid("headers", f"there are more than {MAX_HEADERS}.")
    cleaned: dict[str, str] = {}
    faults = Faults()
    for name, value in headers.items():
        name, value = name.strip(), value.strip()
        if not name and not value:
            continue
        if not _NAME.fullmatch(name):
            # The user may have pasted a whole header line as the name, so only its first word is quoted.
            shown = quoted(re.sub(r"(?s)([\s:=]).+", r"\1…", name))
            faults.add("headers", f"{shown} is not a header name; use letters, digits and hyphens, with no colon.")
        elif name.lower() in _FRAMING or name.lower().startswith(_SIGNING):
            faults.add("headers", f"{quoted(name)} frames or signs the request, so the sender sets it.")
        elif name.lower() in map(str.lower, cleaned):
            faults.add("headers", f"{quoted(name)} is given twice; letter case makes no difference.")
        elif not can_be_sent(value):
            faults.add("headers", f"the value of {quoted(name)} must be one line of printable ASCII.")
        cleaned[name] = value
    if sum(len(name) + len(value) for name, value in cleaned.items()) > MAX_HEADER_BYTES:
        faults.add("headers", f"together they are longer than {MAX_HEADER_BYTES:,} bytes.")
    faults.raise_any()
    return cleaned
