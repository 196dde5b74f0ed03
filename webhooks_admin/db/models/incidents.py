"""The tables of freezes and retractions, which stop events that should never have been published.

Neither marks the messages that it selects. A message is frozen or retracted for as long as a row here selects it, so
both take effect, and end, in a single small transaction.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, ForeignKey, Select, Text, and_, column, exists, func, or_, select, table
from sqlalchemy.orm import Mapped, mapped_column

from ...values.names import SYSTEM_TENANT
from ...values.statuses import RetractionStatus
from .base import Base, Count, Key
from .endpoints import Endpoint

_TAGS = table("message_tags", column("message_id"), column("tag"))


class SelectorColumns:
    """The columns that say which messages a freeze or a retraction selects. None selects any value."""

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    created_by: Mapped[str]
    tenant: Mapped[Key | None]
    event_type: Mapped[Key | None]  # One event type, or a pattern such as `invoice.*`.
    tag: Mapped[Key | None]

    @classmethod
    def covers(cls, tenant: Any) -> ColumnElement[bool]:
        return or_(cls.tenant.is_(None), cls.tenant == tenant)

    @classmethod
    def selects(cls, row: Any, message_id: Any) -> ColumnElement[bool]:
        """Return the condition that this row selects `row`, which is a message or a delivery. Alerts never are.

        The caller must leave out test messages.
        """
        prefix = func.substr(row.event_type, 1, func.length(cls.event_type) - 1, type_=Text)
        has_tag = exists().where(_TAGS.c.message_id == message_id, _TAGS.c.tag == cls.tag).correlate_except(_TAGS)
        return and_(
            row.tenant != SYSTEM_TENANT,
            cls.covers(row.tenant),
            or_(cls.event_type.is_(None), cls.event_type == row.event_type, cls.event_type == prefix + "*"),
            or_(cls.tag.is_(None), has_tag),
        )


class Freeze(SelectorColumns, Base):
    """Holds the deliveries of the messages that it selects, including later ones. Lifting it deletes the row."""

    __tablename__ = "freezes"

    reason: Mapped[str]


class Retraction(SelectorColumns, Base):
    """Takes back the messages that it selects among those published from `since` until just before `until`."""

    __tablename__ = "retractions"

    since: Mapped[datetime]
    until: Mapped[datetime]
    status: Mapped[Key]  # A `RetractionStatus`.
    ended_at: Mapped[datetime | None]  # None while its job is cancelling deliveries or, after an undo, resending them.

    messages: Mapped[Count] = mapped_column(default=0)
    cancelled: Mapped[Count] = mapped_column(default=0)
    already_sent: Mapped[Count] = mapped_column(default=0)
    # These two count the cancelled deliveries that an undo has queued again, and those that it could not.
    redelivered: Mapped[Count] = mapped_column(default=0)
    skipped: Mapped[Count] = mapped_column(default=0)


class RetractionTenant(Base):
    """How many of one tenant's retracted deliveries had already had an attempt."""

    __tablename__ = "retraction_tenants"

    retraction_id: Mapped[Key] = mapped_column(ForeignKey("retractions.id", ondelete="CASCADE"), primary_key=True)
    tenant: Mapped[Key] = mapped_column(primary_key=True)
    already_sent: Mapped[Count]


IN_FORCE = Retraction.status != RetractionStatus.UNDONE


def freezes_of(row: Any, message_id: Any) -> Select[str]:
    """Return a subquery for the ids of the freezes that select `row`, a message or a delivery that is not a test."""
    return select(Freeze.id).where(Freeze.selects(row, message_id)).correlate_except(Freeze)


def retractions_of(row: Any, message_id: Any) -> Select[str]:
    """Return a subquery for the ids of the retractions that select `row`, a message or delivery that is not a test."""
    in_range = Retraction.since <= row.created_at, row.created_at < Retraction.until
    selecting = select(Retraction.id).where(IN_FORCE, *in_range, Retraction.selects(row, message_id))
    return selecting.correlate_except(Retraction)


# Workers read these two with an endpoint's row, and look for frozen or retracted deliveries only if there may be any.
MAY_BE_FROZEN = exists().where(Freeze.covers(Endpoint.tenant)).correlate(Endpoint)
RETRACTED_UNTIL = (
    select(func.max(Retraction.until))
    .where(IN_FORCE, Retraction.covers(Endpoint.tenant))
    .correlate(Endpoint)
    .scalar_subquery()
)
