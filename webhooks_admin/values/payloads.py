"""What a payload must be. It is checked, never rewritten."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import TypeVar

import msgspec

from ..errors import Invalid, TooLarge, quoted

T = TypeVar("T")

MAX_DEPTH = 256
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep."

_SHOWN = 12  # bytes on each side of a fault
_SYNTAX = msgspec.json.Decoder(msgspec.Raw)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
# An escaped backslash and a whole pair are matched only to be passed over.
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
        raise Invalid(field, f"is not valid JSON: {syntax_fault(error, payload)}.") from None


def syntax_fault(error: msgspec.DecodeError, document: bytes) -> str:
    """What is wrong, and what stands there."""
    fault = str(error).removeprefix("JSON is malformed: ").lower()
    if not (place := re.search(r"\(byte (\d+)\)", fault)):
        return fault
    at = int(place[1])
    return f"{fault}, near {quoted(document[max(at - _SHOWN, 0) : at + _SHOWN].decode(errors='ignore'))}"


def decode_json(decoder: msgspec.json.Decoder[T], document: bytes) -> T:
    r"""Also takes half of a surrogate pair, which JSON allows and msgspec does not.

    JavaScript writes `"\ud83d"` for text that was cut inside an emoji, and such an event must not be lost. It stays
    as it is in a `Raw`. In a `str` it becomes a NUL, which no stored text may hold.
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
        memoryview(masked)[:] = document  # each Raw is a view of this buffer
        return decoded


def depths(document: bytes) -> Iterator[int]:
    """How deep the nesting is after each bracket."""
    return accumulate(map(_STEPS.__getitem__, _STRING.sub(b"", document).translate(None, _NOT_BRACKETS)))
