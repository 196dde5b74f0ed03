"""May this endpoint be sent to now? If not, why, and until when?

The claim, the sweep and the console all ask here, so they cannot disagree. Each reason to hold is one clause.
"""

from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from ..db.models import Endpoint
from ..settings import Settings
from ..values.statuses import CancelReason
from .rows import GateRow
from .throttle import Throttle

AnyEndpoint = TypeVar("AnyEndpoint", bound=Endpoint | GateRow, covariant=True)


class HoldReason(StrEnum):
    PAUSED = "paused"
    CANCELLING = "cancelling"
    LINING_UP = "lining_up"
    BREAKER = "breaker"
    RETRY_AFTER = "retry_after"
    RATE_LIMIT = "rate_limit"


class Hold(NamedTuple):
    """Why an endpoint's due deliveries wait. A hold uses no attempts."""

    reason: HoldReason
    until: datetime | None  # None: until somebody lifts it


# These hold only some of an endpoint's deliveries. `exemptions` finds the ones that go all the same.
_SELECTIVE = {HoldReason.CANCELLING, HoldReason.LINING_UP, HoldReason.BREAKER}


def cancel_reason(endpoint: Endpoint | GateRow) -> CancelReason | None:
    """Why the endpoint's deliveries are cancelled instead of sent, if they are."""
    if endpoint.deleted_at:
        return CancelReason.ENDPOINT_DELETED
    return CancelReason.ENDPOINT_DISABLED if endpoint.disabled_at else None


def is_paused(endpoint: Endpoint | GateRow) -> bool:
    """Whether it is held with no end in time, so that a job for it would be wasted."""
    return endpoint.paused_at is not None and endpoint.deleted_at is None


class Gate(Generic[AnyEndpoint]):
    """Everything that can hold one endpoint's due deliveries back, as its row stood when it was read."""

    def __init__(self, endpoint: AnyEndpoint, settings: Settings) -> None:
        self.endpoint = endpoint
        limit = settings.rate_limit(endpoint.tenant, endpoint.rate_limit_per_minute)
        self.throttle = Throttle(limit, endpoint.rate_limit_due_at)
        self.breaker_open = bool(endpoint.breaker_opened_at and settings.breaker_after)
        self.probe_at: datetime | None = endpoint.probe_at

    @property
    def is_selective(self) -> bool:
        """Whether only exempt deliveries may go, such as tests."""
        return self.breaker_open or self.passes_only_tests

    @property
    def passes_only_tests(self) -> bool:
        return bool(cancel_reason(self.endpoint) or _cancelling(self) or _lining_up(self))

    def hold(self, now: datetime, *, exempt: bool = False) -> Hold | None:
        """The hold that ends last. None if an attempt may start now: of an `exempt` delivery, or of an ordinary one."""
        holds = [hold for hold in self._holds() if not (exempt and hold.reason in _SELECTIVE)]
        if endless := next((hold for hold in holds if hold.until is None), None):
            return endless
        last = max(holds, key=lambda hold: hold.until or now, default=None)
        return last if last and last.until and last.until > now else None

    def opened_at(self) -> datetime | None:
        """For an open gate, when its last hold ended. None if it never had one."""
        return max(filter(None, (hold.until for hold in self._holds())), default=None)

    def allowance(self, now: datetime, wanted: int) -> int:
        """How many of `wanted` attempts may start now. While `is_selective`, they must be of exempt deliveries."""
        return 0 if self.hold(now, exempt=True) else self.throttle.allowance(now, wanted)

    def start(self, attempts: int, now: datetime) -> None:
        """Count attempts that start now. The caller stores the new `throttle`."""
        self.throttle = self.throttle.after(attempts, now)

    def _holds(self) -> list[Hold]:
        return [hold for clause in _CLAUSES if (hold := clause(self))]


def _paused(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    return Hold(HoldReason.PAUSED, None) if is_paused(gate.endpoint) else None


def _cancelling(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    """An endpoint that is enabled again before its old backlog is all cancelled must not send the rest of it."""
    return Hold(HoldReason.CANCELLING, None) if gate.endpoint.cancelling_before else None


def _lining_up(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    """Until all that waited when it became ordered stands in a line, no head is known."""
    return Hold(HoldReason.LINING_UP, None) if gate.endpoint.ordered and gate.endpoint.order_cursor else None


def _breaker(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    return Hold(HoldReason.BREAKER, gate.probe_at) if gate.breaker_open else None


def _retry_after(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    until = gate.endpoint.held_until
    return Hold(HoldReason.RETRY_AFTER, until) if until else None


def _rate_limit(gate: Gate[Endpoint | GateRow]) -> Hold | None:
    until = gate.throttle.opens_at()
    return Hold(HoldReason.RATE_LIMIT, until) if until else None


# A clause may return a hold that has ended already: the sweep counts a job as late only from that end.
_CLAUSES: tuple[Callable[[Gate[Endpoint | GateRow]], Hold | None], ...] = (
    _paused,
    _cancelling,
    _lining_up,
    _breaker,
    _retry_after,
    _rate_limit,
)
