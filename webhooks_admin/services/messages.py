"""Stores message rows, each idempotency key once."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Any

from sqlalchemy import Executable, Integer, LargeBinary, and_, bindparam, cast, false, func, select

from ..rules.times import to_micros
from ..storage.models import Message
from ..storage.sql import Rows, upsert
from ..storage.store import Transaction
from .fanout import MessageSummary

IdempotencyKey = tuple[str, str | None]  # with its tenant
NewRow = tuple[MessageSummary, bytes, str | None]  # with its payload and its idempotency key

_DIGEST_BYTES = 32
_NEW = Rows("new", id=str, tenant=str, event_type=str, created_at=int, key=str, start=int, size=int, digest_start=int)
_KEYS = Rows("keys", tenant=str, key=str)
_HOLDERS = select(Message).join(
    _KEYS.table, and_(Message.idempotency_key == _KEYS["key"], Message.tenant == _KEYS["tenant"])
)


def digest(payload: bytes) -> bytes:
    return sha256(payload).digest()


def store_messages(tx: Transaction, rows: Sequence[NewRow]) -> dict[IdempotencyKey, Message]:
    """Store those whose idempotency key is free. Returns the message that now holds each key."""
    holders: dict[IdempotencyKey, Message] = {}
    # In order, so that racing batches wait for each other and do not deadlock.
    left = sorted(rows, key=lambda row: (row[0].tenant, row[2]) if row[2] else ("", ""))
    # Repeats only if a key's holder is pruned between the two statements.
    while left:
        tx.execute(_insert(tx.dialect), _parameters(left))
        if keys := [(message.tenant, key) for message, _, key in left if key]:
            holders |= {
                (row.tenant, row.idempotency_key): row for row in tx.session.scalars(_HOLDERS, _KEYS.bind(keys))
            }
        left = [row for row in left if row[2] and (row[0].tenant, row[2]) not in holders]
    return holders


def _parameters(rows: Sequence[NewRow]) -> dict[str, Any]:
    # JSON cannot carry bytes, so they go end to end in one parameter and each row says where its own are.
    described, start = [], 1
    parts: list[bytes] = []
    for message, payload, key in rows:
        about = (message.id, message.tenant, message.event_type, to_micros(message.created_at), key)
        described.append((*about, start, len(payload), start + len(payload) if key else None))
        parts += (payload, digest(payload)) if key else (payload,)
        start += len(payload) + (_DIGEST_BYTES if key else 0)
    return {**_NEW.bind(described), "bytes": b"".join(parts)}


@cache
def _insert(dialect: str) -> Executable:
    everything = bindparam("bytes", type_=LargeBinary)
    values = {
        **{name: _NEW[name] for name in ("id", "tenant", "event_type", "created_at")},
        "idempotency_key": _NEW["key"],
        "payload_pruned": false(),
        "payload": func.substr(everything, cast(_NEW["start"], Integer), cast(_NEW["size"], Integer)),
        "payload_digest": func.substr(everything, cast(_NEW["digest_start"], Integer), _DIGEST_BYTES),
    }
    rows = _NEW.select().with_only_columns(*values.values())
    return upsert(dialect, Message).from_select(list(values), rows).on_conflict_do_nothing()
