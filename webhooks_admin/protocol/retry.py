"""Computes how long a delivery waits after a failed attempt."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import accumulate
from random import uniform

SHORTEST_WAIT = timedelta(seconds=1)
_LONGEST_LIFE = timedelta(days=36_500)  # so that adding it to a time cannot overflow
_LONGEST_REQUEUE_DELAY = timedelta(hours=1)


@dataclass(frozen=True)
class RetryPolicy:
    max_attempts: int
    base: timedelta
    multiplier: float
    cap: timedelta
    jitter: float
    schedule: tuple[timedelta, ...] = ()

    def planned_wait(self, attempt: int) -> timedelta:
        """Return the wait after attempt number `attempt`, before jitter."""
        if self.schedule:
            return self.schedule[min(attempt, len(self.schedule)) - 1]
        try:
            return min(self.base * self.multiplier ** (attempt - 1), self.cap)
        except OverflowError:
            return self.cap if self.base else self.base

    def waits_ahead(self, attempts: int) -> timedelta:
        """Return the sum of all waits that would follow the next attempt of a delivery that has had `attempts`."""
        return self._waits_ahead[min(attempts, self.max_attempts - 1)]

    @cached_property
    def _waits_ahead(self) -> list[timedelta]:
        waits = (max(self.planned_wait(attempt), SHORTEST_WAIT) for attempt in range(self.max_attempts - 1, 0, -1))
        return [min(total, _LONGEST_LIFE) for total in accumulate(waits, initial=timedelta(0))][::-1]

    def wait(self, attempt: int, retry_after: int | None = None) -> timedelta:
        jittered = self.planned_wait(attempt) * uniform(1 - self.jitter, 1 + self.jitter)
        return max(jittered, SHORTEST_WAIT, timedelta(seconds=retry_after or 0))


def parse_retry_after(header: str, now: datetime, limit: timedelta) -> int | None:
    """Return a Retry-After header in whole seconds, at most `limit`, or None if it is past, negative or unreadable."""
    header = header.strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        seconds = float(header)
    else:
        try:
            date = parsedate_to_datetime(header)
            # The asctime form names no zone, and means GMT.
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds()
        except (ValueError, OverflowError):
            return None
    return math.ceil(min(seconds, limit.total_seconds())) if seconds >= 0 else None


def requeue_delay(requeue_after: timedelta, requeue_count: int) -> timedelta:
    """Return how late a job may be before the sweep requeues it. The delay doubles with each earlier requeue."""
    if requeue_after >= _LONGEST_REQUEUE_DELAY:
        return requeue_after
    return min(requeue_after * 2 ** min(requeue_count, 32), _LONGEST_REQUEUE_DELAY)
