"""Request slots: the limit on how many requests a web process works on at once.

A request holds a slot while it uses the CPU or the database. Code that waits for anything else calls
`release_request_slot`, which does nothing outside a web request. `web/scheduling.py` gives each view its pool of slots.
"""

import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# In seconds. A thread far back in a line checks less often, or a long line would take the CPU from those at its head.
_CHECK_CALLER_EVERY, _LONGER_PER_PLACE = 0.25, 0.01


class CallerGone(BaseException):
    """Ends a request whose client has disconnected.

    Like asyncio's `CancelledError` it is not an `Exception`, so that no error page is made for it.
    """


class TooManyWaiting(Exception):
    """The owner of a request already has as many requests waiting for a slot as the pool allows."""


class SlotPool:
    """A fixed number of slots, which are handed out round-robin among owners. An owner is usually a tenant."""

    def __init__(self, size: int, *, per_owner: int, max_waiting_per_owner: int = 250) -> None:
        self._free, self._per_owner, self._max_waiting = size, per_owner, max_waiting_per_owner
        self._lock = threading.Lock()
        self._held: dict[Hashable, int] = {}
        # The owner that is served next comes first. Each waiting thread blocks on a lock of its own.
        self._waiting: dict[Hashable, deque[threading.Lock]] = {}

    def acquire(self, owner: Hashable, caller_gone: threading.Event | None = None, *, resuming: bool = False) -> None:
        """Wait for a slot. Raise `CallerGone` if `caller_gone` is set during the wait.

        A new request may be refused with `TooManyWaiting`. A request that is `resuming` work it has begun never is.
        """
        with self._lock:
            if self._free and (held := self._held.get(owner, 0)) < self._per_owner:
                self._free -= 1
                self._held[owner] = held + 1
                return
            if not resuming and len(self._waiting.get(owner, ())) >= self._max_waiting:
                raise TooManyWaiting
            granted = threading.Lock()
            granted.acquire()
            self._waiting.setdefault(owner, deque()).append(granted)
            pause = max(_CHECK_CALLER_EVERY, _LONGER_PER_PLACE * len(self._waiting[owner]))
        while True:
            has_slot = granted.acquire(timeout=pause)
            if caller_gone and caller_gone.is_set():
                if not self._stop_waiting(owner, granted):
                    self.release(owner)
                raise CallerGone
            if has_slot:
                return

    def release(self, owner: Hashable) -> None:
        with self._lock:
            self._free += 1
            if still_held := self._held.pop(owner) - 1:
                self._held[owner] = still_held
            if self._waiting:
                self._grant_to_next_owner()

    def _grant_to_next_owner(self) -> None:
        for owner in self._waiting:
            if (held := self._held.get(owner, 0)) < self._per_owner:
                self._free -= 1
                self._held[owner] = held + 1
                threads = self._waiting.pop(owner)
                threads.popleft().release()
                if threads:
                    self._waiting[owner] = threads  # behind every other owner
                return

    def _stop_waiting(self, owner: Hashable, granted: threading.Lock) -> bool:
        """Take a thread out of the queue. Return False if the thread has been given a slot already."""
        with self._lock:
            if granted not in (threads := self._waiting.get(owner, deque())):
                return False
            threads.remove(granted)
            if not threads:
                del self._waiting[owner]
            return True


class RequestSlot:
    """A context manager that waits for a slot of `pool`, and holds the slot for the length of the block."""

    __slots__ = ("_reset", "caller_gone", "is_held", "owner", "pool", "resuming")

    def __init__(
        self, pool: SlotPool, owner: Hashable, caller_gone: threading.Event | None = None, *, resuming: bool = False
    ) -> None:
        self.pool, self.owner, self.caller_gone, self.resuming = pool, owner, caller_gone, resuming

    def __enter__(self) -> None:
        self.pool.acquire(self.owner, self.caller_gone, resuming=self.resuming)
        self.is_held = True
        self._reset = _current_slot.set(self)

    def __exit__(self, *error: object) -> None:
        _current_slot.reset(self._reset)
        if self.is_held:
            self.pool.release(self.owner)


_current_slot: ContextVar[RequestSlot | None] = ContextVar("current_slot", default=None)


@contextmanager
def release_request_slot() -> Iterator[None]:
    """Let another request use this request's slot during the block, and wait for a slot again afterwards.

    Never use it inside a transaction: the requests that hold the slots may be waiting for that transaction's locks.
    """
    if (slot := _current_slot.get()) is None or not slot.is_held:
        yield
        return
    slot.pool.release(slot.owner)
    slot.is_held = False
    try:
        yield
    except CallerGone:
        raise  # the request is over, so it needs no slot
    except BaseException:
        _take_back(slot)
        raise
    _take_back(slot)


def _take_back(slot: RequestSlot) -> None:
    slot.pool.acquire(slot.owner, resuming=True)
    slot.is_held = True


def current_owner() -> Hashable:
    """Return the owner of the current request's slot, or None outside a web request."""
    slot = _current_slot.get()
    return slot and slot.owner


def sleep_without_slot(seconds: float) -> None:
    with release_request_slot():
        time.sleep(seconds)


def stop_if_caller_gone() -> None:
    """Raise `CallerGone` if the client has disconnected.

    It acts only inside `release_request_slot`, where no transaction is open, so it never interrupts a change.
    """
    slot = _current_slot.get()
    if slot and not slot.is_held and slot.caller_gone and slot.caller_gone.is_set():
        raise CallerGone
