"""Work that is done a chunk at a time, and the two kinds that send things again: runs and recoveries."""

from datetime import datetime

from sqlalchemy import Index, false
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column

from ...values.statuses import RedeliveryStatus
from .base import Base, Count, Key


class ChunkedJob(Base):
    """Work that is under way; see `chunked`. Its row goes when the work is done."""

    __tablename__ = "chunked_jobs"

    kind: Mapped[Key] = mapped_column(primary_key=True)
    subject: Mapped[Key] = mapped_column(primary_key=True)
    cursor: Mapped[str]  # for work whose subject has no row that could say how far it has come
    token: Mapped[str]  # of the queue job that is to do the next chunk
    requeue_count: Mapped[int]  # how many copies of that job the sweep has queued
    dispatched_at: Mapped[datetime]


class Resending:
    """What a run and a recovery have in common."""

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    started_by: Mapped[str]
    since: Mapped[datetime]
    until: Mapped[datetime]
    status: Mapped[Key]  # a `RedeliveryStatus`
    ended_at: Mapped[datetime | None]
    taking_back: Mapped[bool] = mapped_column(server_default=false(), default=False)  # cancelled, and not done yet


class Redelivery(Resending, Base):
    """A run: a bulk redelivery or a replay to one endpoint."""

    __tablename__ = "redeliveries"

    endpoint_id: Mapped[Key]
    tenant: Mapped[Key]
    recovery_id: Mapped[Key | None]  # a recovery's jobs then do its work
    include_cancelled: Mapped[bool]
    replay: Mapped[bool] = mapped_column(server_default=false(), default=False)
    include_succeeded: Mapped[bool] = mapped_column(server_default=false(), default=False)
    # What was redelivered after this is left alone: it belongs to this run, or to one that overlaps it.
    untouched_since: Mapped[datetime]
    stop_reason: Mapped[str | None]  # a `CancelReason`
    cursor: Mapped[str]  # the last id that was looked at: a delivery's, or in a replay a message's
    advanced_at: Mapped[datetime]  # when its last chunk was queued, so that a recovery's runs can take turns

    queued: Mapped[Count] = mapped_column(default=0)
    skipped_pruned: Mapped[Count] = mapped_column(default=0)
    # What became of the queued, counted in the transaction that ends each.
    arrived: Mapped[Count] = mapped_column(server_default="0", default=0)
    missed_again: Mapped[Count] = mapped_column(server_default="0", default=0)
    taken_back: Mapped[Count] = mapped_column(server_default="0", default=0)

    __table_args__ = (
        Index("ix_redeliveries_endpoint", "endpoint_id", "id"),
        Index("ix_redeliveries_status", "status"),
        Index("ix_redeliveries_recovery", "recovery_id", "endpoint_id"),
    )

    @hybrid_property
    def waiting(self) -> int:
        return self.queued - self.arrived - self.missed_again - self.taken_back

    @hybrid_property
    def active(self) -> bool:
        """Whether it is still queueing, or anything that it queued is unfinished."""
        return (self.status == RedeliveryStatus.RUNNING) | (self.waiting > 0)


class Recovery(Resending, Base):
    """A run for each endpoint, of one tenant or of all, that has missed something in a range."""

    __tablename__ = "recoveries"

    tenant: Mapped[Key | None]
    error_codes: Mapped[list[str]]
    cursor: Mapped[str | None]  # the last endpoint that was looked at; None once all have been

    endpoints: Mapped[Count] = mapped_column(default=0)
    enabled: Mapped[Count] = mapped_column(default=0)
    skipped_endpoints: Mapped[Count] = mapped_column(default=0)
    retried: Mapped[Count] = mapped_column(default=0)

    @property
    def open_ended(self) -> bool:
        """Whether its range was given no end, or one that had not come yet."""
        return self.until > self.created_at
