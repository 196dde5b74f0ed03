"""The erasing of a tenant, while it lasts."""

from datetime import datetime

from sqlalchemy import ForeignKey, exists
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Count, Key
from .endpoints import Endpoint


class Erasure(Base):
    """From the commit of this row nothing is sent for its tenant, and nothing is added to it."""

    __tablename__ = "erasures"

    id: Mapped[Key] = mapped_column(primary_key=True)
    tenant: Mapped[Key] = mapped_column(ForeignKey("tenants.id"), unique=True)
    created_at: Mapped[datetime]

    stage: Mapped[str]  # an `ErasureStage`
    stage_since: Mapped[datetime]
    table_name: Mapped[str] = mapped_column(default="")  # the one that rows are being removed from
    cursor: Mapped[str] = mapped_column(default="")  # the last key that was looked at
    removed: Mapped[Count] = mapped_column(default=0)  # rows
    expected: Mapped[Count | None]  # roughly; None until they are counted, or if they are too many


# For a query of endpoints. It looks in a table that is nearly always empty.
BEING_ERASED = exists().where(Erasure.tenant == Endpoint.tenant).correlate(Endpoint)
