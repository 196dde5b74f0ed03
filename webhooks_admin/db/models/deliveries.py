"""Deliveries and their attempts.

A delivery is a row of `queue` while it is unfinished, and a row of `deliveries` once it has ended, but never both. So
the table that workers search and change stays small, and each row of the long history is written once.

A delivery's id begins with the same timestamp as its message's id, so a message's deliveries can be found without
another index.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    CheckConstraint,
    ColumnElement,
    Index,
    Integer,
    SmallInteger,
    cast,
    false,
    func,
    literal_column,
    null,
    select,
    text,
    union_all,
)
from sqlalchemy.orm import Mapped, mapped_column

from ..column_types import Id
from ..disclosure import SecretText
from .base import Base, Count, Key, partial_index
from .messages import ORDERED_BY_KEY

# These are the conditions and expressions of indexes. To use such an index, a query must contain the same SQL text.
RETRYING = text("queue.status = 'retrying'")
FAILED_OR_CANCELLED = text("deliveries.status IN ('failed', 'cancelled')")
NOT_SUCCEEDED = text("deliveries.status <> 'succeeded'")
NOT_RESENT = text("deliveries.needs_resend")
STATUS_CLASS = literal_column("(status_code / 100)", Integer)
NOT_2XX = text("status_code >= 300")
# The order within an ordering group, where a delivery that has had an attempt is first. `{0}` is the table's prefix.
RANK_IN_GROUP = "(CASE {0}status WHEN 'sending' THEN 0 WHEN 'retrying' THEN 1 ELSE {0}group_position END)"

# By default PostgreSQL would vacuum the queue only after a fifth of its rows had changed, and might then leave the dead
# entries in the indexes. Half of each page is kept free for the new row versions that claiming writes, because an
# update within one page writes far less to the write-ahead log.
QUEUE_OPTIONS = {
    "fillfactor": 50,
    "autovacuum_vacuum_scale_factor": 0.01,
    "autovacuum_vacuum_threshold": 1000,
    "autovacuum_analyze_scale_factor": 0.05,
    "autovacuum_analyze_threshold": 200,
    "vacuum_index_cleanup": "on",
}


class _DeliveryColumns:
    """The columns that unfinished and finished deliveries both have."""

    id: Mapped[str] = mapped_column(Id("dlv"), primary_key=True, sort_order=-2)
    message_id: Mapped[str] = mapped_column(Id("msg"), sort_order=-1)
    endpoint_id: Mapped[str] = mapped_column(Id("ep"), sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(sort_order=-1)  # When its message was published.
    series: Mapped[int] = mapped_column(server_default="1", sort_order=-1)
    attempts: Mapped[int] = mapped_column(server_default="0", sort_order=-1)  # In the current series.
    priority: Mapped[int] = mapped_column(SmallInteger, sort_order=-1)
    status: Mapped[Key]
    tenant: Mapped[Key]
    event_type: Mapped[Key]
    error_code: Mapped[Key | None]  # This and `status_code` are those of the last attempt.
    status_code: Mapped[int | None]

    redelivered_at: Mapped[datetime | None]  # When a redelivery began the current series of attempts.
    redelivery_id: Mapped[Key | None]  # The redelivery run that began the current series, if one did.
    previous_series: Mapped[str | None]  # How the previous series ended, as the JSON of an `EndedSeries`.
    # The ids, separated by spaces, of the runs of recoveries that found the current series waiting and retried it.
    retried_by: Mapped[str | None]


class QueuedDelivery(_DeliveryColumns, Base):
    """A delivery that is pending, sending or retrying. Only the package `queue` writes this table.

    The table is often empty when PostgreSQL takes its statistics, and the planner then believes that every index costs
    the same. To keep it from choosing a wrong one, each partial index holds only the rows that it is meant for, and a
    lookup by id has no other condition.
    """

    __tablename__ = "queue"

    payload_size: Mapped[int]
    payload_erased: Mapped[bool] = mapped_column(server_default=false())  # Set only while it is sending.

    due_at: Mapped[datetime | None]  # None while it is sending, parked by a freeze, or behind another of its group.
    scheduled_at: Mapped[datetime | None]  # When a retry would be due if the circuit breaker had never acted.

    # The Huey job that will wake a worker for this delivery carries the same token. None if there is no such job.
    dispatch_token: Mapped[Key | None]
    requeue_count: Mapped[int] = mapped_column(server_default="0")  # How often the sweep has queued that job again.
    dispatched_at: Mapped[datetime | None]  # When its job was last queued, if that was after it fell due.

    frozen_by: Mapped[Key | None]  # The freeze for which a claim has parked it. See `queue/withholding.py`.

    claim_id: Mapped[str | None]
    claim_expires_at: Mapped[datetime | None]

    # These two are set if its endpoint is ordered.
    ordering_group: Mapped[Key | None]  # The endpoint's id and the message's ordering key.
    group_position: Mapped[Count | None]

    __table_args__ = (
        CheckConstraint("(claim_expires_at IS NOT NULL) = (status = 'sending')", name="claimed_while_sending"),
        partial_index("ix_queue_due", "endpoint_id", "priority", "due_at", "id", where="due_at IS NOT NULL"),
        partial_index("ix_queue_oldest", "due_at", where="claim_expires_at IS NULL"),
        partial_index("ix_queue_endpoint", "endpoint_id", "id", where="claim_expires_at IS NULL"),
        partial_index("ix_queue_claims", "claim_expires_at", where="claim_expires_at IS NOT NULL"),
        partial_index("ix_queue_token", "dispatch_token", where="dispatch_token IS NOT NULL"),
        partial_index("ix_queue_retries", "endpoint_id", "attempts", "scheduled_at", "id", where="status = 'retrying'"),
        partial_index(
            "ix_queue_group", "ordering_group", text(RANK_IN_GROUP.format("")), "id", where="ordering_group IS NOT NULL"
        ),
        partial_index("ix_queue_run", "redelivery_id", where="redelivery_id IS NOT NULL"),
        {**ORDERED_BY_KEY, "postgresql_with": QUEUE_OPTIONS},
    )


class FinishedDelivery(_DeliveryColumns, Base):
    """A delivery that has succeeded, failed or been cancelled. Only the package `queue` writes this table."""

    __tablename__ = "deliveries"

    cancel_reason: Mapped[str | None]
    cancelled_at: Mapped[datetime | None]  # Set only if it was waiting, not sending, when it was cancelled.
    # Whether the overview lists it as missed and not resent: it failed or was cancelled because its endpoint was
    # disabled, it is not a test, its payload is still there, and no operator has dismissed it.
    needs_resend: Mapped[bool] = mapped_column(server_default=false())

    # Most of the indexes leave out successes, so that recording one does not write to them.
    __table_args__ = (
        CheckConstraint("(cancel_reason IS NOT NULL) = (status = 'cancelled')", name="reason_while_cancelled"),
        Index("ix_deliveries_endpoint", "endpoint_id", "id"),
        Index("ix_deliveries_tenant", "tenant", "id"),
        Index("ix_deliveries_event_type", "event_type", "id"),
        partial_index("ix_deliveries_missed", "endpoint_id", "id", where="status IN ('failed', 'cancelled')"),
        partial_index("ix_deliveries_not_resent", "endpoint_id", "id", where="needs_resend"),
        partial_index("ix_deliveries_status", "status", "id", where="status <> 'succeeded'"),
        partial_index("ix_deliveries_status_class", text(str(STATUS_CLASS)), "id", where=NOT_2XX.text),
        partial_index("ix_deliveries_error", "error_code", "id", where="error_code IS NOT NULL"),
        ORDERED_BY_KEY,
    )


def _both_tables() -> Any:
    tables = QueuedDelivery.__table__, FinishedDelivery.__table__
    columns = {column.name: column for table in tables for column in table.c}
    selects = (
        select(*(table.c.get(name, cast(null(), column.type)).label(name) for name, column in columns.items()))
        for table in tables
    )
    return union_all(*selects).subquery("any_delivery")


class Delivery(Base):
    """A read-only view of a delivery in either table. The columns that its own table lacks are None.

    Use it to look a delivery up by id. Write a query with any other condition once for each table, so that it can use
    that table's indexes.
    """

    __table__ = _both_tables()
    __mapper_args__ = {"primary_key": [__table__.c.id]}  # noqa: RUF012

    id: Mapped[str]
    message_id: Mapped[str]
    endpoint_id: Mapped[str]
    tenant: Mapped[str]
    event_type: Mapped[str]
    created_at: Mapped[datetime]
    status: Mapped[str]
    priority: Mapped[int]
    series: Mapped[int]
    attempts: Mapped[int]
    error_code: Mapped[str | None]
    status_code: Mapped[int | None]
    redelivered_at: Mapped[datetime | None]
    previous_series: Mapped[str | None]
    due_at: Mapped[datetime | None]
    ordering_group: Mapped[str | None]
    cancel_reason: Mapped[str | None]
    cancelled_at: Mapped[datetime | None]

    @property
    def next_attempt_at(self) -> datetime | None:
        return self.due_at


# When a delivery's current series of attempts began.
QUEUED_AT: ColumnElement[datetime] = func.coalesce(QueuedDelivery.redelivered_at, QueuedDelivery.created_at)


class Attempt(Base):
    """One try at sending a delivery. It never changes, except that its reply is removed together with the payload."""

    __tablename__ = "attempts"

    id: Mapped[str] = mapped_column(Id("att"), primary_key=True)
    delivery_id: Mapped[str] = mapped_column(Id("dlv"))
    endpoint_id: Mapped[str] = mapped_column(Id("ep"))
    started_at: Mapped[datetime]
    duration_ms: Mapped[Count]
    retry_after: Mapped[Count | None]
    series: Mapped[int]
    number: Mapped[int]
    status_code: Mapped[int | None]
    revision: Mapped[int] = mapped_column(server_default="0")  # The endpoint's revision, which gives the URL.
    tenant: Mapped[Key]
    event_type: Mapped[Key]
    address: Mapped[str | None]
    error_code: Mapped[Key | None]
    error_message: Mapped[str | None] = mapped_column(SecretText)
    response_truncated: Mapped[bool]
    response_excerpt: Mapped[str | None] = mapped_column(SecretText)

    __table_args__ = (
        Index("ix_attempts_delivery", "delivery_id", "series", "number", unique=True),
        Index("ix_attempts_endpoint", "endpoint_id", "id"),
        Index("ix_attempts_tenant", "tenant", "id"),
        partial_index("ix_attempts_failed", "id", where="error_code IS NOT NULL"),
        partial_index("ix_attempts_status_class", text(str(STATUS_CLASS)), "id", where=NOT_2XX.text),
        partial_index("ix_attempts_error", "error_code", "id", where="error_code IS NOT NULL"),
        ORDERED_BY_KEY,
    )

    @property
    def manual(self) -> bool:
        return self.series > 1
