"""The installation itself, its processes, and the roll-ups that its figures are read from."""

from datetime import datetime

from sqlalchemy import JSON, Index
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Count, Key

EVERY_ENDPOINT = "*"
# Upper bounds. The last takes whatever is slower still.
DURATION_BUCKETS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 2**31 - 1)


class Installation(Base):
    """One row."""

    __tablename__ = "installation"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False, default=1)
    wrapped_key: Mapped[bytes]  # see `Vault`
    console_url: Mapped[str | None]  # for links in alerts while `public_url` is not set
    sealed_settings: Mapped[bytes | None]  # see `db/shared_settings.py`
    worker_command: Mapped[str | None]  # the line that starts a worker beside the longest-running web process
    # What an earlier release knew of its web process's settings. It is set from an upgrade until a web process starts.
    web_profile: Mapped[dict[str, str] | None] = mapped_column(JSON(none_as_null=True))


class WebProcess(Base):
    """The heartbeat of one `serve`, however many processes it has forked."""

    __tablename__ = "web_processes"
    kind = "web process"

    id: Mapped[Key] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]
    sealed_settings: Mapped[bytes]  # the shared settings that it was given
    worker_command: Mapped[str]


class Worker(Base):
    """A sender's heartbeat."""

    __tablename__ = "workers"
    kind = "worker"

    id: Mapped[Key] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]
    in_flight: Mapped[int]
    profile: Mapped[dict[str, str] | None] = mapped_column(JSON)  # its shared settings, in words
    forgotten: Mapped[list[str] | None]  # the erasures under way of whose tenants it holds nothing any more


class Total(Base):
    """A count of all time, for /metrics. See `Tally`."""

    __tablename__ = "totals"

    name: Mapped[Key] = mapped_column(primary_key=True)
    label: Mapped[Key] = mapped_column(primary_key=True)
    count: Mapped[Count]


class Rollup(Base):
    """Attempts counted by hour, outcome and duration, in the transaction that records them.

    Each attempt is counted three times: for its endpoint, for `EVERY_ENDPOINT`, and for `EVERY_ENDPOINT` at the
    hour `EPOCH`, which holds the totals of all time and is never pruned.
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
