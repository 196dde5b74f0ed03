"""Checks payloads against their event type's JSON Schema."""

import json
from functools import lru_cache
from typing import Any

from ..errors import Invalid

MAX_SCHEMA_BYTES = 1 << 20


@lru_cache(1024)
def _validator(schema: bytes) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    document = json.loads(schema)
    # An empty registry, so that a $ref is never fetched.
    return validators.validator_for(document, Draft202012Validator)(document, registry=Registry())


def check_against_schema(payload: bytes, schema: bytes, event_type: str, field: str = "payload") -> None:
    if fault := next(_validator(schema).iter_errors(json.loads(payload)), None):
        raise Invalid(f"{field}{fault.json_path[1:]}", f"breaks the schema of {event_type}: {fault.message[:200]}")


def check_schema(schema: bytes) -> None:
    from jsonschema import SchemaError

    try:
        _validator(schema).check_schema(json.loads(schema))
    except SchemaError as fault:
        raise Invalid(f"schema{fault.json_path[1:]}", fault.message[:200]) from None
