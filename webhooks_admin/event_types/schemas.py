"""Validates JSON Schemas when they are saved, and validates payloads against them."""

from functools import lru_cache
from typing import NamedTuple

import jsonschema_rs
import msgspec

from ..errors import Invalid
from .schema_references import check_chains

_MASK = "the value"
_LONGEST_PATH = 200
_LONGEST_CAUSE = 300


class Fault(NamedTuple):
    """The place where a payload breaks its schema, and a description of the problem."""

    path: str  # This is a path within the payload, such as `.lines[0]`.
    problem: str


def check_schema(schema: bytes) -> None:
    """Raise `Invalid` if the schema cannot be used.

    Every pattern is compiled and every reference is resolved here, so that a broken schema cannot fail a publish later.
    """
    if not schema.startswith((b"{", b"true", b"false")):
        raise Invalid("schema", 'must be a JSON object, such as {"type": "object"}.')
    try:
        check_chains(msgspec.json.decode(schema))
        validator_for(schema)
    except jsonschema_rs.ValidationError as fault:
        if isinstance(fault.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            problem = f"{_cause(fault)} Nothing is fetched, so put what $ref needs into $defs."
        else:
            value = _shortened(msgspec.json.encode(fault.instance).decode(), 60)
            problem = f"is not valid JSON Schema: {_cause(fault).replace(_MASK, value, 1)}"
        raise Invalid("schema", problem, path=_path(fault)) from None
    except ValueError as error:
        raise Invalid("schema", f"cannot be used: {error}.") from None


@lru_cache(1024)
def validator_for(schema: bytes) -> jsonschema_rs.Validator:
    # Values are masked in error messages, because those end up in the producer's logs and a payload may be private or
    # huge.
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask=_MASK)


def passes_quickly(payload: bytes, schema: bytes) -> bool:
    """Return True if the payload is valid and that can be established in time proportional to its size.

    False means that the payload is invalid, or that the schema uses a feature that may be slow.
    """
    validator = _linear_validator(schema)
    return validator is not None and is_valid(payload, validator)


def is_valid(payload: bytes, validator: jsonschema_rs.Validator) -> bool:
    try:
        return validator.is_valid(msgspec.json.decode(payload))
    except ValueError:
        return False


def describe_fault(payload: bytes, validator: jsonschema_rs.Validator, event_type: str) -> Fault:
    """Find where and why an invalid payload breaks its schema.

    With a recursive schema, the time and memory that this takes can grow exponentially with the payload's depth.
    """
    try:
        validator.validate(msgspec.json.decode(payload))
    except jsonschema_rs.ValidationError as fault:
        return Fault(_path(fault), f"breaks the schema of {event_type}: {_cause(fault)}")
    except ValueError as error:
        # The payload is valid JSON but cannot be decoded, for example because it has 1e999 or a lone surrogate.
        return Fault("", f"cannot be checked against the schema of {event_type}: {error}.")
    return undescribed(event_type)


def undescribed(event_type: str) -> Fault:
    return Fault("", f"breaks the schema of {event_type}; finding where would take too long.")


def too_costly(event_type: str) -> Fault:
    usual = "a pattern that looks ahead or back, and uniqueItems"
    return Fault("", f"takes too long to check against the schema of {event_type}; the usual causes are {usual}.")


@lru_cache(1024)
def _linear_validator(schema: bytes) -> jsonschema_rs.Validator | None:
    """Return a validator whose time is proportional to the payload's size, or None if the schema does not allow one."""
    document = msgspec.json.decode(schema)
    if b'"uniqueItems"' in msgspec.json.encode(document):
        return None
    try:
        return jsonschema_rs.validator_for(document, offline=True, pattern_options=jsonschema_rs.RegexOptions())
    except jsonschema_rs.ValidationError:
        return None  # One of the patterns needs the backtracking regex engine.


def _path(fault: jsonschema_rs.ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.instance_path)
    return _shortened("".join(steps), _LONGEST_PATH)


def _cause(fault: jsonschema_rs.ValidationError) -> str:
    return _shortened(f"{fault.message}.", _LONGEST_CAUSE)


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
