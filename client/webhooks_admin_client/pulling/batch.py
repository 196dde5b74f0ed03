"""Keeps the deliveries that an iterator has pulled, until their results are reported.

A lease cannot be extended, and a delivery cannot be given back without using an attempt. An iterator therefore pulls
only as many deliveries as its caller has shown that it can handle soon. Nothing here does I/O, so the sync consumer
and the async consumer share this code.
"""

import time
from collections import deque
from collections.abc import Callable

from .deliveries import MAX_LIMIT, PulledDelivery, Reported, log, warn_of_stale

TARGET_DURATION = 1.0  # The seconds of work that one pull should bring, and for which results are collected.


class Batch:
    def __init__(self, lease: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.lease = lease
        self.limit = 1  # How many deliveries the next pull should ask for.
        self.waiting: deque[PulledDelivery] = deque()
        self._handed_out: list[PulledDelivery] = []  # Their results have not been reported yet.
        self._target = min(TARGET_DURATION, lease / 4)
        self._clock = clock
        self._size = 0
        self._pulled_at = self._collecting_since = clock()

    def fill(self, deliveries: list[PulledDelivery]) -> bool:
        """Add the answer of a pull, and return whether it had any deliveries."""
        self.waiting.extend(deliveries)
        self._size = len(deliveries)
        self._pulled_at = self._collecting_since = self._clock()
        return bool(deliveries)

    def take(self) -> PulledDelivery | None:
        """Return the next delivery to hand out, or None if another pull is needed."""
        if self.waiting and self._clock() - self._pulled_at >= self.lease:
            # Another consumer may have these by now, and may even have gone on to the next messages in their order.
            log.warning("Deliveries skipped because their leases had ended: %d. Use a longer lease.", len(self.waiting))
            self.waiting.clear()
            self.limit = 1
        if not self.waiting:
            return None
        self._handed_out.append(self.waiting.popleft())
        return self._handed_out[-1]

    def due_results(self) -> list[PulledDelivery]:
        """Return the deliveries to report before the caller gets another. Call `note_reported` once that is done."""
        if not self._handed_out:
            return []
        if self._handed_out[-1].status_code is None:
            raise RuntimeError("A delivery has no result. Handle each one inside `with delivery:`.")
        now = self._clock()
        if not self.waiting:
            fitting = self._size * self._target / max(now - self._pulled_at, 1e-6)
            self.limit = max(1, min(int(fitting), max(2 * self._size, self.limit), MAX_LIMIT))
        elif now - self._collecting_since < self._target:
            return []
        return list(self._handed_out)

    def note_reported(self, reported: Reported) -> None:
        warn_of_stale(reported)
        self._handed_out.clear()
        self._collecting_since = self._clock()

    def last_results(self) -> list[PulledDelivery]:
        """Empty the batch, and return all its deliveries to be reported. Those without a result have failed."""
        deliveries = [*self._handed_out, *self.waiting]
        self._handed_out.clear()
        self.waiting.clear()
        for delivery in deliveries:
            if delivery.status_code is None:
                delivery.set_result(503, "The consumer stopped before it had handled this delivery.")
        return deliveries
