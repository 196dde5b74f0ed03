"""Checks JSON Schemas when they are saved, and payloads against them."""

from functools import lru_cache

import jsonschema_rs
import msgspec

from ..errors import Invalid
from .schema_references import check_chains

_MASK = "the value"
_LONGEST_PATH = 200
_LONGEST_CAUSE = 300


def check_schema(schema: bytes) -> None:
    """Every pattern is compiled and every reference followed now, so that no publish can fail on one."""
    if not schema.startswith((b"{", b"true", b"false")):
        raise Invalid("schema", 'must be a JSON object, such as {"type": "object"}.')
    try:
        check_chains(msgspec.json.decode(schema))
        _validator(schema)
    except jsonschema_rs.ValidationError as fault:
        if isinstance(fault.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            problem = f"{_cause(fault)} Nothing is fetched, so put what $ref needs into $defs."
        else:
            value = _shortened(msgspec.json.encode(fault.instance).decode(), 60)
            problem = f"is not valid JSON Schema: {_cause(fault).replace(_MASK, value, 1)}"
        raise Invalid("schema", problem, path=_path(fault)) from None
    except ValueError as error:
        raise Invalid("schema", f"cannot be used: {error}.") from None


def check_against_schema(payload: bytes, schema: bytes, event_type: str, field: str = "payload") -> None:
    try:
        _validator(schema).validate(msgspec.json.decode(payload))
    except jsonschema_rs.ValidationError as fault:
        raise Invalid(field, f"breaks the schema of {event_type}: {_cause(fault)}", path=_path(fault)) from None
    except ValueError as error:
        # Valid JSON that has no value to judge, such as 1e999 or half of a surrogate pair.
        raise Invalid(field, f"cannot be checked against the schema of {event_type}: {error}.") from None


@lru_cache(1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    # Masked, since a refusal ends up in the producer's logs and a payload may be private or huge.
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask=_MASK)


def _path(fault: jsonschema_rs.ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.instance_path)
    return _shortened("".join(steps), _LONGEST_PATH)


def _cause(fault: jsonschema_rs.ValidationError) -> str:
    return _shortened(f"{fault.message}.", _LONGEST_CAUSE)


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
