"""Keeps track of the endpoints that a worker has deliveries to send to, and chooses which to claim for next."""

import heapq
from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta
from itertools import islice

from ..queue.due import DueEndpoint
from .capacity import Capacity
from .claims import NextClaim
from .round_robin import RoundRobin

# A round of claiming is one transaction, and every other endpoint waits for it to end, so its size is limited.
_FAST_PER_ROUND, _SLOW_PER_ROUND, _DELIVERIES_PER_ROUND = 500, 100, 2000
_WITHHELD_ENDPOINTS_PER_ROUND = 20
# Requests that start together time out together, and recording and replacing thousands of them at once would delay
# fast endpoints. So once `_SLOW_AT_ONCE` slow requests are open, only `_SLOW_PER_STEP` more start in each `_STEP`,
# plus one for each slow request that succeeds.
_SLOW_AT_ONCE, _SLOW_PER_STEP, _STEP = 512, 16, timedelta(milliseconds=80)


class ActiveEndpoints:
    """The endpoints that have due deliveries, as far as this worker knows.

    An active endpoint waits for one of three things: its place in the round-robin of fast or of slow endpoints; the
    end of one of its own requests, if it is at `max_in_flight_per_endpoint`; or the time at which a hold ends. It stops
    being active when a claim finds nothing more that is due.
    """

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._active: dict[str, NextClaim] = {}
        self._fast, self._slow = RoundRobin(), RoundRobin()
        # These endpoints have a backlog of frozen or retracted deliveries to clear away. They wait apart, so that
        # endpoints with something to send do not queue behind them.
        self._withheld = RoundRobin()
        self._timers: list[tuple[datetime, str]] = []  # A heap of the held endpoints. It may have outdated entries.
        self._next_slow_step: datetime | None = None
        self._slow_successes = 0  # The slow requests that have succeeded and have not been replaced yet.

    def __len__(self) -> int:
        return len(self._active)

    def is_sending(self, endpoint_id: str) -> bool:
        """Return whether the endpoint is active and is not waiting for a hold to end."""
        return (active := self._active.get(endpoint_id)) is not None and active.not_before is None

    def add(self, endpoints: Iterable[DueEndpoint]) -> None:
        """Make the endpoints active. A held endpoint is claimed for again too, since its hold may have been lifted."""
        for endpoint in endpoints:
            active = self._active.setdefault(endpoint.id, NextClaim(endpoint))
            active.endpoint, active.not_before = endpoint, None
            own, other = (self._slow, self._fast) if self._capacity.is_slow(endpoint) else (self._fast, self._slow)
            other.discard(endpoint)
            self._withheld.discard(endpoint)
            if self._capacity.endpoint_slots(endpoint.id) > 0:
                own.add(endpoint, urgent=self._capacity.is_untried(endpoint))
            else:
                own.discard(endpoint)

    def remove_tenants(self, tenants: Container[str]) -> None:
        for endpoint in [active.endpoint for active in self._active.values() if active.endpoint.tenant in tenants]:
            del self._active[endpoint.id]
            self._fast.discard(endpoint)
            self._slow.discard(endpoint)
            self._withheld.discard(endpoint)

    def any_ready(self, now: datetime) -> bool:
        """Return whether a round of claiming would have an endpoint to claim for."""
        while self._timers and self._timers[0][0] <= now:
            at, endpoint_id = heapq.heappop(self._timers)
            if (active := self._active.get(endpoint_id)) and active.not_before == at:
                self.add([active.endpoint])
        return self._fast.is_ready or self._withheld.is_ready or (self._slow.is_ready and self._slow_starts(now) > 0)

    def next_timer(self) -> datetime | None:
        """Return the next time at which an endpoint may become ready without a job or a result arriving."""
        hold_ends_at = self._timers[0][0] if self._timers else None
        return min(filter(None, (hold_ends_at, self._next_slow_step if self._slow.is_ready else None)), default=None)

    def next_round(self, now: datetime) -> dict[DueEndpoint, int]:
        """Choose the endpoints to claim for now, each with the most deliveries that it may get.

        Pass the endpoints to `finish_round` afterwards, or back to `add` if the claim fails.
        """
        capacity = self._capacity
        # An endpoint that has begun to hang moves to the slow ones, or its tenant's fast ones would wait behind it.
        self.add([self._active[key].endpoint for key in capacity.mark_overdue(now) if self.is_sending(key)])
        capacity.contended = len({*islice(self._fast.tenants, 2), *islice(self._slow.tenants, 2)}) > 1
        fast = self._fast.take(min(_FAST_PER_ROUND, capacity.shared_slots(slow=False)), self._tenant_slots)
        wanted = dict.fromkeys(fast, _DELIVERIES_PER_ROUND // max(len(fast), 1))
        if self._slow.is_ready and (starts := self._slow_starts(now)):
            starts = min(starts, capacity.shared_slots(slow=True))
            # The starts are divided among all that wait, so no endpoint gets a second request while another has none.
            each = max(1, starts // self._slow.size)
            wanted |= dict.fromkeys(self._slow.take(min(_SLOW_PER_ROUND, starts), self._tenant_slots), each)
            self._slow_successes = max(0, self._slow_successes - starts)
            if self._is_time_for_a_step(now):
                self._next_slow_step = now + _STEP
        wanted |= dict.fromkeys(self._withheld.take(_WITHHELD_ENDPOINTS_PER_ROUND, lambda endpoint: 1), 1)
        return {endpoint: min(most, self._active[endpoint.id].most or most) for endpoint, most in wanted.items()}

    def finish_round(self, endpoints: Iterable[DueEndpoint], next_claims: Mapping[str, NextClaim]) -> None:
        """Keep the round's endpoints that are in `next_claims` active, and drop the others."""
        for endpoint in endpoints:
            del self._active[endpoint.id]
        self._active |= next_claims
        for endpoint_id, active in next_claims.items():
            if active.not_before:
                heapq.heappush(self._timers, (active.not_before, endpoint_id))
            elif active.only_withheld:
                self._withheld.add(active.endpoint, urgent=False)
            else:
                self.add([active.endpoint])

    def needs_slots_of(self, endpoint_id: str) -> bool:
        """Return whether a due delivery is waiting for a slot that a request to this endpoint occupies."""
        return self._fast.blocked or (self.is_sending(endpoint_id) and self._capacity.endpoint_slots(endpoint_id) <= 0)

    def slots_freed(self, endpoints: Iterable[DueEndpoint] = (), slow_successes: int = 0) -> None:
        """Note that capacity was freed, and file `endpoints`, whose requests have just ended, as fast or slow."""
        self._fast.blocked = self._slow.blocked = False
        self._slow_successes = self._slow_successes + slow_successes if self._slow.size else 0
        self.add([endpoint for endpoint in endpoints if self.is_sending(endpoint.id)])

    def _tenant_slots(self, endpoint: DueEndpoint) -> int:
        return self._capacity.tenant_slots(endpoint, self._active[endpoint.id].payload)

    def _is_time_for_a_step(self, now: datetime) -> bool:
        return self._next_slow_step is None or self._next_slow_step <= now

    def _slow_starts(self, now: datetime) -> int:
        """Return how many requests to slow endpoints may start now."""
        at_once = _SLOW_AT_ONCE - self._capacity.slow_in_flight
        paced = self._slow_successes + _SLOW_PER_STEP * self._is_time_for_a_step(now)
        return max(paced, at_once if at_once >= _SLOW_PER_STEP else 0)
