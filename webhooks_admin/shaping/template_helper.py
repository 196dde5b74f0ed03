"""The helper process that compiles and renders templates, under CPU and memory limits that the kernel enforces."""

import contextlib
import os
import resource
import sys
import time
from collections.abc import Iterator

from ..helper_processes import allowance, serve
from .templates import Rendering, TemplateFailed, check_syntax, render

TOO_MUCH_MEMORY = "needs more memory than is allowed."

_CPU_SECONDS = (0.5, 2.0)  # a base allowance, and more for each MiB of the payload
_MEMORY, _MEMORY_PER_BYTE = 128 << 20, 128  # a base allowance, and more for each byte of the payload


def _answer(task: Rendering | str) -> Iterator[tuple[bytes | TemplateFailed, float]]:
    """Render a `Rendering`, or only compile a template's text. Yield the body or the failure, with the CPU seconds."""
    payload = b"" if isinstance(task, str) else task.payload
    began, result = time.process_time(), b""
    try:
        with _memory_limit(_MEMORY + _MEMORY_PER_BYTE * len(payload)), allowance(_CPU_SECONDS, payload):
            if isinstance(task, str):
                check_syntax(task)
            else:
                result = render(task)
    except TemplateFailed as failure:
        yield failure, time.process_time() - began
    except MemoryError:
        yield TemplateFailed(TOO_MUCH_MEMORY), time.process_time() - began
    else:
        yield result, time.process_time() - began


@contextlib.contextmanager
def _memory_limit(size: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with contextlib.suppress(ValueError):  # a lower limit may be in force already
        resource.setrlimit(resource.RLIMIT_DATA, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


if __name__ == "__main__":
    # A template can crash this process. A crash must leave no core file, and write nothing to the parent's log.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    serve(_answer)
