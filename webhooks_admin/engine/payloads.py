"""Reads the payloads of claimed deliveries."""

from collections import defaultdict

from sqlalchemy import LargeBinary, select, type_coerce

from ..db import models
from ..db.pipeline import Statement
from ..db.sql import Record
from ..db.store import Transaction
from ..queue.rows import IDS
from ..sending.claim import Claim, Content, Payload

_BYTES_PER_READ = 8 << 20  # The driver keeps its own copy of a result, so large payloads are read in parts.


class _Stored(Record):
    message_id: str
    content: bytes  # It is still encrypted.
    traceparent: str | None


_traceparent = select(models.Message.traceparent).where(models.Message.id == models.Payload.message_id)
_stored = _Stored.select(
    models.Payload, content=type_coerce(models.Payload.content, LargeBinary), traceparent=_traceparent.scalar_subquery()
)
_READ = Statement(_stored.where(IDS.contains(models.Payload.message_id)), _Stored)


def attach_payloads(tx: Transaction, claims: list[Claim], in_memory: dict[Payload, Content]) -> None:
    """Give each claim its message's content, which is filled in by the same round trip as the commit.

    A large payload that requests in flight already carry is taken from `in_memory` and not read again.
    """
    contents, parts, size = dict[str, Content](), defaultdict[int, list[str]](list), 0
    for claim in claims:
        large = claim.slot.payload if claim.slot else None
        content = (large and in_memory.get(large)) or contents.get(claim.message_id)
        if content is None:
            content = contents[claim.message_id] = Content(tx.vault)
            size += claim.size
            parts[size // _BYTES_PER_READ].append(claim.message_id)
        claim.content = content
        if large:
            in_memory[large] = content

    def fill_in(row: _Stored) -> None:
        contents[row.message_id].encrypted, contents[row.message_id].traceparent = row.content, row.traceparent

    for number, message_ids in enumerate(parts.values()):
        if number:
            tx.flush()
        tx.send(_READ, IDS.of(message_ids)).for_each_row(fill_in)
