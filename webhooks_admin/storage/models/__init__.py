from .access import ApiKey, AuditEntry, FormRecord, LoginFailure, Operator, OperatorSession, PortalLink
from .base import Base
from .deliveries import (
    ANY_WAITING,
    DUE_AT_OF_ANY,
    FAILED_OR_CANCELLED,
    JOBLESS,
    NOT_SUCCEEDED,
    RETRYING,
    STILL_UNFINISHED,
    STILL_WAITING,
    UNTRIED_IN_A_RUN,
    Attempt,
    Delivery,
    Message,
)
from .endpoints import CHANGING_BACKLOG, MAYBE_TROUBLED, Endpoint, EventType, Tenant
from .operations import DURATION_BUCKETS_MS, EVERY_ENDPOINT, Installation, Rollup, Worker
from .runs import Recovery, Redelivery

__all__ = [
    "ANY_WAITING",
    "CHANGING_BACKLOG",
    "DUE_AT_OF_ANY",
    "DURATION_BUCKETS_MS",
    "EVERY_ENDPOINT",
    "FAILED_OR_CANCELLED",
    "JOBLESS",
    "MAYBE_TROUBLED",
    "NOT_SUCCEEDED",
    "RETRYING",
    "STILL_UNFINISHED",
    "STILL_WAITING",
    "UNTRIED_IN_A_RUN",
    "ApiKey",
    "Attempt",
    "AuditEntry",
    "Base",
    "Delivery",
    "Endpoint",
    "EventType",
    "FormRecord",
    "Installation",
    "LoginFailure",
    "Message",
    "Operator",
    "OperatorSession",
    "PortalLink",
    "Recovery",
    "Redelivery",
    "Rollup",
    "Tenant",
    "Worker",
]
