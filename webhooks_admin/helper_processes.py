"""Helper processes, for work that cannot be interrupted or would hold the GIL. The kernel ends one that overruns."""

import atexit
import contextlib
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from multiprocessing.connection import Connection, Pipe
from typing import Any

from .request_slots import release_request_slot, stop_if_caller_gone

# In seconds.
_NO_ANSWER = 60  # of wall-clock time, for a helper that gets no CPU at all
_CHECK_CALLER_EVERY = 0.1

stepping_aside = ContextVar("stepping_aside", default=release_request_slot)


class Helper:
    """A module that runs as a program and calls `serve`. Once it has ended, a call raises `EOFError` or `OSError`."""

    def __init__(self, module: str) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", module]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, *question: object) -> Any:
        self._pipe.send(question)
        return self.next_answer()

    def next_answer(self) -> Any:
        deadline = time.monotonic() + _NO_ANSWER
        while not self._pipe.poll(_CHECK_CALLER_EVERY):
            stop_if_caller_gone()
            if time.monotonic() > deadline:
                raise TimeoutError
        return self._pipe.recv()

    def close(self) -> int:
        """Returns its exit status: minus the signal, if one ended it."""
        self._pipe.close()
        self._process.kill()
        return self._process.wait()


class Helpers:
    """Those of one module. None is started before it is needed, and `most_idle` are kept for the next time."""

    def __init__(self, module: str, *, most_idle: int = 2, wait: float = 0.1) -> None:
        self._module, self._most_idle, self._wait = module, most_idle, wait
        self._idle: queue.SimpleQueue[Helper] = queue.SimpleQueue()
        atexit.register(self.close_idle)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Helper]:
        """An idle one, or after a short wait a new one, so that nobody waits for another caller's long task."""
        stop_if_caller_gone()
        try:
            while not (helper := self._idle.get(timeout=self._wait)).is_alive():
                helper.close()
        except queue.Empty:
            helper = Helper(self._module)
        try:
            yield helper
        except BaseException:
            helper.close()  # it may be in the middle of an answer
            raise
        if helper.is_alive() and self._idle.qsize() < self._most_idle:
            self._idle.put(helper)
        else:
            helper.close()

    def close_idle(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()


# The helper's own side.


def serve(answer: Callable[..., Iterator[object]]) -> None:
    """Sends all that `answer` yields for each question. Ends when the parent process does."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, while requests are still finishing
    pipe = Connection(sys.stdin.fileno())
    with contextlib.suppress(EOFError, OSError):
        while True:
            for part in answer(*pipe.recv()):
                pipe.send(part)
                del part  # or an idle helper would keep it, even once its tenant has been erased


@contextlib.contextmanager
def allowance(seconds: tuple[float, float], payload: bytes) -> Iterator[None]:
    """CPU time: the first number for any payload, and the second for each MiB of it."""
    # Nothing handles SIGPROF, so it ends the process, in native code too.
    signal.setitimer(signal.ITIMER_PROF, seconds[0] + seconds[1] * len(payload) / (1 << 20))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
