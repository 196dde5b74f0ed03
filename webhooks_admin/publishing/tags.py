"""Writes messages' tags to the table that searches by tag use. Deleting a message deletes its rows there."""

from collections.abc import Iterable

from ..db.models import MessageTag
from ..db.pipeline import Statement
from ..db.sql import Record, Rows
from ..db.store import Transaction
from .fanout import MessageSummary


class _NewTag(Record):
    message_id: str
    tag: str
    tenant: str


_NEW = Rows("new", _NewTag)
_INSERT: Statement[None] = Statement(_NEW.insert(MessageTag))


def index_tags(tx: Transaction, messages: Iterable[MessageSummary]) -> None:
    if rows := [_NewTag(message.id, tag, message.tenant) for message in messages for tag in message.tags]:
        tx.send(_INSERT, _NEW.bind(rows))
