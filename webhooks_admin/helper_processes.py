"""Helper processes, which do work that cannot be interrupted or that would hold the GIL for long.

The kernel ends a helper process that uses more CPU time than its `allowance`.
"""

import atexit
import contextlib
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

from .request_slots import stop_if_caller_gone

# In seconds.
_NO_ANSWER = 60  # of wall-clock time, for a helper that gets no CPU at all
_CHECK_CALLER_EVERY = 0.1


class Helper:
    """One helper process. It runs `module` as a program, and that module must call `serve`.

    Once the process has ended, `ask` and `next_answer` raise `EOFError` or `OSError`. While they wait inside
    `release_request_slot`, they raise `CallerGone` if the web request's client disconnects.
    """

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
        """End the process and return its exit status, which is the negated signal number if a signal ended it."""
        self._pipe.close()
        self._process.kill()
        return self._process.wait()


class Helpers:
    """A pool of helper processes for one module. It starts them on demand, and keeps up to `most_idle` idle ones."""

    def __init__(self, module: str, *, most_idle: int = 2, wait: float = 0.1) -> None:
        self._module, self._most_idle, self._wait = module, most_idle, wait
        self._idle: queue.SimpleQueue[Helper] = queue.SimpleQueue()
        atexit.register(self.close_idle)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Helper]:
        """Lend an idle helper. If none becomes idle soon, start a new one, so that nobody waits for a long task."""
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


# The functions below run in the helper process.


def serve(answer: Callable[..., Iterator[object]]) -> None:
    """For each question from the parent process, send back everything that `answer` yields, until the parent ends."""
    # systemd may signal every process of the service while the parent is still finishing its requests.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pipe = Connection(sys.stdin.fileno())
    with contextlib.suppress(EOFError, OSError):
        while True:
            for part in answer(*pipe.recv()):
                pipe.send(part)
                del part  # an idle helper must not keep a tenant's data, which may be erased meanwhile


@contextlib.contextmanager
def allowance(seconds: tuple[float, float], payload: bytes) -> Iterator[None]:
    """End this process if the block uses more CPU time than `seconds[0]` plus `seconds[1]` per MiB of `payload`."""
    # Nothing handles SIGPROF, so the signal ends the process even inside native code.
    signal.setitimer(signal.ITIMER_PROF, seconds[0] + seconds[1] * len(payload) / (1 << 20))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
