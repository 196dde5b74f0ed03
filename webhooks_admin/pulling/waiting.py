"""Lets pulls sleep until their endpoints have something due.

A waiting pull occupies a thread and its client's connection, but no request slot and no database connection. One
watcher thread looks in the database for all the waiting pulls of a web process, and runs only while there are any.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from ..access.pull_tokens import Consumer
from ..db.store import Store
from ..errors import RateLimited, Unavailable
from ..queue.overdue import due_between
from ..request_slots import release_request_slot, stop_if_caller_gone
from ..values.times import EPOCH
from .leasing import ready_among

log = logging.getLogger(__name__)

T = TypeVar("T")

# These limit the waiting pulls of one web process. The last leaves a fifth of its connections to other callers.
MAX_PER_ENDPOINT, MAX_PER_TENANT, MAX_IN_ALL = 32, 500, 800
_RETRY_AFTER = 5

# The watcher pauses for this many times as long as its last look took, but within these bounds in seconds.
_PAUSE_FACTOR, _SHORTEST_PAUSE, _LONGEST_PAUSE = 10, 0.1, 0.5
# Most looks read only the deliveries that fell due since the last look, or this long before it, because a delivery is
# committed a moment after it falls due. A full look finds the rest, and the holds that have ended.
_COMMIT_MARGIN = timedelta(milliseconds=200)
_FULL_LOOK_EVERY = 1.0


@dataclass(eq=False)
class _Waiter:
    consumer: Consumer
    caller_gone: threading.Event | None
    woken: threading.Event = field(default_factory=threading.Event)


class WaitingPulls:
    """The waiting pulls of one web process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._by_endpoint: dict[str, set[_Waiter]] = {}
        self._by_tenant = Counter[str]()
        self._is_watching = self._is_closed = False

    def __len__(self) -> int:
        with self._lock:
            return self._by_tenant.total()

    def wait(
        self, consumer: Consumer, seconds: float, pull: Callable[[], list[T]], caller_gone: threading.Event | None
    ) -> list[T]:
        """Call `pull` now, and again whenever the endpoint seems to have something due, until it gets something.

        Return nothing after `seconds`. Raise `RateLimited` if too many pulls are waiting already.
        """
        deadline = time.monotonic() + seconds
        # Most pulls are those of idle consumers. If authentication has just seen nothing, the watcher finds the rest.
        is_idle = consumer.was_idle and self._store.clock() - consumer.read_at < _COMMIT_MARGIN / 4
        if not (is_idle and seconds >= _FULL_LOOK_EVERY) and ((pulled := pull()) or not seconds):
            return pulled
        with self._registered(waiter := _Waiter(consumer, caller_gone)):
            while not self._is_closed and (left := deadline - time.monotonic()) > 0:
                with release_request_slot():
                    is_woken = waiter.woken.wait(left)
                    stop_if_caller_gone()
                waiter.woken.clear()
                if is_woken and not self._is_closed and (pulled := pull()):
                    return pulled
        return []

    def close(self) -> None:
        """Answer every waiting pull now and let no other wait, because the process is stopping."""
        self._is_closed = True
        for waiter in self._waiters():
            waiter.woken.set()

    @contextmanager
    def _registered(self, waiter: _Waiter) -> Iterator[None]:
        endpoint_id, tenant = waiter.consumer.endpoint_id, waiter.consumer.tenant
        with self._lock:
            self._refuse_if_full(waiter.consumer)
            if not self._is_watching:
                threading.Thread(target=self._watch, name="pull-watcher", daemon=True).start()
                self._is_watching = True
            self._by_endpoint.setdefault(endpoint_id, set()).add(waiter)
            self._by_tenant[tenant] += 1
        try:
            yield
        finally:
            with self._lock:
                self._by_endpoint[endpoint_id].remove(waiter)
                self._by_tenant[tenant] -= 1
                if not self._by_endpoint[endpoint_id]:
                    del self._by_endpoint[endpoint_id]
                if not self._by_tenant[tenant]:
                    del self._by_tenant[tenant]

    def _refuse_if_full(self, consumer: Consumer) -> None:
        for whose, waiting, limit in (
            ("This endpoint", len(self._by_endpoint.get(consumer.endpoint_id, ())), MAX_PER_ENDPOINT),
            ("This tenant", self._by_tenant[consumer.tenant], MAX_PER_TENANT),
            ("This server", self._by_tenant.total(), MAX_IN_ALL),
        ):
            if waiting >= limit:
                cause = f"Nothing is due. {whose} has {limit} waiting pulls already, so this one cannot wait."
                raise RateLimited(f"{cause} Pull again in a few seconds.", retry_after=_RETRY_AFTER)

    def _waiters(self) -> list[_Waiter]:
        with self._lock:
            return [waiter for waiters in self._by_endpoint.values() for waiter in waiters]

    def _keep_watching(self) -> bool:
        with self._lock:
            self._is_watching = bool(self._by_endpoint)
            return self._is_watching

    def _watch(self) -> None:
        looked_at, full_look_at = self._store.clock(), time.monotonic() + _FULL_LOOK_EVERY
        time.sleep(_SHORTEST_PAUSE)
        while self._keep_watching():
            waiters, began, now, since = (
                self._waiters(),
                time.monotonic(),
                self._store.clock(),
                looked_at - _COMMIT_MARGIN,
            )
            if began >= full_look_at:
                since, full_look_at = EPOCH, began + _FULL_LOOK_EVERY
            try:
                ready, looked_at = self._look({waiter.consumer.endpoint_id for waiter in waiters}, since, now), now
                pause = (time.monotonic() - began) * _PAUSE_FACTOR
            except Exception as error:
                if not isinstance(error, Unavailable):  # An outage is logged by the requests that it fails.
                    log.exception("Could not look for the deliveries of waiting pulls.")
                ready, pause = set(), _LONGEST_PAUSE
            for waiter in waiters:
                if waiter.consumer.endpoint_id in ready or (waiter.caller_gone and waiter.caller_gone.is_set()):
                    waiter.woken.set()
            time.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _look(self, endpoint_ids: set[str], since: datetime, now: datetime) -> set[str]:
        """Return which of the endpoints can be pulled from, among at least those with a delivery due since `since`."""
        due = due_between(self._store, since, now)
        if not (likely := endpoint_ids if due is None else endpoint_ids & due):
            return set()
        with self._store.read() as tx:
            return ready_among(tx, likely)
