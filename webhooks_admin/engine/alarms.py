"""Timers for a loop that has no thread of its own."""

import heapq
from datetime import datetime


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

    def clear(self, key: str) -> None:
        self._at.pop(key, None)

    def __contains__(self, key: str) -> bool:
        return key in self._at
