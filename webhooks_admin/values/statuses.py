"""The statuses and reasons that are stored in the database and shown in the API."""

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
    RETRACTED = "retracted"


class EndedSeries(msgspec.Struct):
    """The state that a delivery had before it was redelivered. Cancelling a bulk redelivery restores this state."""

    status: str
    attempts: int
    priority: int
    needs_resend: bool
    cancel_reason: str | None
    cancelled_at: int | None  # This and `redelivered_at` are in microseconds since 1970.
    redelivered_at: int | None


class EndpointKind(StrEnum):
    PUSH = "push"  # Workers send requests to its URL.
    PULL = "pull"  # It has no URL, and its consumer comes for the deliveries.


class DisabledReason(StrEnum):
    FAILURES = "failures"
    GONE = "gone"
    MANUAL = "manual"


class RedeliveryStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"


class RetractionStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    UNDONE = "undone"


class ErasureStage(StrEnum):
    """The stages of erasing a tenant, in order."""

    STOPPING = "stopping"  # The tenant's endpoints are marked as deleted, and its redelivery runs are stopped.
    DRAINING = "draining"  # The erasure waits for the tenant's attempts in flight to end.
    REMOVING = "removing"  # The tenant's rows are deleted.
    # The erasure waits until no process has the tenant in a cache. If a row is then found, it returns to `REMOVING`.
    CONFIRMING = "confirming"


class Priority(IntEnum):
    """The order in which an endpoint's due deliveries are sent. The lowest value is sent first."""

    TEST = 0
    LIVE = 1
    BULK = 2
