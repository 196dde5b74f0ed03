"""Checks a payload against its schema, at a cost in proportion to the payload.

The validator cannot be interrupted and holds the GIL, and a small payload can keep it busy for minutes: describing a
fault under a recursive `oneOf`, a `pattern` that looks ahead, `uniqueItems` on huge numbers. So only what is known to
be quick is done in the caller's process. The rest goes to a helper process, which the kernel ends when it has used up
its allowance of CPU time. This file is also the helper's program.
"""

import signal
from collections.abc import Iterator

from ..errors import Invalid, Unavailable
from ..helper_processes import Helper, Helpers, allowance, serve
from . import schemas

# Seconds of CPU time: for any payload, and for each MiB of it.
_TO_DECIDE = (0.25, 2.0)
_TO_DESCRIBE = (0.05, 0.25)

_helpers = Helpers(__name__)


def check_against_schema(payload: bytes, schema: bytes, event_type: str, field: str = "payload") -> None:
    """Call it outside any transaction."""
    if schemas.passes_quickly(payload, schema):
        return
    with _helpers.borrow() as helper:
        fault = _find_fault(helper, payload, schema, event_type)
    if fault:
        raise Invalid(field, fault.problem, path=fault.path)


def _find_fault(helper: Helper, payload: bytes, schema: bytes, event_type: str) -> schemas.Fault | None:
    # What stands if the helper runs out of time before its next answer.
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
    """Whether the payload is valid and then, if it is not, why."""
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
