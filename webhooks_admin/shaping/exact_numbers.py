"""Carries a payload's numbers through a template unchanged, although MiniJinja has only floats and 128-bit ints."""

import json
import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

_LONGEST_INTEGER = 38  # digits that always fit in 128 bits
_LARGEST_FLOAT = 1e308
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_INTEGER = b"0" * 16  # `_is_small_integer` is true for every integer with fewer digits
_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(repr(number)))  # the hook is for `_Number`


class ExactNumbers:
    """Parses a payload for one rendering, and prints its numbers exactly as the payload spelled them.

    When a template reads a number, MiniJinja converts it to a float. This class remembers the original text of each
    such float, and prints that text in the float's place. It sets `rounded` if a conversion lost digits. The caller
    then renders again with a `nudge`, which moves those floats slightly, to see whether the lost digits matter.
    """

    def __init__(self, nudge: int = 0) -> None:
        self.rounded = False
        self._nudge = nudge
        self._payload: Any = None
        self._texts: dict[float, str] = {}

    def parse(self, payload: bytes) -> Any:
        # Most payloads have no long integer, and parsing is much faster without a callback for every integer.
        parse_int = self._integer if _LONG_INTEGER in payload.translate(_DIGITS_TO_ZEROS) else None
        self._payload = json.loads(payload.decode(), parse_float=lambda text: _Number(text, self), parse_int=parse_int)
        return self._payload

    def float_for(self, text: str) -> float:
        value = max(-_LARGEST_FLOAT, min(float(text), _LARGEST_FLOAT))
        if not _is_same(text, repr(value)):
            self.rounded, value = True, value + self._nudge * math.ulp(value)
        elif _is_small_integer(value):
            return value
        while _is_small_integer(value) or not _is_same(text, self._texts.get(value, text)):
            # This float already represents a different number, so the next float is used.
            self.rounded, value = True, math.nextafter(value, math.copysign(math.inf, value))
        self._texts[value] = text
        return value

    def printed(self, value: Any) -> Any:
        """Return the payload's text for a number, or `NotImplemented` if the value is not a number from the payload."""
        return self._texts.get(value, NotImplemented) if type(value) in (int, float) else NotImplemented

    def to_json(self, value: Any, indent: int | None = None) -> str:
        """Implement the `tojson` filter. Unlike MiniJinja's own, it keeps each number's original text."""
        if type(value) is str:
            return _string(value)
        if value is self._payload and type(value) in (dict, list) and indent in (None, 2):
            # The whole payload is the usual argument. It holds no value that the template has computed, so an encoder
            # in C can write it, several times faster. That encoder refuses lone surrogates.
            with suppress(UnicodeEncodeError):
                return msgspec.json.format(_ENCODER.encode(value), indent=2 if indent else 0).decode()
        step = "" if indent is None else " " * (2 if indent is True else indent)
        return self._json(value, "" if indent is None else "\n", step)

    def _integer(self, text: str) -> "int | _Number":
        if len(text) > _LONGEST_INTEGER:
            return _Number(text, self)
        if not _is_small_integer(value := int(text)):
            self._texts[value] = text
        return value

    def _json(self, value: Any, margin: str, step: str) -> str:
        if isinstance(value, str):
            return _string(value)
        if type(value) is _Number:
            return repr(value)
        if type(value) in (int, float):
            return self._texts.get(value) or (repr(value) if math.isfinite(value) else "null")
        if value is None or type(value) is bool:
            return json.dumps(value)
        inner, parts = margin + step, []
        if isinstance(value, dict):
            brackets = "{}"
            for key, item in dict.items(value):
                name = key if isinstance(key, str) else self._json(key, "", "")
                parts.append(f"{_string(name)}: {self._json(item, inner, step)}")
        else:
            brackets = "[]"
            for item in value:
                parts.append(self._json(item, inner, step))
        comma = f",{inner}" if inner else ", "
        return f"{brackets[0]}{inner}{comma.join(parts)}{margin}{brackets[1]}" if parts else brackets


class _Number:
    """A payload's number, kept as text. It has no public attributes, because a template could read them."""

    __slots__ = ("_numbers", "_text")

    def __init__(self, text: str, numbers: ExactNumbers) -> None:
        self._text, self._numbers = text, numbers

    def __float__(self) -> float:
        return self._numbers.float_for(self._text)

    def __repr__(self) -> str:
        return self._text


def _is_small_integer(value: float) -> bool:
    """Return whether the value is a small whole number, whose original text must not be remembered.

    MiniJinja returns a whole float as an int. If the text "2.00" were remembered, every 2 would be printed as 2.00.
    """
    return abs(value) < 1e15 and value == int(value)


def _is_same(text: str, other: str) -> bool:
    try:
        return text == other or Decimal(text) == Decimal(other)
    except InvalidOperation:  # an exponent of more than 18 digits
        return False


def _string(text: str) -> str:
    # A lone surrogate cannot be encoded in UTF-8, so it is written as a \u escape, as it was in the payload.
    return json.encoder.encode_basestring(text).encode(errors="backslashreplace").decode()
