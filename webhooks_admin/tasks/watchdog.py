"""Notices when a thread of a worker stops making progress, whichever of the consumer's processes it runs in."""

import mmap
import time
from collections.abc import Callable

# The seconds for which a thread may be silent. The event loop never waits for a server, so its silence reveals a frozen
# process soonest. The other threads get longer than any call to a database or a queue takes to time out.
LOOP_PATIENCE, SERVER_PATIENCE = 30.0, 120.0


class Watchdog:
    """Holds the time by which each watched thread must report again.

    The times are in memory that is shared with forked processes, and nothing here takes a lock, so a frozen process
    cannot block the one that asks.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._deadlines: dict[str, memoryview[float]] = {}
        self._stop_by: float | None = None

    def watch(self, thread: str, patience: float) -> Callable[[], None]:
        """Return the function with which the thread reports progress. Call this before the thread's process forks.

        A thread that replaces one of the same name takes over its deadline, so one that keeps dying is noticed too.
        """
        deadline = self._deadlines.get(thread) or memoryview(mmap.mmap(-1, 8)).cast("d")

        def report() -> None:
            deadline[0] = self._clock() + patience

        if thread not in self._deadlines:
            report()
            self._deadlines[thread] = deadline
        return report

    def expect_stop(self, within: float) -> None:
        """Watch only that the consumer stops in time from now on, because its threads end one by one."""
        self._stop_by = self._stop_by or self._clock() + within

    def problem(self) -> str | None:
        """Return a sentence that says what is wrong, or None while the worker makes progress."""
        now = self._clock()
        if self._stop_by is not None:
            return "The worker takes too long to stop." if now > self._stop_by else None
        if not self._deadlines:
            return "The worker has not started yet."
        silent = [thread for thread, deadline in list(self._deadlines.items()) if now > deadline[0]]
        return f"These threads of the worker make no progress: {', '.join(silent)}." if silent else None
