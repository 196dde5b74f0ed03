"""The gate says whether an endpoint may be sent to now, and if not, why and until when.

Workers, the sweep and the console all ask the gate, so they cannot disagree about why a delivery is waiting.
"""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from ..db.models import Endpoint
from ..settings import Settings
from ..values.statuses import CancelReason, EndpointKind
from .rows import GateRow
from .throttle import Throttle, rate_limit_of

AnyEndpoint = TypeVar("AnyEndpoint", bound=Endpoint | GateRow, covariant=True)


class HoldReason(StrEnum):
    PAUSED = "paused"
    FROZEN = "frozen"  # This holds single deliveries and not their whole endpoint. See `withholding.py`.
    CANCELLING = "cancelling"
    ORDERING = "ordering"
    BREAKER = "breaker"
    RETRY_AFTER = "retry_after"
    RATE_LIMIT = "rate_limit"
    CONSUMER = "consumer"  # A pull endpoint's deliveries wait until its consumer comes for them.


class Hold(NamedTuple):
    """A reason for which an endpoint's due deliveries wait. Waiting under a hold uses none of their attempts."""

    reason: HoldReason
    until: datetime | None  # None means that the hold lasts until something lifts it.


# Test messages bypass all of these holds, and a few other deliveries bypass the breaker. See `bypass.py`.
_ONLY_TESTS = {HoldReason.CANCELLING, HoldReason.ORDERING}
_SELECTIVE = {*_ONLY_TESTS, HoldReason.BREAKER}


def cancel_reason(endpoint: Endpoint | GateRow) -> CancelReason | None:
    """Return why the endpoint's deliveries are cancelled instead of sent, or None if the endpoint is enabled."""
    if endpoint.deleted_at:
        return CancelReason.ENDPOINT_DELETED
    return CancelReason.ENDPOINT_DISABLED if endpoint.disabled_at else None


def is_paused(endpoint: Endpoint | GateRow) -> bool:
    return endpoint.paused_at is not None and endpoint.deleted_at is None


def needs_jobs(endpoint: Endpoint | GateRow) -> bool:
    """Return whether to wake a worker for the endpoint's deliveries. No worker sends to a paused or a pull endpoint."""
    return endpoint.kind != EndpointKind.PULL and not is_paused(endpoint)


class Gate(Generic[AnyEndpoint]):
    """Knows every reason for which one endpoint's due deliveries can be held, judging by the endpoint's row.

    A pull endpoint is always held, except for a caller that is `pulling` on behalf of its consumer.
    """

    def __init__(self, endpoint: AnyEndpoint, settings: Settings, *, pulling: bool = False) -> None:
        self.endpoint = endpoint
        self._awaits_consumer = endpoint.kind == EndpointKind.PULL and not pulling
        self.throttle = Throttle(rate_limit_of(endpoint, settings), endpoint.rate_limit_due_at)
        self.breaker_open = bool(endpoint.breaker_opened_at and settings.breaker_after)
        self.probe_at: datetime | None = endpoint.probe_at

    @property
    def is_selective(self) -> bool:
        """Whether only the deliveries that bypass holds, such as test messages, may be sent."""
        return bool(cancel_reason(self.endpoint)) or any(hold.reason in _SELECTIVE for hold in self._holds())

    @property
    def passes_only_tests(self) -> bool:
        return bool(cancel_reason(self.endpoint)) or any(hold.reason in _ONLY_TESTS for hold in self._holds())

    def hold(self, now: datetime, *, bypassing: bool = False) -> Hold | None:
        """Return the hold that ends last, or None if an attempt may start now.

        With `bypassing`, answer for a delivery that bypasses the selective holds, such as a test message.
        """
        holds = [hold for hold in self._holds() if not (bypassing and hold.reason in _SELECTIVE)]
        in_force = (hold for hold in holds if hold.until is None or hold.until > now)
        return max(in_force, key=lambda hold: (hold.until is None, hold.until or now), default=None)

    def opened_at(self) -> datetime | None:
        """Return when the last hold of an endpoint that is no longer held ended, or None if it never had one."""
        return max(filter(None, (hold.until for hold in self._holds())), default=None)

    def allowance(self, now: datetime, wanted: int) -> int:
        """Return how many of `wanted` attempts may start now. If `is_selective`, only bypassing deliveries may."""
        return 0 if self.hold(now, bypassing=True) else self.throttle.allowance(now, wanted)

    def _holds(self) -> Iterator[Hold]:
        """Yield every hold, including those that have ended, since the sweep counts a job as late from that end."""
        endpoint = self.endpoint
        if is_paused(endpoint):
            yield Hold(HoldReason.PAUSED, None)
        # An endpoint that is enabled again before its old backlog has all been cancelled must not send the remainder.
        if endpoint.cancelling_before:
            yield Hold(HoldReason.CANCELLING, None)
        # After `ordered` is turned on, no delivery is known to be first until the whole backlog is in ordering groups.
        if endpoint.ordered and endpoint.order_cursor:
            yield Hold(HoldReason.ORDERING, None)
        if self._awaits_consumer:
            yield Hold(HoldReason.CONSUMER, None)
        if self.breaker_open:
            yield Hold(HoldReason.BREAKER, self.probe_at)
        if endpoint.held_until:
            yield Hold(HoldReason.RETRY_AFTER, endpoint.held_until)
        if opens_at := self.throttle.opens_at():
            yield Hold(HoldReason.RATE_LIMIT, opens_at)
