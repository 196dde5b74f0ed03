"""Collects finished attempts, so that many are recorded in one transaction.

A result is recorded within 100 ms. That becomes 5 ms if another delivery is waiting for it, and no wait at all if the
receiver refused the request or if no other request is open.
"""

import time
from collections import deque
from math import inf

from ..sending.results import Result
from .claimer import Claimer

_TICK, _SHORT_TICK, _RETRY_LOCK_AFTER = 0.1, 0.005, 0.005
# Failures cost more to record than successes, so they are recorded in parts, with other endpoints' claims in between.
# Failures without a reply go in smaller parts. Those parts grow with the number waiting, so that their claims do not
# expire when the database is far away.
_REFUSALS_PER_COMMIT, _UNANSWERED_PER_COMMIT, _SMALLEST_SHARE = 100, 20, 1 / 16


class ResultBuffer:
    """Holds results between the thread that makes requests, which calls `add`, and the thread that records them."""

    def __init__(self, claimer: Claimer) -> None:
        self._claimer = claimer
        self._arrived: deque[Result] = deque()
        self._waiting: list[Result] = []
        self._record_by, self._not_before = inf, 0.0

    @property
    def due_at(self) -> float:
        """The time, by `time.monotonic`, at which `record_if_due` is to be called again."""
        return 0 if self._arrived else max(self._record_by, self._not_before)

    @property
    def is_complete(self) -> bool:
        """Whether every request in flight has its result here, so that no more results will come."""
        return len(self._arrived) + len(self._waiting) >= self._claimer.capacity.in_flight

    def add(self, result: Result) -> bool:
        """Add a result. Return whether the recording thread must be woken, because recording is now due sooner."""
        self._arrived.append(result)
        return not self._waiting or time.monotonic() + self._longest_wait(result) < self._record_by

    def record_if_due(self) -> None:
        now = time.monotonic()
        self._waiting += (new := [self._arrived.popleft() for _ in range(len(self._arrived))])
        # An earlier result may have become urgent since it arrived, but only if some endpoint has more to send.
        to_judge = self._waiting if self._claimer.active and self._record_by > now + _SHORT_TICK else new
        self._record_by = min(self._record_by, now + min(map(self._longest_wait, to_judge), default=inf))
        if now >= max(self._record_by, self._not_before):
            group, later = _next_group(self._waiting)
            locked = self._claimer.record(group)
            # Locked endpoints go last, or they could fill every group. An endpoint's results keep their order.
            locked_ids = {result.claim.target.id for result in locked}
            self._waiting = sorted(locked + later, key=lambda result: result.claim.target.id in locked_ids)
            self._record_by = now if self._waiting else inf
            self._not_before = time.monotonic() + _RETRY_LOCK_AFTER if locked else 0

    def _longest_wait(self, result: Result) -> float:
        if _is_refusal(result):
            return 0
        if result.claim.ordered or self._claimer.active.needs_slots_of(result.claim.target.id):
            return 0 if self.is_complete else _SHORT_TICK
        return _TICK


def _is_refusal(result: Result) -> bool:
    """Return whether the receiver answered with an error. A 429 or a 410 must stop the endpoint's very next request."""
    return not result.outcome.accepted and result.outcome.status_code is not None


def _next_group(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """Split the results into those to record now and those to record later, keeping each endpoint's in order."""
    group, later, postponed = [], [], set()
    left = {True: _REFUSALS_PER_COMMIT, False: max(_UNANSWERED_PER_COMMIT, int(len(results) * _SMALLEST_SHARE))}
    for result in results:
        if failed := not result.outcome.accepted:
            left[_is_refusal(result)] -= 1
        if (failed and left[_is_refusal(result)] < 0) or result.claim.target.id in postponed:
            postponed.add(result.claim.target.id)
            later.append(result)
        else:
            group.append(result)
    return group, later
