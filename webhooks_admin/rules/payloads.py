"""What a payload must be. It is checked, never rewritten."""

import re
from itertools import accumulate

import msgspec

from ..errors import Invalid, TooLarge

MAX_DEPTH = 256

_SYNTAX = msgspec.json.Decoder(msgspec.Raw)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_payload(payload: bytes, max_bytes: int, field: str = "payload") -> None:
    if len(payload) > max_bytes:
        raise TooLarge(field, f"is {len(payload):,} bytes; the limit is {max_bytes:,} (max_payload_bytes).")
    if is_too_deep(payload):
        raise Invalid(field, f"is nested more than {MAX_DEPTH} levels deep.")
    try:
        payload.decode()
        _SYNTAX.decode(payload)
    except UnicodeDecodeError as error:
        raise Invalid(field, f"is not UTF-8 (byte {error.start}).") from None
    except msgspec.DecodeError as error:
        raise Invalid(field, f"is not valid JSON ({error}).") from None


def is_too_deep(document: bytes, limit: int = MAX_DEPTH) -> bool:
    if document.count(b"[") + document.count(b"{") <= limit:
        return False
    brackets = _STRING.sub(b"", document).translate(None, _NOT_BRACKETS)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > limit
