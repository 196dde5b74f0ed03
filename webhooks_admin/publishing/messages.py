"""Stores messages and their payloads, with at most one message for each idempotency key, and reads them back."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import JSON, cast, select

from ..db.by_message import deliveries_of
from ..db.disclosure import retracted_is_hidden
from ..db.lookup import find
from ..db.models import Message, Payload
from ..db.pipeline import Statement
from ..db.sql import Bytes, Record, Rows, for_each, upsert
from ..db.store import Store, Transaction
from ..errors import Conflict
from ..values.times import to_micros
from .fanout import DeliverySummary, MessageSummary

IdempotencyKey = tuple[str, str | None]  # the tenant and the key

_BYTES_PER_STATEMENT = 2 << 20  # a limit on memory, because the driver and the database each copy the payloads


class NewRow(NamedTuple):
    summary: MessageSummary
    payload: bytes
    encrypted: bytes  # the payload as it is stored
    idempotency_key: str | None = None
    about_tenant: str | None = None
    is_test: bool = False


class Holder(Record):
    """The message that holds an idempotency key."""

    tenant: str
    idempotency_key: str
    id: str
    event_type: str
    payload_digest: bytes


class _NewMessage(Record):
    id: str
    tenant: str
    event_type: str
    created_at: int
    idempotency_key: str | None
    digest: int | None  # see `Bytes`
    ordering_key: str | None
    tags: str | None  # as JSON
    traceparent: str | None
    about_tenant: str | None
    is_test: bool


class _NewPayload(Record):
    message_id: str
    size: int
    position: int  # see `Bytes`


class _TenantKey(Record):
    tenant: str
    key: str


_MESSAGES, _PAYLOADS, _KEYS = Rows("new", _NewMessage), Rows("new", _NewPayload), Rows("keys", _TenantKey)


def _insert(dialect: str, into: Any) -> Any:
    # SQLite keeps JSON as the text that it is, and would cast it to a number.
    tags = cast(_MESSAGES["tags"], JSON) if dialect == "postgresql" else _MESSAGES["tags"]
    return _MESSAGES.insert(into, tags=tags, payload_digest=Bytes.at(_MESSAGES["digest"]))


_INSERT: Statement[None] = Statement(lambda dialect: _insert(dialect, Message))
_INSERT_IF_FREE: Statement[None] = Statement(
    lambda dialect: _insert(dialect, upsert(dialect, Message)).on_conflict_do_nothing()
)
_INSERT_PAYLOADS: Statement[None] = Statement(_PAYLOADS.insert(Payload, content=Bytes.at(_PAYLOADS["position"])))
_holder = Holder.select(Message).where(Message.idempotency_key == _KEYS["key"], Message.tenant == _KEYS["tenant"])
_HOLDERS = Statement(lambda dialect: for_each(dialect, _KEYS.table, _holder, Message.id), Holder)


def digest(payload: bytes) -> bytes:
    return sha256(payload).digest()


def used_keys(tx: Transaction, keys: Iterable[IdempotencyKey]) -> set[IdempotencyKey]:
    return set(_holders(tx, keys))


def is_used(store: Store, tenant: str, key: str) -> bool:
    """Return whether the tenant has a message with this idempotency key. This takes one round trip."""
    with store.read() as tx:
        holders = tx.send(_HOLDERS, _KEYS.bind([_TenantKey(tenant, key)]))
    return bool(holders.rows)


def store_messages(tx: Transaction, rows: Sequence[NewRow]) -> dict[IdempotencyKey, Holder]:
    """Store each message unless its idempotency key is taken. Return the message that holds each key afterwards."""
    holders: dict[IdempotencyKey, Holder] = {}
    if without_key := [row for row in rows if not row.idempotency_key]:
        tx.send(_INSERT, _parameters(without_key))
    # The keys are sorted, so that concurrent batches wait for each other and do not deadlock.
    left = sorted((row for row in rows if row.idempotency_key), key=_key_of)
    # The loop repeats only if the message that holds a key is pruned between the two statements.
    while left:
        tx.send(_INSERT_IF_FREE, _parameters(left))
        holders |= _holders(tx, map(_key_of, left))
        left = [row for row in left if _key_of(row) not in holders]
    _store_payloads(tx, [row for row in rows if not row.idempotency_key or holders[_key_of(row)].id == row.summary.id])
    return holders


def _key_of(row: NewRow) -> tuple[str, str]:
    return row.summary.tenant, row.idempotency_key or ""


def _holders(tx: Transaction, keys: Iterable[IdempotencyKey]) -> dict[IdempotencyKey, Holder]:
    wanted = [_TenantKey(tenant, key) for tenant, key in keys if key]
    rows = tx.send(_HOLDERS, _KEYS.bind(wanted)).rows if wanted else ()
    return {(row.tenant, row.idempotency_key): row for row in rows}


def _parameters(rows: Sequence[NewRow]) -> dict[str, Any]:
    digests = Bytes()
    described = [
        _NewMessage(
            id=message.id,
            tenant=message.tenant,
            event_type=message.event_type,
            created_at=to_micros(message.created_at),
            idempotency_key=key,
            digest=digests.add(digest(payload)) if key else None,
            ordering_key=message.ordering_key,
            tags=msgspec.json.encode(message.tags).decode() if message.tags else None,
            traceparent=message.traceparent,
            about_tenant=about_tenant,
            is_test=is_test,
        )
        for message, payload, _, key, about_tenant, is_test in rows
    ]
    return _MESSAGES.bind(described) | digests.bind()


def _store_payloads(tx: Transaction, rows: Sequence[NewRow]) -> None:
    contents, described = Bytes(), []
    for number, row in enumerate(rows, 1):
        described.append(_NewPayload(row.summary.id, len(row.payload), contents.add(row.encrypted)))
        if contents.size >= _BYTES_PER_STATEMENT or number == len(rows):
            tx.send(_INSERT_PAYLOADS, _PAYLOADS.bind(described) | contents.bind())
            if number < len(rows):
                tx.flush()
            contents, described = Bytes(), []


def summarise(tx: Transaction, messages: Sequence[Message]) -> list[MessageSummary]:
    """Return a summary of each message, with its deliveries."""
    summaries = {
        message.id: MessageSummary(
            message.id,
            message.tenant,
            message.event_type,
            message.created_at,
            message.payload_pruned,
            message.ordering_key,
            message.tags or [],
            message.traceparent,
            message.retracted,
        )
        for message in messages
    }
    if summaries:
        found = deliveries_of(tx, summaries, "message_id", "id", "endpoint_id", "status")
        for message_id, *delivery in sorted(found, key=lambda row: row.endpoint_id):
            summaries[message_id].deliveries.append(DeliverySummary(*delivery))
    return [summaries[message.id] for message in messages]


def payload_of(tx: Transaction, tenant: str | None, message_id: str) -> bytes:
    """Return the payload, or raise `Conflict` if it is gone, or if it is retracted and the reader is a customer."""
    message = find(tx, Message, tenant, message_id)
    if message.retracted and retracted_is_hidden():
        raise message_retracted(message.id)
    payload = tx.execute(select(Payload.content).where(Payload.message_id == message.id)).scalar()
    if payload is None:
        raise payload_pruned(message.id)
    return payload


def message_retracted(message_id: str) -> Conflict:
    return Conflict(
        "message_retracted",
        f"The message {message_id} has been retracted, because it should not have been published.",
        hint="Undo the retraction to make it an ordinary message again.",
    )


def payload_pruned(message_id: str) -> Conflict:
    return Conflict(
        "payload_pruned",
        f"The payload of {message_id} has been pruned or erased; the event has to be published again.",
        hint="Payloads are kept for payload_retention.",
    )
