"""Sets up signals, the file limit, scheduling and memory handling for a long-running process."""

import contextlib
import ctypes
import gc
import os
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


def wake_without_preempting() -> None:
    """Ask Linux not to interrupt a running thread when this thread, or one that it starts later, wakes up.

    A Python thread is usually woken by the thread that holds the GIL. Interrupting that thread only makes the woken one
    find the GIL taken and sleep again, and on a busy machine such switches cost a fifth of all CPU. The thread's share
    of the CPU stays the same. A scheduling policy that the operator has chosen is left alone.
    """
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has this policy, and a sandbox may refuse the call.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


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
