"""The tables of what each tenant has used. The package `usage` explains why there are two."""

from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Count, Key
from .messages import ORDERED_BY_KEY


class UsageEntry(Base):
    """What one transaction added to the usage of one day. Within a minute or so it is folded into `DailyUsage`."""

    __tablename__ = "usage_entries"

    id: Mapped[Key] = mapped_column(primary_key=True)  # The id of the first message or attempt that it counts.
    day: Mapped[datetime]
    size: Mapped[Count]  # The number of shares.
    shares: Mapped[str]  # The amounts of each tenant, as JSON. See `usage/entries.py`.

    __table_args__ = (ORDERED_BY_KEY,)


class DailyUsage(Base):
    """One tenant's usage on one day, without the entries that have not been folded yet."""

    __tablename__ = "daily_usage"

    tenant: Mapped[Key] = mapped_column(primary_key=True)
    day: Mapped[datetime] = mapped_column(primary_key=True)  # Midnight UTC at its start.
    messages: Mapped[Count]
    payload_bytes: Mapped[Count]
    attempts: Mapped[Count]

    __table_args__ = (Index("ix_daily_usage_day", "day", "tenant"), ORDERED_BY_KEY)
