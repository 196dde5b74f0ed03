"""Validates payloads: their size, their nesting depth and their JSON syntax. A payload is never modified."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import TypeVar

import msgspec

from ..errors import Invalid, TooLarge, quoted

T = TypeVar("T")

MAX_DEPTH = 256
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep."

_SHOWN = 12  # An error message quotes this many bytes on each side of a syntax error.
_SYNTAX = msgspec.json.Decoder(msgspec.Raw)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
# Only group 1 is a lone surrogate. Escaped backslashes and complete surrogate pairs are matched so that the search
# skips them.
_HALF_SURROGATE = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)


def check_payload(payload: bytes, max_bytes: int, field: str = "payload") -> None:
    if len(payload) > max_bytes:
        problem = f"is {len(payload):,} bytes; the limit is {max_bytes:,}."
        raise TooLarge(field, problem, hint="The setting is max_payload_bytes.")
    if payload.count(b"[") + payload.count(b"{") > MAX_DEPTH and max(depths(payload), default=0) > MAX_DEPTH:
        raise Invalid(field, TOO_DEEP)
    try:
        payload.decode()
        decode_json(_SYNTAX, payload)
    except UnicodeDecodeError as error:
        raise Invalid(field, f"is not UTF-8 (byte {error.start}).") from None
    except msgspec.DecodeError as error:
        raise Invalid(field, f"is not valid JSON: {describe_syntax_error(error, payload)}.") from None


def describe_syntax_error(error: msgspec.DecodeError, document: bytes) -> str:
    """Describe a JSON syntax error, and quote the text around it. msgspec gives the position only in its message."""
    fault = str(error).removeprefix("JSON is malformed: ").lower()
    if not (place := re.search(r"\(byte (\d+)\)", fault)):
        return fault
    at = int(place[1])
    return f"{fault}, near {quoted(document[max(at - _SHOWN, 0) : at + _SHOWN].decode(errors='ignore'))}"


def decode_json(decoder: msgspec.json.Decoder[T], document: bytes) -> T:
    r"""Decode JSON with msgspec, but also accept a lone surrogate escape, which JSON allows and msgspec refuses.

    JavaScript writes `"\ud83d"` for text that was cut inside an emoji, and such an event must not be lost. In a `Raw`
    field the escape is kept as it is. In a `str` field it becomes a NUL character, which `clean_text` later refuses.
    """
    try:
        return decoder.decode(document)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        masked = bytearray(document)
        for escape in _HALF_SURROGATE.finditer(document):
            if escape[1]:
                masked[escape.start() : escape.end()] = rb"\u0000"
        decoded = decoder.decode(masked)
        memoryview(masked)[:] = document  # Each Raw is a view of this buffer, so this restores its original bytes.
        return decoded


def depths(document: bytes) -> Iterator[int]:
    """Yield the nesting depth of a JSON document after each bracket that is not inside a string."""
    return accumulate(map(_STEPS.__getitem__, _STRING.sub(b"", document).translate(None, _NOT_BRACKETS)))
