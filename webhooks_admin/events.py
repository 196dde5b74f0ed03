"""The Pyramid events that this service emits once the change that they report has been committed.

Subscribe to these events from a module that is named in `pyramid.includes`.
"""

from dataclasses import dataclass
from datetime import datetime

__all__ = ["DeliveryFailed", "DeliverySucceeded", "EndpointDisabled"]


@dataclass(frozen=True, slots=True, kw_only=True)
class _AttemptEnded:
    tenant: str
    endpoint_id: str
    message_id: str
    delivery_id: str
    event_type: str
    attempt: int
    status_code: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliverySucceeded(_AttemptEnded):
    """An attempt succeeded, so the delivery is finished."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryFailed(_AttemptEnded):
    """An attempt failed. `final` is true if the delivery will not be retried."""

    error_code: str
    final: bool
    next_attempt_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointDisabled:
    """An endpoint was disabled.

    `reason` is `failures` (too many deliveries failed), `gone` (the receiver answered 410) or `manual`.
    """

    tenant: str
    endpoint_id: str
    reason: str


Event = DeliverySucceeded | DeliveryFailed | EndpointDisabled
