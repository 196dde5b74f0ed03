"""The endpoints that one sender is working through, and what each is waiting for."""

from collections.abc import Container, Iterable
from datetime import datetime, timedelta
from itertools import islice

from ..queue.due import DueEndpoint
from ..sending.claim import Payload
from .alarms import Alarms
from .capacity import Capacity
from .claims import Claimed
from .turns import Turns

# One round of claiming is one transaction, and every other endpoint waits for it to end.
_PROMPT_PER_ROUND, _SLOW_PER_ROUND, _DELIVERIES_PER_ROUND = 500, 100, 2000
# Requests that start together time out together, and recording and replacing thousands at once would hold up prompt
# endpoints. So once this many slow requests are open, more start only a few at a time, or in place of one that
# succeeded.
_SLOW_AT_ONCE, _SLOW_PER_STEP, _STEP = 512, 16, timedelta(milliseconds=80)


class Lanes:
    """A lane is an endpoint that has due deliveries, as far as this sender knows. It closes when none is left.

    An open lane waits for one of four things: its turn among the prompt, its turn among the slow, the end of one of
    its own requests (it is at `max_in_flight_per_endpoint`), or the end of a hold (it is parked).
    """

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._open: dict[str, DueEndpoint] = {}
        self._prompt, self._slow = Turns(), Turns()
        self._full: set[str] = set()
        self._parked = Alarms()
        self._did_not_fit: dict[str, Payload] = {}  # so that the database is not asked again before it would
        self._allowances: dict[str, int] = {}  # so that no more rows are read than a rate limit will let start
        self._out_of_room: set[Turns] = set()  # until a request ends or a lane joins
        self._next_slow_step: datetime | None = None
        self._slow_successes = 0  # that are yet to be replaced

    def is_going(self, endpoint_id: str) -> bool:
        """Whether it is open and waits for no hold."""
        return endpoint_id in self._open and endpoint_id not in self._parked

    def open(self, endpoints: Iterable[DueEndpoint]) -> None:
        """A parked lane is looked at again too, since its hold may have been lifted."""
        for endpoint in endpoints:
            self._open[endpoint.id] = endpoint
            self._parked.clear(endpoint.id)
            self._full.discard(endpoint.id)
            right, wrong = (
                (self._slow, self._prompt) if self._capacity.is_slow(endpoint) else (self._prompt, self._slow)
            )
            wrong.discard(endpoint)
            if self._capacity.endpoint_room(endpoint.id) > 0:
                right.add(endpoint)
                self._out_of_room.discard(right)
            else:
                right.discard(endpoint)
                self._full.add(endpoint.id)

    def close_of(self, tenants: Container[str]) -> None:
        for endpoint in [each for each in self._open.values() if each.tenant in tenants]:
            del self._open[endpoint.id]
            self._parked.clear(endpoint.id)
            self._full.discard(endpoint.id)
            self._did_not_fit.pop(endpoint.id, None)
            self._allowances.pop(endpoint.id, None)
            self._prompt.discard(endpoint)
            self._slow.discard(endpoint)

    def any_ready(self, now: datetime) -> bool:
        self.open([self._open[endpoint_id] for endpoint_id in self._parked.ring(now)])
        return self._is_ready(self._prompt) or (self._is_ready(self._slow) and self._slow_starts(now) > 0)

    def next_alarm(self) -> datetime | None:
        paced = self._next_slow_step if self._is_ready(self._slow) else None
        return min(filter(None, (self._parked.next(), paced)), default=None)

    def next_round(self, now: datetime) -> dict[DueEndpoint, int]:
        """Whose turn it is, and for how many deliveries at most. Pass the result to `settle`, or back to `open`."""
        capacity = self._capacity
        # One that has turned slow joins the slow, or its tenant's prompt endpoints would wait behind it.
        self.open([self._open[each] for each in capacity.note_overdue(now) if self.is_going(each)])
        capacity.contended = len({*islice(self._prompt.tenants, 2), *islice(self._slow.tenants, 2)}) > 1
        prompt = self._take(self._prompt, min(_PROMPT_PER_ROUND, capacity.shared_room(slow=False)))
        wanted = dict.fromkeys(prompt, _DELIVERIES_PER_ROUND // max(len(prompt), 1))
        if self._is_ready(self._slow) and (starts := self._slow_starts(now)):
            starts, waiting = min(starts, capacity.shared_room(slow=True)), len(self._slow)
            # Shared among all that wait, so that none gets a second request while another has none.
            wanted |= dict.fromkeys(self._take(self._slow, min(_SLOW_PER_ROUND, starts)), max(1, starts // waiting))
            self._slow_successes = max(0, self._slow_successes - starts)
            if self._next_slow_step is None or self._next_slow_step <= now:
                self._next_slow_step = now + _STEP
        return {endpoint: min(most, self._allowances.pop(endpoint.id, most)) for endpoint, most in wanted.items()}

    def settle(self, wanted: Iterable[DueEndpoint], claimed: Claimed) -> None:
        for endpoint in wanted:
            self._did_not_fit.pop(endpoint.id, None)
            if endpoint.id not in claimed.parked:
                del self._open[endpoint.id]
        self._did_not_fit |= claimed.did_not_fit
        self._allowances |= claimed.allowances
        self._parked.set(claimed.parked)
        self.open(claimed.more)

    def waits_for(self, endpoint_id: str) -> bool:
        """Whether due deliveries wait for room that requests to this endpoint take up, slow lanes' turns aside."""
        return self._prompt in self._out_of_room or endpoint_id in self._full

    def requests_ended(self, endpoints: Iterable[DueEndpoint], slow_successes: int) -> None:
        """Each with how prompt it has just shown itself to be."""
        self._out_of_room.clear()
        self._slow_successes = self._slow_successes + slow_successes if self._slow else 0
        self.open([each for each in endpoints if self.is_going(each.id)])

    def room_was_freed(self) -> None:
        self._out_of_room.clear()

    def _is_ready(self, turns: Turns) -> bool:
        return bool(turns) and turns not in self._out_of_room

    def _slow_starts(self, now: datetime) -> int:
        step = _SLOW_PER_STEP if self._next_slow_step is None or self._next_slow_step <= now else 0
        at_once = _SLOW_AT_ONCE - self._capacity.slow_in_flight
        return max(step + self._slow_successes, at_once if at_once >= _SLOW_PER_STEP else 0)

    def _take(self, turns: Turns, most: int) -> list[DueEndpoint]:
        if not self._is_ready(turns):
            return []
        taken = turns.take(most, lambda each: self._capacity.tenant_room(each, self._did_not_fit.get(each.id)))
        if not taken:
            self._out_of_room.add(turns)
        return taken
