"""Whose turn it is to write to a SQLite file."""

import contextlib
import fcntl
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

# SQLite's own waiting backs off to 100 ms, so a publish would starve behind a worker that writes often.
POLL = 0.0005
_LONGEST_WAIT = 60


class WriteLock:
    """One writer at a time, among this program's threads and processes.

    SQLite's own lock ends before the checkpoint that a commit may start. In most releases before 3.51.3, a commit
    during the start of a checkpoint can corrupt the file (the "WAL-reset bug"). This lock covers both.
    """

    def __init__(self, database_file: Path, timeout: float) -> None:
        file = database_file.resolve()
        self._written_files = [file, Path(f"{file}-wal")]
        self._lock_file = file.with_name(f".{file.name}-lock")
        self._timeout = timeout
        self._among_threads = threading.Lock()
        # Kept open, so that a process that has run out of files can still record that.
        self._opened: tuple[int, Callable[[], object]] | None = None
        _ALL.add(self)

    def acquire(self) -> contextlib.ExitStack:
        """Closing the result releases the lock. Raises `OSError`, which is a `TimeoutError` if the wait ran out."""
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
            closing.atexit = False  # a thread may still be writing then
            self._opened = descriptor, closing
        return self._opened[0]

    def _wait_until(self, succeeds: Callable[[], bool], began: float) -> None:
        """Waits out a writer that is at work, as on a very large batch, but not one that is stuck."""
        while not succeeds():
            waited = time.monotonic() - began
            if waited > _LONGEST_WAIT or (waited > self._timeout and not self._written_lately()):
                raise TimeoutError("database is locked")
            time.sleep(POLL)

    def _written_lately(self) -> bool:
        with contextlib.suppress(OSError):
            return any(time.time() - file.stat().st_mtime < self._timeout for file in self._written_files)
        return False


_ALL: weakref.WeakSet[WriteLock] = weakref.WeakSet()


def _close_inherited() -> None:
    """Through its parent's descriptor a forked child would share the parent's turns instead of waiting for them."""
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
