"""What a long-running process asks of the operating system and of Python."""

import contextlib
import ctypes
import gc
import resource
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Within the block, Ctrl-C, SIGTERM and a closed terminal interrupt nothing; they make this function true."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def allow_every_file() -> None:
    """Each connection is a file, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 18) if hard > 0 else 10_240), hard))


def give_back_memory() -> None:
    """glibc keeps what each thread has freed, so a process would stay as large as it has ever been."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def shorten_collector_pauses() -> None:
    """Call it once everything is imported.

    A full garbage collection stops every thread for as long as it takes to visit every object. This leaves out those
    that live for ever, and spaces collections so that a busy moment does not set off several.
    """
    gc.freeze()
    gc.set_threshold(10_000)
