"""An endpoint's rate limit, as a generic cell rate algorithm whose whole state is one instant."""

from dataclasses import dataclass
from datetime import datetime, timedelta

# Wider than the promised minute, so that the limit also holds at the receiver, where requests arrive a little
# unevenly.
_WINDOW = timedelta(seconds=62)


@dataclass(frozen=True, slots=True)
class Throttle:
    """A rate limit and how much of it is used."""

    limit: int  # attempts a minute; 0 is no limit
    due_at: datetime | None = None  # when the next attempt would start if all so far had been evenly spaced

    @property
    def burst(self) -> int:
        return max(1, -(-self.limit // 10))

    @property
    def interval(self) -> timedelta:
        """Spaced so that a burst and the steady flow after it stay within the limit together."""
        return _WINDOW / (self.limit - self.burst + 1) + timedelta(microseconds=1)

    def opens_at(self) -> datetime | None:
        """The earliest start of the next attempt, which may be past; None if nothing ever held it back."""
        return self.due_at - self.interval * (self.burst - 1) if self.limit and self.due_at else None

    def allowance(self, now: datetime, wanted: int) -> int:
        """How many of `wanted` attempts may start now."""
        if not self.limit:
            return wanted
        debt = max(self.due_at or now, now) - now
        return max(0, min(wanted, self.burst + -debt // self.interval))

    def after(self, started: int, now: datetime) -> "Throttle":
        if not self.limit or not started:
            return self
        return Throttle(self.limit, max(self.due_at or now, now) + self.interval * started)

    def time_to_send(self, count: int) -> timedelta | None:
        """How long a backlog of `count` takes from idle; None without a limit."""
        return self.interval * max(0, count - self.burst) if self.limit else None
