"""The tables of chunked jobs, redelivery runs and recoveries."""

from datetime import datetime

from sqlalchemy import Index, false
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column

from ...values.statuses import RedeliveryStatus
from .base import Base, Count, Key


class ChunkedJob(Base):
    """A background job in progress that commits a few hundred rows at a time; see `chunked`.

    The row is deleted when the job has finished.
    """

    __tablename__ = "chunked_jobs"

    kind: Mapped[Key] = mapped_column(primary_key=True)
    subject: Mapped[Key] = mapped_column(primary_key=True)
    cursor: Mapped[str]  # the job's position, unless the subject's own row stores it
    token: Mapped[str]  # the dispatch token of the Huey job that may do the next chunk
    requeue_count: Mapped[int]  # how many times the sweep has queued that Huey job again
    dispatched_at: Mapped[datetime]


class ResendColumns:
    """The columns that a redelivery run and a recovery have in common."""

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    started_by: Mapped[str]
    since: Mapped[datetime]
    until: Mapped[datetime]
    status: Mapped[Key]  # a `RedeliveryStatus`
    ended_at: Mapped[datetime | None]
    # True after a cancellation, until the unattempted deliveries have been taken out of the queue again.
    taking_back: Mapped[bool] = mapped_column(server_default=false(), default=False)


class Redelivery(ResendColumns, Base):
    """A redelivery run, which is a bulk redelivery or a replay to one endpoint."""

    __tablename__ = "redeliveries"

    endpoint_id: Mapped[Key]
    tenant: Mapped[Key]
    recovery_id: Mapped[Key | None]  # if set, that recovery's chunked job advances this run
    include_cancelled: Mapped[bool]
    replay: Mapped[bool] = mapped_column(server_default=false(), default=False)
    include_succeeded: Mapped[bool] = mapped_column(server_default=false(), default=False)
    # The run skips deliveries that were redelivered after this time, because this run or an overlapping run has already
    # queued them.
    untouched_since: Mapped[datetime]
    stop_reason: Mapped[str | None]  # a `CancelReason`
    cursor: Mapped[str]  # the id of the last delivery examined or, in a replay, of the last message
    advanced_at: Mapped[datetime]  # when its last chunk was queued; a recovery continues the oldest first

    queued: Mapped[Count] = mapped_column(default=0)
    skipped_pruned: Mapped[Count] = mapped_column(default=0)
    # The outcomes of the queued deliveries. Each is counted in the transaction that finishes the delivery.
    arrived: Mapped[Count] = mapped_column(server_default="0", default=0)
    missed_again: Mapped[Count] = mapped_column(server_default="0", default=0)
    taken_back: Mapped[Count] = mapped_column(server_default="0", default=0)

    # A recovery's run also follows the deliveries that were waiting already, and that the recovery retries. It marks
    # them before it queues anything, and `retry_cursor` is the last one examined until all are marked.
    retry_cursor: Mapped[str | None]
    held_wholly: Mapped[bool | None]  # `HeldBack.wholly` when the run began; a probe may close the breaker meanwhile
    retried: Mapped[Count] = mapped_column(server_default="0", default=0)
    retried_arrived: Mapped[Count] = mapped_column(server_default="0", default=0)
    retried_missed: Mapped[Count] = mapped_column(server_default="0", default=0)

    __table_args__ = (
        Index("ix_redeliveries_endpoint", "endpoint_id", "id"),
        Index("ix_redeliveries_status", "status"),
        Index("ix_redeliveries_recovery", "recovery_id", "endpoint_id"),
    )

    @hybrid_property
    def waiting(self) -> int:
        """The number of deliveries that the run has queued and that have not finished yet."""
        return self.queued - self.arrived - self.missed_again - self.taken_back

    @hybrid_property
    def active(self) -> bool:
        """Whether the run is still queueing deliveries, or a delivery that it queued has not finished yet."""
        return (self.status == RedeliveryStatus.RUNNING) | (self.waiting > 0)

    # These three count both the deliveries that the run queued and those that it retried.

    @hybrid_property
    def all_arrived(self) -> int:
        return self.arrived + self.retried_arrived

    @hybrid_property
    def all_waiting(self) -> int:
        return self.waiting + self.retried - self.retried_arrived - self.retried_missed

    @hybrid_property
    def all_missed_again(self) -> int:
        return self.missed_again + self.retried_missed


class Recovery(ResendColumns, Base):
    """A bulk redelivery to every endpoint, of one tenant or of all tenants, that missed deliveries in a time range.

    Each endpoint gets its own `Redelivery` row, whose `recovery_id` names the recovery.
    """

    __tablename__ = "recoveries"

    tenant: Mapped[Key | None]
    error_codes: Mapped[list[str]]
    cursor: Mapped[str | None]  # the id of the last endpoint examined; None once all have been examined

    endpoints: Mapped[Count] = mapped_column(default=0)
    enabled: Mapped[Count] = mapped_column(default=0)
    skipped_endpoints: Mapped[Count] = mapped_column(default=0)
    retried: Mapped[Count] = mapped_column(default=0)

    @property
    def open_ended(self) -> bool:
        """Whether the recovery was started without an end time, or with an end time in the future."""
        return self.until > self.created_at
