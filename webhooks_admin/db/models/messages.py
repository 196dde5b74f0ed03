"""The tables of messages, their payloads and their tags.

The large tables refer to each other, to endpoints and to tenants without foreign keys. On PostgreSQL, checking a
foreign key locks the referenced row. That lock is written to the write-ahead log, and every publish would contend for
the endpoint's frequently updated row. Only pruning and erasure delete referenced rows, and both also delete the rows
that refer to them.
"""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import JSON, ForeignKey, Index, Text, false, literal_column, select, text
from sqlalchemy.orm import Mapped, column_property, mapped_column

from ..column_types import Id
from ..disclosure import GuardedPayload
from .base import Base, Key, partial_index
from .incidents import retractions_of

TENANT_AND_TAG = literal_column("(message_tags.tenant || ' ' || message_tags.tag)", Text)
# On SQLite this option (WITHOUT ROWID) stores the rows in the primary key's index, so that the key is not stored twice.
ORDERED_BY_KEY = {"sqlite_with_rowid": False}


class Payload(Base):
    """A message's payload, stored once however many endpoints receive it. Pruning deletes the row to free its space."""

    __tablename__ = "payloads"

    message_id: Mapped[str] = mapped_column(Id("msg"), primary_key=True)
    size: Mapped[int]  # in bytes, as it was published
    content: Mapped[bytes] = mapped_column(GuardedPayload)


class Message(Base):
    """One event that a producer has published. It has a delivery for each endpoint that it is sent to."""

    __tablename__ = "messages"

    id: Mapped[str] = mapped_column(Id("msg"), primary_key=True)
    created_at: Mapped[datetime]
    tenant: Mapped[Key]
    event_type: Mapped[Key]
    idempotency_key: Mapped[Key | None]
    # Distinguishes a repeated publish from a conflicting use of the idempotency key, even after the payload is pruned.
    payload_digest: Mapped[bytes | None]
    ordering_key: Mapped[Key | None]
    tags: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # searches use `MessageTag`
    traceparent: Mapped[str | None]
    # For an alert, the tenant that the alert is about. Erasing that tenant also deletes the alert.
    about_tenant: Mapped[Key | None]
    is_test: Mapped[bool] = mapped_column(server_default=false())

    _own = select(Payload.size).where(Payload.message_id == id).correlate_except(Payload)
    payload_pruned: Mapped[bool] = column_property(_own.scalar_subquery().is_(None))
    payload: Mapped[bytes | None] = column_property(
        _own.with_only_columns(Payload.content).scalar_subquery(), deferred=True
    )
    del _own
    if TYPE_CHECKING:
        retracted: Mapped[bool]  # It is defined below, because it needs the finished class.

    __table_args__ = (
        Index("ix_messages_tenant", "tenant", "id"),
        partial_index("ix_messages_key", "idempotency_key", "tenant", where="idempotency_key IS NOT NULL", unique=True),
        partial_index("ix_messages_ordering_key", "ordering_key", "id", where="ordering_key IS NOT NULL"),
        partial_index("ix_messages_about", "about_tenant", "id", where="about_tenant IS NOT NULL"),
        ORDERED_BY_KEY,
    )


Message.retracted = column_property(~Message.is_test & retractions_of(Message, Message.id).exists())


class MessageTag(Base):
    """One tag of one message. This table exists so that messages can be searched by tag through an index."""

    __tablename__ = "message_tags"

    message_id: Mapped[str] = mapped_column(Id("msg"), ForeignKey("messages.id", ondelete="CASCADE"), primary_key=True)
    tag: Mapped[Key] = mapped_column(primary_key=True)
    tenant: Mapped[Key]

    __table_args__ = (
        Index("ix_message_tags_tag", "tag", "message_id"),
        # Tenant and tag are one expression, so that `along_index` can read this index like the other history indexes.
        Index("ix_message_tags_tenant", text("(tenant || ' ' || tag)"), "message_id"),
        ORDERED_BY_KEY,
    )
