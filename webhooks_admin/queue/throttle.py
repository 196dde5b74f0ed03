"""An endpoint's rate limit. It uses the generic cell rate algorithm, whose whole state is one timestamp."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

from ..settings import Settings

# This is a little longer than the promised minute, so that the limit also holds as the receiver counts it, although
# requests arrive there unevenly.
_WINDOW = timedelta(seconds=62)


class Limited(Protocol):
    """The attributes of an endpoint that decide its rate limit."""

    tenant: str
    kind: str
    rate_limit_per_minute: int | None
    rate_limit_by_customer: bool
    planned_rate_limit: int | None


def rate_limit_of(endpoint: Limited, settings: Settings) -> int:
    """Return an endpoint's attempts a minute: its own limit, or else its tenant's, or else the setting. 0 is none."""
    own, planned = endpoint.rate_limit_per_minute, endpoint.planned_rate_limit
    if own is None or (endpoint.rate_limit_by_customer and exceeds(own, planned)):
        return settings.rate_limit(endpoint.tenant, planned, endpoint.kind)
    return own


def exceeds(limit: int, planned: int | None) -> bool:
    """Return whether a rate limit allows more than the rate limit of a plan does."""
    return bool(planned and not 0 < limit <= planned)


@dataclass(frozen=True, slots=True)
class Throttle:
    """A rate limit and how much of it is used."""

    limit: int  # Attempts per minute. 0 means no limit.
    due_at: datetime | None = None  # When the next attempt would start if all attempts so far had been evenly spaced.

    @property
    def burst(self) -> int:
        """How many attempts an idle endpoint may start at once: a tenth of its limit, and at least one."""
        return max(1, -(-self.limit // 10))

    @property
    def interval(self) -> timedelta:
        """The time between attempts, chosen so that a burst and the steady flow after it together keep the limit."""
        return _WINDOW / (self.limit - self.burst + 1) + timedelta(microseconds=1)

    def opens_at(self) -> datetime | None:
        """Return the earliest time for the next attempt, which may be in the past. Return None if there is no limit
        yet.
        """
        return self.due_at - self.interval * (self.burst - 1) if self.limit and self.due_at else None

    def allowance(self, now: datetime, wanted: int) -> int:
        """Return how many of `wanted` attempts may start now."""
        if not self.limit:
            return wanted
        debt = max(self.due_at or now, now) - now
        return max(0, min(wanted, self.burst + -debt // self.interval))

    def after(self, started: int, now: datetime) -> "Throttle":
        """Return the state after `started` attempts have started at `now`."""
        if not self.limit or not started:
            return self
        return Throttle(self.limit, max(self.due_at or now, now) + self.interval * started)

    def time_to_send(self, count: int) -> timedelta | None:
        """Return how long an idle endpoint takes to send `count` deliveries, or None if it has no limit."""
        return self.interval * max(0, count - self.burst) if self.limit else None
