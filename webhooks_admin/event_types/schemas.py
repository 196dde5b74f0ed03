"""Checks JSON Schemas when they are saved, and payloads against them."""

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
    """Why a payload is refused."""

    path: str  # within the payload, such as `.lines[0]`
    problem: str


def check_schema(schema: bytes) -> None:
    """Every pattern is compiled and every reference followed now, so that no publish can fail on one."""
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
    # Masked, since a refusal ends up in the producer's logs and a payload may be private or huge.
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask=_MASK)


def passes_quickly(payload: bytes, schema: bytes) -> bool:
    """Takes time in proportion to the payload. False also where the schema gives no such assurance."""
    validator = _linear_validator(schema)
    return validator is not None and is_valid(payload, validator)


def is_valid(payload: bytes, validator: jsonschema_rs.Validator) -> bool:
    try:
        return validator.is_valid(msgspec.json.decode(payload))
    except ValueError:
        return False


def describe_fault(payload: bytes, validator: jsonschema_rs.Validator, event_type: str) -> Fault:
    """Under a recursive schema, each level of the payload can multiply the time and the memory that this takes."""
    try:
        validator.validate(msgspec.json.decode(payload))
    except jsonschema_rs.ValidationError as fault:
        return Fault(_path(fault), f"breaks the schema of {event_type}: {_cause(fault)}")
    except ValueError as error:
        # Valid JSON that has no value to judge, such as 1e999 or half of a surrogate pair.
        return Fault("", f"cannot be checked against the schema of {event_type}: {error}.")
    return undescribed(event_type)


def undescribed(event_type: str) -> Fault:
    return Fault("", f"breaks the schema of {event_type}; finding where would take too long.")


def too_costly(event_type: str) -> Fault:
    usual = "a pattern that looks ahead or back, and uniqueItems"
    return Fault("", f"takes too long to check against the schema of {event_type}; the usual causes are {usual}.")


@lru_cache(1024)
def _linear_validator(schema: bytes) -> jsonschema_rs.Validator | None:
    document = msgspec.json.decode(schema)
    if b'"uniqueItems"' in msgspec.json.encode(document):
        return None
    try:
        return jsonschema_rs.validator_for(document, offline=True, pattern_options=jsonschema_rs.RegexOptions())
    except jsonschema_rs.ValidationError:
        return None  # a pattern needs the engine that backtracks


def _path(fault: jsonschema_rs.ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.instance_path)
    return _shortened("".join(steps), _LONGEST_PATH)


def _cause(fault: jsonschema_rs.ValidationError) -> str:
    return _shortened(f"{fault.message}.", _LONGEST_CAUSE)


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
