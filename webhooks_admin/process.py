"""Sets up signals, the file limit and memory handling for a long-running process."""

import contextlib
import ctypes
import gc
import resource
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether SIGINT, SIGTERM or SIGHUP has arrived. The signals interrupt nothing."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup makes a process ignore it
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def allow_every_file() -> None:
    """Raise the limit on open files, which is usually 1,024. Every connection counts as an open file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 18) if hard > 0 else 10_240), hard))


def give_back_memory() -> None:
    """Return freed memory to the system. glibc would keep it, and the process would stay at its peak size."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def shorten_collector_pauses() -> None:
    """Make garbage collections shorter and rarer. Call this function once everything is imported.

    A full garbage collection stops every thread for as long as it takes to visit every object. The objects that
    exist at this point are left out of all later collections.
    """
    gc.freeze()
    gc.set_threshold(10_000)
