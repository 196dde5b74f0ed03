"""The words that are stored and shown for the state of things."""

from enum import IntEnum, StrEnum

import msgspec


class Status(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINAL = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


class CancelReason(StrEnum):
    ENDPOINT_DISABLED = "endpoint_disabled"
    ENDPOINT_DELETED = "endpoint_deleted"
    MANUAL = "manual"


class EndedSeries(msgspec.Struct):
    """How a delivery stood before it was redelivered. Cancelling a bulk redelivery puts these values back."""

    status: str
    attempts: int
    priority: int
    needs_resend: bool
    cancel_reason: str | None
    cancelled_at: int | None  # in microseconds since 1970, like the next
    redelivered_at: int | None


class DisabledReason(StrEnum):
    FAILURES = "failures"
    GONE = "gone"
    MANUAL = "manual"


class RedeliveryStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"


class ErasureStage(StrEnum):
    STOPPING = "stopping"  # its endpoints are marked as deleted, and its runs stopped
    DRAINING = "draining"  # until its claims have ended
    REMOVING = "removing"
    CONFIRMING = "confirming"  # until every process has forgotten it; back to `REMOVING` if a row is left


class Priority(IntEnum):
    """Among one endpoint's due deliveries, the lowest goes first."""

    TEST = 0
    LIVE = 1
    BULK = 2
