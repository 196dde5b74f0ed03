from .access import ApiKey, AuditEntry, LoginFailure, Operator, OperatorSession, PortalLink
from .base import Base
from .deliveries import (
    ANY_WAITING,
    DUE_AT_OF_ANY,
    FAILED_OR_CANCELLED,
    JOBLESS,
    NOT_SUCCEEDED,
    STILL_UNFINISHED,
    STILL_WAITING,
    Attempt,
    Delivery,
    Message,
    Redelivery,
)
from .endpoints import MAYBE_TROUBLED, Endpoint, EventType, Tenant
from .operations import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Installation, Rollup, Worker

__all__ = [
    "ANY_WAITING",
    "DUE_AT_OF_ANY",
    "DURATION_BUCKETS_MS",
    "EVERY_ENDPOINT",
    "FAILED_OR_CANCELLED",
    "JOBLESS",
    "MAYBE_TROUBLED",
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
