"""Checks a payload against its schema, at a cost in proportion to the payload.

The validator cannot be interrupted and holds the GIL, and a small payload can keep it busy for minutes: describing a
fault under a recursive `oneOf`, a `pattern` that looks ahead, `uniqueItems` on huge numbers. So only what is known to
be quick is done in the caller's process. The rest goes to a helper process, which the kernel ends when it has used up
its allowance of CPU time. This file is also the helper's program.
"""

import atexit
import contextlib
import queue
import signal
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

from ...errors import Invalid, Unavailable
from ...rules import schemas

# Seconds of CPU time: for any payload, and for each MiB of it.
_TO_DECIDE = (0.25, 2.0)
_TO_DESCRIBE = (0.05, 0.25)
_NO_ANSWER = 60  # seconds on the clock, for a helper that gets no CPU at all
_WAIT_FOR_A_HELPER = 0.1
_MOST_IDLE = 2


def check_against_schema(payload: bytes, schema: bytes, event_type: str, field: str = "payload") -> None:
    """Call it outside any transaction."""
    if schemas.passes_quickly(payload, schema):
        return
    with _helper() as helper:
        fault = helper.find_fault(payload, schema, event_type)
    if fault:
        raise Invalid(field, fault.problem, path=fault.path)


class _Helper:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def find_fault(self, payload: bytes, schema: bytes, event_type: str) -> schemas.Fault | None:
        # What stands if the helper runs out of time before its next answer.
        fault = schemas.too_costly(event_type)
        try:
            self._pipe.send((payload, schema, event_type))
            if self._answer():
                return None
            fault = schemas.undescribed(event_type)
            return self._answer()
        except (EOFError, OSError):
            if self.close() != -signal.SIGPROF:
                raise Unavailable(
                    f"The process that checks payloads against the schema of {event_type} failed."
                ) from None
            return fault

    def close(self) -> int:
        self._pipe.close()
        self._process.kill()
        return self._process.wait()

    def _answer(self) -> Any:
        if not self._pipe.poll(_NO_ANSWER):
            raise TimeoutError
        return self._pipe.recv()


_idle: queue.SimpleQueue[_Helper] = queue.SimpleQueue()


@contextlib.contextmanager
def _helper() -> Iterator[_Helper]:
    """An idle one, or else a new one, so that nobody waits for another caller's long check."""
    try:
        while not (helper := _idle.get(timeout=_WAIT_FOR_A_HELPER)).is_alive():
            helper.close()
    except queue.Empty:
        helper = _Helper()
    try:
        yield helper
    except BaseException:
        helper.close()  # it may be in the middle of an answer
        raise
    if helper.is_alive() and _idle.qsize() < _MOST_IDLE:
        _idle.put(helper)
    else:
        helper.close()


@atexit.register
def _close_idle_helpers() -> None:
    while not _idle.empty():
        _idle.get().close()


@contextlib.contextmanager
def _allowance(seconds: tuple[float, float], payload: bytes) -> Iterator[None]:
    # Nothing handles SIGPROF, so it ends the process, in native code too.
    signal.setitimer(signal.ITIMER_PROF, seconds[0] + seconds[1] * len(payload) / (1 << 20))
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)


def _help(pipe: Connection) -> None:
    """Answers whether a payload is valid and then, if it is not, why. Ends when its parent does."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, while requests are still finishing
    with contextlib.suppress(EOFError, OSError):
        while True:
            payload, schema, event_type = pipe.recv()
            validator = schemas.validator_for(schema)
            with _allowance(_TO_DECIDE, payload):
                valid = schemas.is_valid(payload, validator)
            pipe.send(valid)
            if not valid:
                with _allowance(_TO_DESCRIBE, payload):
                    fault = schemas.describe_fault(payload, validator, event_type)
                pipe.send(fault)


if __name__ == "__main__":
    _help(Connection(sys.stdin.fileno()))
