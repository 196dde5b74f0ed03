"""The tables for the installation itself, its running processes, and the counters behind its statistics."""

from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from sqlalchemy import JSON, Index
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Count, Key
from .messages import ORDERED_BY_KEY

EVERY_ENDPOINT = "*"
# The upper bounds of the duration buckets. The last bucket takes every attempt that is slower than 30 seconds.
DURATION_BUCKETS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 2**31 - 1)
# The same for the delay from publish to first success. The last bucket takes every delay of more than three days.
DELAY_BUCKETS_MS = (
    *DURATION_BUCKETS_MS[:-1],
    *(minutes * 60_000 for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * 3_600_000 for hours in (1, 2, 4, 8, 12, 24, 72)),
    2**62,
)


class Installation(Base):
    """The state of the installation as a whole. This table has exactly one row."""

    __tablename__ = "installation"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False, default=1)
    wrapped_key: Mapped[bytes]  # the encrypted data key; see `Vault`
    console_url: Mapped[str | None]  # the base URL of links in alerts when `public_url` is not set
    common_cause_seen_at: Mapped[datetime | None]  # see `mail/suspicion.py`
    sealed_settings: Mapped[bytes | None]  # see `db/shared_settings.py`
    # The shell command that starts a worker with the settings of the longest-running web process.
    worker_command: Mapped[str | None]
    # The summary of its web process's settings that the previous release stored. It is null except between an upgrade
    # and the first start of a web process.
    web_profile: Mapped[dict[str, str] | None] = mapped_column(JSON(none_as_null=True))


class ProcessColumns:
    """The columns that identify a running process and hold the time of its latest heartbeat."""

    kind: ClassVar[str]  # what messages call such a process

    id: Mapped[Key] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]


class WebProcess(ProcessColumns, Base):
    """A running `serve` command. It has one row, however many processes it has forked."""

    __tablename__ = "web_processes"
    kind = "web process"

    sealed_settings: Mapped[bytes]  # the shared settings that it was started with, encrypted
    worker_command: Mapped[str]


class Worker(ProcessColumns, Base):
    """A running worker, which is a process that sends deliveries."""

    __tablename__ = "workers"
    kind = "worker"

    in_flight: Mapped[int]
    profile: Mapped[dict[str, str] | None] = mapped_column(JSON)  # a readable summary of its shared settings
    forgotten: Mapped[list[str] | None]  # the ids of the erasures for whose tenants it has dropped its caches


class Total(Base):
    """A counter for /metrics that covers the whole life of the installation. `Tally` writes these rows."""

    __tablename__ = "totals"

    name: Mapped[Key] = mapped_column(primary_key=True)
    label: Mapped[Key] = mapped_column(primary_key=True)
    count: Mapped[Count]


class Rollup(Base):
    """The number of attempts with one combination of endpoint, hour, outcome and duration bucket.

    The transaction that records an attempt adds it to three rows: one for its endpoint, one for `EVERY_ENDPOINT`, and
    one for `EVERY_ENDPOINT` at the hour `EPOCH`. The rows at `EPOCH` hold the all-time totals and are never pruned.
    """

    __tablename__ = "rollups"

    endpoint_id: Mapped[Key] = mapped_column(primary_key=True)
    hour: Mapped[datetime] = mapped_column(primary_key=True)
    error_code: Mapped[Key] = mapped_column(primary_key=True)  # "" for a success
    status_code: Mapped[int] = mapped_column(primary_key=True)  # 0 for no reply
    bucket_ms: Mapped[int] = mapped_column(primary_key=True)
    attempts: Mapped[Count]
    total_ms: Mapped[Count]
    last_at: Mapped[datetime]

    __table_args__ = (Index("ix_rollups_hour", "hour"),)


class DeliveryOutcome(StrEnum):
    FIRST_SUCCESS = "first_success"  # Only this outcome has a delay.
    OTHER_SUCCESS = "other_success"  # The delivery had succeeded before, or a replay made it long after the publish.
    FAILED = "failed"


class DeliveryRollup(Base):
    """The number of deliveries that ended with one combination of endpoint, hour, outcome and delay bucket.

    The rows for `EVERY_ENDPOINT` at the hour `EPOCH` hold the all-time totals of first successes, and are never pruned.
    """

    __tablename__ = "delivery_rollups"

    endpoint_id: Mapped[Key] = mapped_column(primary_key=True)
    hour: Mapped[datetime] = mapped_column(primary_key=True)
    outcome: Mapped[Key] = mapped_column(primary_key=True)  # a `DeliveryOutcome`
    bucket_ms: Mapped[Count] = mapped_column(primary_key=True)  # 0 for an outcome without a delay
    deliveries: Mapped[Count]
    total_ms: Mapped[Count]

    __table_args__ = (Index("ix_delivery_rollups_hour", "hour"), ORDERED_BY_KEY)


class BehindEndpoint(Base):
    """An endpoint for which the alert `endpoint.behind` has been raised, and that has not caught up since."""

    __tablename__ = "behind_endpoints"

    endpoint_id: Mapped[Key] = mapped_column(primary_key=True)

    __table_args__ = (ORDERED_BY_KEY,)
