"""The endpoints that one sender is working through, and what each is waiting for."""

import heapq
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from .capacity import Capacity
from .claims import Claimed


class Alarms:
    """Keys that are wanted again at an instant. A key has one alarm: the one set last."""

    def __init__(self) -> None:
        self._at: dict[str, datetime] = {}
        self._heap: list[tuple[datetime, str]] = []

    def set(self, alarms: dict[str, datetime]) -> None:
        for key, at in alarms.items():
            if self._at.get(key) != at:
                self._at[key] = at
                heapq.heappush(self._heap, (at, key))

    def next(self) -> datetime | None:
        return self._heap[0][0] if self._heap else None

    def ring(self, now: datetime) -> list[str]:
        rung = []
        while self._heap and self._heap[0][0] <= now:
            at, key = heapq.heappop(self._heap)
            if self._at.get(key) == at:
                del self._at[key]
                rung.append(key)
        return rung

    def keys(self) -> list[str]:
        return list(self._at)


class Lanes:
    def __init__(self) -> None:
        self._ready: dict[str, None] = {}  # in turn order
        self._full: set[str] = set()  # until one of its own requests ends
        self._starved: dict[str, None] = {}  # until any request ends
        self.parked = Alarms()  # by the throttle

    @property
    def any_ready(self) -> bool:
        return bool(self._ready)

    def all(self) -> list[str]:
        return list({*self._ready, *self._full, *self._starved, *self.parked.keys()})

    def open(self, endpoint_ids: Iterable[str]) -> None:
        self._ready.update(dict.fromkeys(endpoint_ids))

    def next_turn(self, capacity: Capacity, most: int) -> list[str]:
        """They stay ready until `settle`, so that a claim that fails forgets none."""
        turn = []
        for endpoint_id in list(islice(self._ready, most)):
            if capacity.room(endpoint_id):
                turn.append(endpoint_id)
            else:
                del self._ready[endpoint_id]
                self._hold(endpoint_id, capacity)
        return turn

    def settle(self, turn: Iterable[str], claimed: Claimed, capacity: Capacity) -> None:
        for endpoint_id in turn:
            del self._ready[endpoint_id]
            self._full.discard(endpoint_id)
        self.parked.set(claimed.parked)
        served = {claim.target.id for claim in claimed.claims} if claimed.more else set()
        for endpoint_id in claimed.more:
            if endpoint_id in served and capacity.room(endpoint_id):
                self._ready[endpoint_id] = None
            else:
                self._hold(endpoint_id, capacity)

    def wait_for_any(self, endpoint_ids: set[str]) -> bool:
        return bool(self._starved) or not self._full.isdisjoint(endpoint_ids)

    def freed(self, endpoint_ids: set[str]) -> None:
        """The starved go first, or an endpoint with a backlog would keep its room for ever."""
        self.open(self._starved)
        self._starved.clear()
        self.open(self._full & endpoint_ids)
        self._full -= endpoint_ids

    def _hold(self, endpoint_id: str, capacity: Capacity) -> None:
        if capacity.is_busy(endpoint_id):
            self._full.add(endpoint_id)
        elif capacity.in_flight:
            self._starved[endpoint_id] = None
        else:
            self._ready[endpoint_id] = None
