"""Validates a payload against its JSON Schema, with a limit on CPU time that is proportional to the payload's size.

The validator holds the GIL and cannot be interrupted, and a small payload can keep it busy for minutes. Examples are
describing an error under a recursive `oneOf`, a `pattern` with look-ahead, and `uniqueItems` on huge numbers. Only
checks that are known to be fast therefore run in the caller's process. All others run in a helper process, which the
kernel kills when it exceeds its CPU time. This module is also the helper process's main program.
"""

import signal
from collections.abc import Iterator

from ..errors import Invalid, Unavailable
from ..helper_processes import Helper, Helpers, allowance, serve
from . import schemas

# Each limit is in seconds of CPU time: a fixed amount, and an amount for each MiB of the payload.
_TO_DECIDE = (0.25, 2.0)
_TO_DESCRIBE = (0.05, 0.25)

_helpers = Helpers(__name__)


def check_against_schema(payload: bytes, schema: bytes, event_type: str, field: str = "payload") -> None:
    """Raise `Invalid` if the payload breaks the schema. This can be slow, so do not call it in a transaction."""
    if schemas.passes_quickly(payload, schema):
        return
    with _helpers.borrow() as helper:
        fault = _find_fault(helper, payload, schema, event_type)
    if fault:
        raise Invalid(field, fault.problem, path=fault.path)


def _find_fault(helper: Helper, payload: bytes, schema: bytes, event_type: str) -> schemas.Fault | None:
    # `fault` is the result to report if the helper process runs out of time before its next answer.
    fault = schemas.too_costly(event_type)
    try:
        if helper.ask(payload, schema, event_type):
            return None
        fault = schemas.undescribed(event_type)
        return helper.next_answer()
    except (EOFError, OSError):
        if helper.close() != -signal.SIGPROF:
            raise Unavailable(f"The process that checks payloads against the schema of {event_type} failed.") from None
        return fault


def _answer(payload: bytes, schema: bytes, event_type: str) -> Iterator[bool | schemas.Fault]:
    """In the helper process, yield whether the payload is valid. If it is not, also yield the reason."""
    validator = schemas.validator_for(schema)
    with allowance(_TO_DECIDE, payload):
        valid = schemas.is_valid(payload, validator)
    yield valid
    if not valid:
        with allowance(_TO_DESCRIBE, payload):
            fault = schemas.describe_fault(payload, validator, event_type)
        yield fault


if __name__ == "__main__":
    serve(_answer)
