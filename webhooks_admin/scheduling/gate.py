"""May this endpoint be sent to now? If not, why, and until when?

The claim, the sweep and the console all ask here, so they cannot disagree. Each reason to hold is one clause.
"""

from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from ..rules.statuses import CancelReason
from ..rules.throttle import Throttle
from ..settings import Settings
from ..storage.models import Endpoint
from .locks import EndpointRow


class HoldReason(StrEnum):
    PAUSED = "paused"
    RETRY_AFTER = "retry_after"
    RATE_LIMIT = "rate_limit"


class Hold(NamedTuple):
    """Why an endpoint's due deliveries wait. A hold uses no attempts."""

    reason: HoldReason
    until: datetime | None  # None: until somebody lifts it


def cancel_reason(endpoint: Endpoint | EndpointRow) -> CancelReason | None:
    """Why the endpoint's deliveries are cancelled instead of sent, if they are."""
    if endpoint.deleted_at:
        return CancelReason.ENDPOINT_DELETED
    return CancelReason.ENDPOINT_DISABLED if endpoint.disabled_at else None


def is_paused(endpoint: Endpoint | EndpointRow) -> bool:
    """Whether it is held with no end in time, so that a job for it would be wasted."""
    return endpoint.paused_at is not None and endpoint.deleted_at is None


# `is_paused` as SQL, for queries over many endpoints.
IS_PAUSED = Endpoint.paused_at.is_not(None) & Endpoint.deleted_at.is_(None)


class Gate:
    """Everything that can hold one endpoint's due deliveries back, as its row stood when it was read."""

    def __init__(self, endpoint: Endpoint | EndpointRow, settings: Settings) -> None:
        self.endpoint = endpoint
        self.throttle = Throttle(settings.rate_limit(endpoint.rate_limit_per_minute), endpoint.rate_limit_due_at)

    def hold(self, now: datetime) -> Hold | None:
        """The hold that ends last. None if an attempt may start now."""
        holds = self._holds()
        if endless := next((hold for hold in holds if hold.until is None), None):
            return endless
        last = max(holds, key=lambda hold: hold.until or now, default=None)
        return last if last and last.until and last.until > now else None

    def opened_at(self) -> datetime | None:
        """For an open gate, when its last hold ended. None if it never had one."""
        return max(filter(None, (hold.until for hold in self._holds())), default=None)

    def allowance(self, now: datetime, wanted: int) -> int:
        """How many of `wanted` attempts may start now."""
        return 0 if self.hold(now) else self.throttle.allowance(now, wanted)

    def start(self, attempts: int, now: datetime) -> bool:
        """Count attempts that start now. Returns whether that changed `throttle`, which must then be stored."""
        before, self.throttle = self.throttle, self.throttle.after(attempts, now)
        return self.throttle is not before

    def _holds(self) -> list[Hold]:
        return [hold for clause in _CLAUSES if (hold := clause(self))]


def _paused(gate: Gate) -> Hold | None:
    return Hold(HoldReason.PAUSED, None) if is_paused(gate.endpoint) else None


def _retry_after(gate: Gate) -> Hold | None:
    until = gate.endpoint.held_until
    return Hold(HoldReason.RETRY_AFTER, until) if until else None


def _rate_limit(gate: Gate) -> Hold | None:
    until = gate.throttle.opens_at()
    return Hold(HoldReason.RATE_LIMIT, until) if until else None


# A clause may return a hold that has ended already: the sweep counts a job as late only from that end.
_CLAUSES: tuple[Callable[[Gate], Hold | None], ...] = (_paused, _retry_after, _rate_limit)
