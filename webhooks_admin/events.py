"""Pyramid events, raised after the commit. Subscribe to them from a module named in `pyramid.includes`."""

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
    """The receiver answered 2xx."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryFailed(_AttemptEnded):
    """An attempt failed. With `final`, no other follows."""

    error_code: str
    final: bool
    next_attempt_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointDisabled:
    """`reason` is `failures`, `gone` or `manual`."""

    tenant: str
    endpoint_id: str
    reason: str


Event = DeliverySucceeded | DeliveryFailed | EndpointDisabled
