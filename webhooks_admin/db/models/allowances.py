"""The table through which the web processes share each tenant's publish limit."""

from datetime import datetime

from sqlalchemy import CheckConstraint
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Key


class PublishAllowance(Base):
    """How much of its publish limit a tenant has used. See `publishing/allowances.py`.

    The limit is part of the key, so a tenant whose limit changes begins with a full allowance.
    """

    __tablename__ = "publish_allowances"

    tenant: Mapped[Key] = mapped_column(primary_key=True)
    per_minute: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    full_at: Mapped[datetime]  # When the allowance will have refilled completely.
    latest_full_at: Mapped[datetime]  # The latest `full_at` that the last transaction was entitled to store.

    __table_args__ = (CheckConstraint("full_at <= latest_full_at", name="not_outrun"),)
