"""Prunes old payloads and old history, in transactions that are too small to hold up a publish."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, exists, func, select, tuple_, update

from ...rules.ids import id_floor
from ...rules.statuses import RedeliveryStatus
from ...rules.times import EPOCH
from ...scheduling import transitions
from ...storage.models import (
    STILL_UNFINISHED,
    Attempt,
    AuditEntry,
    Delivery,
    EndpointRevision,
    FormRecord,
    LoginFailure,
    Message,
    OperatorSession,
    PortalLink,
    Recovery,
    Redelivery,
    Rollup,
    Worker,
)
from ...storage.sql import Keys, one_of
from ...storage.store import Store, Transaction

BATCH = 200
_DELIVERIES_PER_BATCH = 2000
_IDS = Keys("ids")


def prune(store: Store) -> Counter[str]:
    """One whole run. Counts the `messages` removed, the `payloads` removed from those that stay, and `other` rows."""
    return sum(pruning(store), Counter())


def pruning(store: Store) -> Iterator[Counter[str]]:
    """A run that commits one transaction each time it is advanced."""
    yield from _old_messages(store, store.settings.history_retention, _remove_messages, "messages")
    has_payload = Message.payload.is_not(None)
    yield from _old_messages(store, store.settings.payload_retention, _remove_payloads, "payloads", has_payload)
    yield from _other_rows(store)


def _old_messages(
    store: Store, retention: timedelta, remove: Callable[[Transaction, list[str]], None], counted: str, *only: Any
) -> Iterator[Counter[str]]:
    old = select(Message.id).where(Message.id < id_floor("msg", store.clock() - retention), *only)
    cursor = ""
    while True:
        with store.write() as tx:
            # Locked first and checked after: a redelivery holds the same lock while it makes a delivery pending.
            batch = old.where(Message.id > cursor).order_by(Message.id).limit(BATCH).with_for_update(skip_locked=True)
            ids = _within_budget(tx, list(tx.execute(batch).scalars()))
            unfinished = exists().where(Delivery.message_id == Message.id, STILL_UNFINISHED)
            finished = select(Message.id).where(_IDS.contains(Message.id), ~unfinished)
            if removable := list(tx.execute(finished, _IDS.of(ids)).scalars()):
                remove(tx, removable)
        if not ids:
            return
        cursor = ids[-1]
        yield Counter({counted: len(removable)})


def _within_budget(tx: Transaction, ids: list[str]) -> list[str]:
    """Fewer messages, where each went to many endpoints."""
    owners = select(Delivery.message_id).where(_IDS.contains(Delivery.message_id)).order_by(Delivery.message_id)
    last = tx.execute(owners.offset(_DELIVERIES_PER_BATCH).limit(1), _IDS.of(ids)).scalar()
    return ids[: ids.index(last) + 1] if last else ids


def _remove_messages(tx: Transaction, ids: list[str]) -> None:
    tx.execute(delete(Message).where(_IDS.contains(Message.id)), _IDS.of(ids))


def _remove_payloads(tx: Transaction, ids: list[str]) -> None:
    tx.execute(update(Message).where(_IDS.contains(Message.id)).values(payload=None, payload_pruned=True), _IDS.of(ids))
    transitions.dismiss_of_messages(tx, ids)
    of_messages = one_of(Attempt.delivery_id, select(Delivery.id).where(_IDS.contains(Delivery.message_id)))
    excerpts = update(Attempt).where(of_messages, Attempt.response_excerpt.is_not(None))
    tx.execute(excerpts.values(response_excerpt=None), _IDS.of(ids))


def _other_rows(store: Store) -> Iterator[Counter[str]]:
    now = store.clock()
    horizon, yesterday = now - store.settings.history_retention, now - timedelta(days=1)
    oldest_attempt = select(Attempt.revision).where(Attempt.endpoint_id == EndpointRevision.endpoint_id)
    in_use_from = oldest_attempt.order_by(Attempt.id).limit(1).scalar_subquery()
    unused = func.coalesce(in_use_from > EndpointRevision.revision, True)
    expired: list[tuple[Any, Any]] = [
        (AuditEntry, AuditEntry.id < id_floor("aud", horizon)),
        (Redelivery, (Redelivery.status != RedeliveryStatus.RUNNING) & (Redelivery.ended_at < horizon)),
        (Recovery, (Recovery.status != RedeliveryStatus.RUNNING) & (Recovery.ended_at < horizon)),
        (Rollup, (Rollup.hour > EPOCH) & (Rollup.hour < horizon - timedelta(hours=1))),
        (EndpointRevision, (EndpointRevision.replaced_at < min(horizon, yesterday)) & unused),
        (OperatorSession, OperatorSession.expires_at < now),
        (FormRecord, FormRecord.expires_at < now),
        (LoginFailure, LoginFailure.last_at < yesterday),
        # Kept for a while, so that a link can still say that it has expired.
        (PortalLink, PortalLink.expires_at < now - timedelta(days=30)),
        (Worker, Worker.seen_at < yesterday),
    ]
    for model, condition in expired:
        key = list(model.__table__.primary_key)
        batch = select(*key).where(condition).limit(BATCH).with_for_update(skip_locked=True).correlate(None)
        removed = BATCH
        while removed == BATCH:
            with store.write() as tx:
                removed = tx.execute(delete(model).where(tuple_(*key).in_(batch))).rowcount
            yield Counter(other=removed)
