"""A lock that lets only one thread of one process write to a SQLite file at a time."""

import contextlib
import fcntl
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

# The seconds between attempts to get a lock. SQLite's own busy handler backs off to 100 ms, which would let a worker
# that writes often starve a publish.
POLL_INTERVAL = 0.0005
_LONGEST_WAIT = 60


class WriteLock:
    """Allows one writer at a time among all the threads and processes of this service that use a SQLite file.

    SQLite releases its own lock before the checkpoint that a commit may start. In most releases before 3.51.3, another
    commit at the start of that checkpoint can corrupt the file (the "WAL-reset bug"). This lock is held across both the
    commit and the checkpoint.
    """

    def __init__(self, database_file: Path, timeout: float) -> None:
        file = database_file.resolve()
        self._written_files = [file, Path(f"{file}-wal")]
        self._lock_file = file.with_name(f".{file.name}-lock")
        self._timeout = timeout
        self._among_threads = threading.Lock()
        # The lock file stays open, so that a process that has run out of file descriptors can still write to the
        # database.
        self._opened: tuple[int, Callable[[], object]] | None = None
        _ALL.add(self)

    def acquire(self) -> contextlib.ExitStack:
        """Wait for the lock, and return a context manager that releases it.

        Raises `TimeoutError` if the wait takes too long, and another `OSError` if the lock file cannot be opened.
        """
        began = time.monotonic()
        with contextlib.ExitStack() as held:
            self._wait_until(lambda: self._among_threads.acquire(timeout=self._timeout / 20), began)
            held.callback(self._among_threads.release)
            descriptor = self._descriptor()
            self._wait_until(lambda: _try_lock(descriptor), began)
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            return held.pop_all()

    def _descriptor(self) -> int:
        if self._opened is None:
            descriptor = os.open(self._lock_file, os.O_RDONLY | os.O_CREAT, 0o644)
            closing = weakref.finalize(self, os.close, descriptor)
            closing.atexit = False  # a thread may still be writing when the interpreter exits
            self._opened = descriptor, closing
        return self._opened[0]

    def _wait_until(self, succeeds: Callable[[], bool], began: float) -> None:
        """Call `succeeds` until it returns true, or raise `TimeoutError`.

        The wait continues past the timeout, up to `_LONGEST_WAIT` seconds, while the lock's holder is still writing to
        the file, as it does for a very large batch.
        """
        while not succeeds():
            waited = time.monotonic() - began
            if waited > _LONGEST_WAIT or (waited > self._timeout and not self._written_lately()):
                raise TimeoutError("database is locked")
            time.sleep(POLL_INTERVAL)

    def _written_lately(self) -> bool:
        with contextlib.suppress(OSError):
            return any(time.time() - file.stat().st_mtime < self._timeout for file in self._written_files)
        return False


_ALL: weakref.WeakSet[WriteLock] = weakref.WeakSet()


def _close_inherited() -> None:
    """Close the lock files that a forked child has inherited, so that the child opens them again.

    With the inherited descriptor, the child would share its parent's lock instead of waiting for it.
    """
    for lock in _ALL:
        if opened := lock._opened:
            lock._opened = None
            opened[1]()


os.register_at_fork(after_in_child=_close_inherited)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
