"""Messages, with their payloads and tags.

The large tables name each other, their endpoint and their tenant without foreign keys. On PostgreSQL each check of one
locks the row that it finds, which is written to the log, and would make every publish contend for the endpoint's busy
row. Only pruning and erasing remove such rows, and both remove what refers to them too.
"""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, Index, Text, literal_column, select, text
from sqlalchemy.orm import Mapped, column_property, mapped_column

from ..column_types import EncryptedPayload, Id
from .base import Base, Key, partial_index

TENANT_AND_TAG = literal_column("(message_tags.tenant || ' ' || message_tags.tag)", Text)
# On SQLite, this keeps a table's rows in the index of its primary key, which is then not stored a second time.
ORDERED_BY_KEY = {"sqlite_with_rowid": False}


class Payload(Base):
    """A message's payload, stored once however many endpoints get it. Pruning deletes the row, to free its space."""

    __tablename__ = "payloads"

    message_id: Mapped[str] = mapped_column(Id("msg"), primary_key=True)
    size: Mapped[int]  # in bytes, as it was published
    content: Mapped[bytes] = mapped_column(EncryptedPayload)


class Message(Base):
    """One published event."""

    __tablename__ = "messages"

    id: Mapped[str] = mapped_column(Id("msg"), primary_key=True)
    created_at: Mapped[datetime]
    tenant: Mapped[Key]
    event_type: Mapped[Key]
    idempotency_key: Mapped[Key | None]
    payload_digest: Mapped[bytes | None]  # tells a repeat of that key from a conflict, also once the payload is pruned
    ordering_key: Mapped[Key | None]
    tags: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # `MessageTag` finds them
    traceparent: Mapped[str | None]
    about_tenant: Mapped[Key | None]  # for an alert, the tenant that it reports on and with which it is erased

    _own = select(Payload.size).where(Payload.message_id == id).correlate_except(Payload)
    payload_pruned: Mapped[bool] = column_property(_own.scalar_subquery().is_(None))
    payload: Mapped[bytes | None] = column_property(
        _own.with_only_columns(Payload.content).scalar_subquery(), deferred=True
    )
    del _own

    __table_args__ = (
        Index("ix_messages_tenant", "tenant", "id"),
        partial_index("ix_messages_key", "idempotency_key", "tenant", where="idempotency_key IS NOT NULL", unique=True),
        partial_index("ix_messages_about", "about_tenant", "id", where="about_tenant IS NOT NULL"),
        ORDERED_BY_KEY,
    )


class MessageTag(Base):
    """One tag of one message, by which it is found."""

    __tablename__ = "message_tags"

    message_id: Mapped[str] = mapped_column(Id("msg"), ForeignKey("messages.id", ondelete="CASCADE"), primary_key=True)
    tag: Mapped[Key] = mapped_column(primary_key=True)
    tenant: Mapped[Key]

    __table_args__ = (
        Index("ix_message_tags_tag", "tag", "message_id"),
        # One expression and not two columns, so that it is followed like every other index of the history.
        Index("ix_message_tags_tenant", text("(tenant || ' ' || tag)"), "message_id"),
        ORDERED_BY_KEY,
    )
