"""Deletes payloads, history and other rows whose retention has passed, in transactions too short to delay a publish.

The rows to delete are searched for in a read transaction, so pruning writes nothing when nothing has expired.
"""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sqlalchemy import delete, func, select, tuple_, update

from .. import chunked
from ..db.by_message import deliveries_of
from ..db.models import (
    IN_TROUBLE,
    Attempt,
    AuditEntry,
    DailyUsage,
    DeliveryRollup,
    Endpoint,
    EndpointRevision,
    FinishedDelivery,
    FormRecord,
    LoginFailure,
    MailNotice,
    MailRecipient,
    Message,
    OperatorSession,
    Payload,
    PortalLink,
    QueuedDelivery,
    Recovery,
    Redelivery,
    Retraction,
    Rollup,
    Worker,
)
from ..db.sql import Keys, along_index, stored_like
from ..db.store import Store, Transaction
from ..queue import transitions
from ..settings import Settings
from ..values.ids import id_floor
from ..values.statuses import RedeliveryStatus
from ..values.times import EPOCH
from . import tenant_retention

BATCH = 200
_DELIVERIES_PER_BATCH = 2000
USAGE_OUTLIVES_HISTORY = timedelta(days=400)
_IDS = Keys("ids")


def prune(store: Store) -> Counter[str]:
    """Prune everything that has expired, in the calling thread, and return the numbers of rows that were deleted.

    The keys are `messages` for whole messages, `payloads` for payloads whose message is kept, and `other`.
    """
    removed: Counter[str] = Counter()
    chunked.run_to_the_end(store, partial(find_chunk, removed=removed), chunked.Continue(chunked.Kind.PRUNE))
    return removed


def find_chunk(store: Store, subject: str, cursor: str, removed: Counter[str] | None = None) -> chunked.Chunk | None:
    """Return the next chunk of pruning, for the runner in `chunked`. Deleted rows are counted in `removed`.

    `cursor` holds the stage and the position in it. The stages are `messages`, `payloads`, `tenants` and `other`. The
    two in the middle both delete payloads: see `tenant_retention`.
    """
    stage, _, position = (cursor or "messages").partition(" ")
    removed = Counter() if removed is None else removed
    with store.read() as tx:
        if stage == "other":
            return _expired_rows(tx, removed)
        find = {"messages": _old_messages, "payloads": _old_payloads, "tenants": _payloads_by_tenant}[stage]
        return find(tx, position, removed)


def _old_messages(tx: Transaction, last_id: str, removed: Counter[str]) -> chunked.Chunk:
    horizon = id_floor("msg", tx.now - tx.settings.history_retention)
    old = select(Message.id).where(Message.id > last_id, Message.id < horizon).order_by(Message.id).limit(BATCH)
    if not (ids := _within_budget(tx, list(tx.execute(old).scalars()))):
        return chunked.Chunk(None, "payloads")
    finished = _finished(tx, ids)

    def write(tx: Transaction) -> bool:
        removed["messages"] += _remove_messages(tx, finished)
        return True

    return chunked.Chunk(write if finished else None, f"messages {ids[-1]}")


def _old_payloads(tx: Transaction, last_id: str, removed: Counter[str]) -> chunked.Chunk:
    expired = tenant_retention.oldest_expired(tx, last_id, BATCH)
    ids = _within_budget(tx, expired)
    finished = _finished(tx, ids)

    def write(tx: Transaction) -> bool:
        removed["payloads"] += len(_remove_payloads(tx, finished))
        return True

    is_last = len(ids) == len(expired) < BATCH
    return chunked.Chunk(write if finished else None, "tenants" if is_last else f"payloads {ids[-1]}")


def _payloads_by_tenant(tx: Transaction, cursor: str, removed: Counter[str]) -> chunked.Chunk:
    search = tenant_retention.TenantSearch(tx, cursor)
    if (ids := _within_budget(tx, search.expired[:BATCH])) != search.expired:
        search.stop_after(ids[-1])
    finished = _finished(tx, ids)

    def write(tx: Transaction) -> bool:
        gone = _remove_payloads(tx, finished) if finished else set()
        removed["payloads"] += len(gone)
        tenant_retention.save_marks(tx, search.marks(gone))
        return True

    # With nothing to remove, only a long way past payloads that are already gone is worth recording.
    is_worth_writing = finished or (search.is_cut_short and search.marks(()))
    following = f"tenants {search.next_cursor}" if search.next_cursor else "other"
    return chunked.Chunk(write if is_worth_writing else None, following)


def _within_budget(tx: Transaction, ids: list[str]) -> list[str]:
    """Shorten the list of message ids so that the messages have about `_DELIVERIES_PER_BATCH` deliveries at most."""
    owners = deliveries_of(tx, ids, "message_id", tables=(FinishedDelivery,), most=_DELIVERIES_PER_BATCH)
    return ids[: ids.index(owners[-1].message_id) + 1] if len(owners) == _DELIVERIES_PER_BATCH else ids


