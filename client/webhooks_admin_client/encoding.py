"""Encodes Python values as JSON, and decodes the API's JSON responses into models."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from types import UnionType
from typing import Any, NoReturn, get_args, get_origin, get_type_hints
from uuid import UUID

_hints = cache(get_type_hints)


def encode(value: object) -> bytes:
    """Encode a value as compact JSON. Bytes are taken to be JSON already: they are validated and returned as given."""
    if isinstance(value, bytes | bytearray | memoryview):
        return _checked(bytes(value))
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=as_text)
    # A lone surrogate cannot be encoded as UTF-8. Python's backslash escape for it is also valid JSON.
    return text.encode(errors="backslashreplace")


def as_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"A {type(value).__name__} cannot be written as JSON. Convert it, or pass the payload as bytes.")


def join_object(members: Mapping[str, bytes]) -> bytes:
    """Build a JSON object from values that are already encoded as JSON."""
    return b"{%b}" % b",".join(b"%b:%b" % (encode(name), value) for name, value in members.items())


def _checked(document: bytes) -> bytes:
    # These bytes are inserted into a request body. Unless they are exactly one JSON value, they could alter its other
    # fields.
    try:
        json.loads(document.decode(), parse_int=str, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Bytes are sent as they are, so they must be JSON in UTF-8: {error}") from None
    return document


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not allowed in JSON")


def decode(shape: Any, value: Any) -> Any:
    """Convert parsed JSON to the type `shape`. Unknown fields are ignored, so that a newer service can add fields."""
    if get_origin(shape) is UnionType:  # The models' only unions have the form `X | None`.
        return None if value is None else decode(get_args(shape)[0], value)
    if get_origin(shape) is list:
        return [decode(get_args(shape)[0], item) for item in value]
    if shape in (datetime, date):
        return shape.fromisoformat(value)
    if isinstance(shape, type) and dataclasses.is_dataclass(shape):
        return shape(**{name: decode(hint, value[name]) for name, hint in _hints(shape).items() if name in value})
    return value
