from .access import ApiKey, AuditEntry, LoginFailure, Operator, OperatorSession, PortalLink
from .base import Base
from .deliveries import (
    FAILED_OR_CANCELLED,
    NOT_SUCCEEDED,
    STILL_UNFINISHED,
    STILL_WAITING,
    Attempt,
    Delivery,
    Message,
    Redelivery,
)
from .endpoints import Endpoint, EventType, Tenant
from .operations import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Installation, Rollup, Worker

__all__ = [
    "DURATION_BUCKETS_MS",
    "EVERY_ENDPOINT",
    "FAILED_OR_CANCELLED",
    "NOT_SUCCEEDED",
    "STILL_UNFINISHED",
    "STILL_WAITING",
    "ApiKey",
    "Attempt",
    "AuditEntry",
    "Base",
    "Delivery",
    "Endpoint",
    "EventType",
    "Installation",
    "LoginFailure",
    "Message",
    "Operator",
    "OperatorSession",
    "PortalLink",
    "Redelivery",
    "Rollup",
    "Tenant",
    "Worker",
]