def _finished(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Return the ids of the messages, among `ids`, that have no unfinished delivery."""
    return set(ids) - {row.message_id for row in deliveries_of(tx, ids, "message_id", tables=(QueuedDelivery,), each=1)}


def _delete_payloads(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Delete the payloads of the messages that are not locked and have no unfinished delivery. Return their ids."""
    # The payloads are locked before the deliveries are checked, because a redelivery holds the same lock while it puts
    # a delivery back in the queue.
    own = select(Payload.message_id).where(_IDS.contains(Payload.message_id))
    ids = _finished(tx, tx.execute(own.with_for_update(skip_locked=True), _IDS.of(ids)).scalars().all())
    tx.execute(delete(Payload).where(_IDS.contains(Payload.message_id)), _IDS.of(ids))
    return ids


def _remove_payloads(tx: Transaction, ids: Collection[str]) -> set[str]:
    ids = _delete_payloads(tx, ids)
    delivery_ids = [row.id for row in deliveries_of(tx, ids, "id", tables=(FinishedDelivery,))]
    transitions.dismiss(tx, delivery_ids)
    remove_excerpts(tx, delivery_ids)
    return ids


def remove_excerpts(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Remove the stored excerpt of the receiver's reply from every attempt of these deliveries."""
    excerpts = update(Attempt).where(_IDS.contains(Attempt.delivery_id), Attempt.response_excerpt.is_not(None))
    tx.execute(excerpts.values(response_excerpt=None), _IDS.of(delivery_ids))


def _remove_messages(tx: Transaction, ids: Collection[str]) -> int:
    _delete_payloads(tx, ids)
    # A message without a payload cannot be redelivered, so its finished deliveries cannot return to the queue.
    pruned = select(Message.id).where(_IDS.contains(Message.id), Message.payload_pruned)
    return delete_messages(tx, _finished(tx, tx.execute(pruned, _IDS.of(ids)).scalars().all()))


def delete_messages(tx: Transaction, ids: Collection[str]) -> int:
    """Delete the messages with their deliveries and attempts, and return how many messages were deleted.

    The caller must make sure that the messages have neither a payload nor an unfinished delivery.
    """
    delivery_ids = [row.id for row in deliveries_of(tx, ids, "id", tables=(FinishedDelivery,))]
    transitions.remove(tx, FinishedDelivery, delivery_ids)
    tx.execute(delete(Attempt).where(_IDS.contains(Attempt.delivery_id)), _IDS.of(delivery_ids))
    return tx.execute(delete(Message).where(_IDS.contains(Message.id)), _IDS.of(ids)).rowcount


def _expired_rows(tx: Transaction, removed: Counter[str]) -> chunked.Chunk | None:
    """Return a chunk that deletes expired rows from the first table of `_expiries` that has any, or else None."""
    for model, condition in _expiries(tx.settings, tx.now):
        key = list(model.__table__.primary_key)
        batch = select(*key).where(condition).limit(BATCH).correlate(None)
        if tx.execute(batch.limit(1)).first():
            # The DELETE waits for locked rows. If it skipped them, the next search would find the same rows again.
            return chunked.Chunk(
                partial(_delete, delete(model).where(tuple_(*key).in_(batch), condition), removed), "other"
            )
    return None


def _delete(statement: Any, removed: Counter[str], tx: Transaction) -> bool:
    removed["other"] += tx.execute(statement).rowcount
    return True


def _expiries(settings: Settings, now: datetime) -> list[tuple[Any, Any]]:
    """Return the tables other than message history that are pruned, each with the condition for its expired rows."""
    horizon, yesterday = now - settings.history_retention, now - timedelta(days=1)
    its_endpoint = stored_like(Attempt.endpoint_id, EndpointRevision.endpoint_id)
    oldest_attempt = along_index(select(Attempt.revision), Attempt.endpoint_id, its_endpoint, Attempt.id).limit(1)
    unused = func.coalesce(oldest_attempt.scalar_subquery() > EndpointRevision.revision, True)
    # These rows keep mails from being repeated, so they outlast a short retention.
    mail_horizon = min(horizon, now - settings.mail_after) - timedelta(days=7)
    still_in_trouble = select(Endpoint.id).where(Endpoint.id == MailNotice.endpoint_id, IN_TROUBLE).exists()
    return [
        (AuditEntry, AuditEntry.id < id_floor("aud", horizon)),
        (Redelivery, (Redelivery.status != RedeliveryStatus.RUNNING) & (Redelivery.ended_at < horizon)),
        (Recovery, (Recovery.status != RedeliveryStatus.RUNNING) & (Recovery.ended_at < horizon)),
        # A retraction must outlast its messages, which were pruned up to an earlier horizon than this one.
        (Retraction, Retraction.ended_at < horizon - timedelta(days=1)),
        *((t, (t.hour > EPOCH) & (t.hour < horizon - timedelta(hours=1))) for t in (Rollup, DeliveryRollup)),
        (DailyUsage, DailyUsage.day < horizon - USAGE_OUTLIVES_HISTORY - timedelta(days=1)),
        (EndpointRevision, (EndpointRevision.replaced_at < min(horizon, yesterday)) & unused),
        (MailNotice, (MailNotice.told_at < mail_horizon) & ~still_in_trouble),
        (MailRecipient, MailRecipient.tried_at < mail_horizon),
        (OperatorSession, OperatorSession.expires_at < now),
        (FormRecord, FormRecord.expires_at < now),
        (LoginFailure, LoginFailure.last_at < yesterday),
        # An expired link is kept for 30 days, so that the portal can tell its visitor that the link has expired.
        (PortalLink, PortalLink.expires_at < now - timedelta(days=30)),
        (Worker, Worker.seen_at < yesterday),
    ]
