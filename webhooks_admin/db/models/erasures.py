"""The table of tenant erasures that are in progress."""

from datetime import datetime

from sqlalchemy import ForeignKey, exists
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Count, Key
from .endpoints import Endpoint


class Erasure(Base):
    """A tenant that is being erased.

    While this row exists, nothing is sent for the tenant and nothing can be added to the tenant.
    """

    __tablename__ = "erasures"

    id: Mapped[Key] = mapped_column(primary_key=True)
    tenant: Mapped[Key] = mapped_column(ForeignKey("tenants.id"), unique=True)
    created_at: Mapped[datetime]

    stage: Mapped[str]  # an `ErasureStage`
    stage_since: Mapped[datetime]
    table_name: Mapped[str] = mapped_column(default="")  # the table that rows are currently being removed from
    cursor: Mapped[str] = mapped_column(default="")  # the last primary key that was handled
    removed: Mapped[Count] = mapped_column(default=0)  # the number of rows deleted so far
    expected: Mapped[Count | None]  # the estimated total of rows; None if not counted yet or too many


# A condition on `Endpoint`: its tenant is being erased. It is cheap, because `erasures` is nearly always empty.
BEING_ERASED = exists().where(Erasure.tenant == Endpoint.tenant).correlate(Endpoint)
