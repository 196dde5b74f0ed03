"""The chunked job of a retraction. It cancels the unfinished deliveries or, after an undo, queues them again."""

from collections import Counter
from datetime import timedelta
from functools import partial

from sqlalchemy import select

from .. import chunked
from ..db.models import Erasure, FinishedDelivery, Retraction, RetractionTenant, Tenant
from ..db.sql import upsert
from ..db.store import Store, Transaction
from ..queue import transitions
from ..queue.gate import cancel_reason
from ..queue.rows import IDS, lock_endpoints, read_queued
from ..queue.withholding import is_retracted
from ..recovery.redelivery import with_payload
from ..values.statuses import FINAL, CancelReason, Priority, RetractionStatus, Status
from .scanning import Scope, SelectedDelivery, Stretch, read_stretch

CHUNK = 500
_MAY_BE_MISSED = (Status.FAILED, Status.CANCELLED)
# Within this time after a retraction, workers have given back the claims whose requests had not begun.
_CLAIMS_SETTLE = timedelta(seconds=1)
_WHILE_SETTLING = 0.1


def find_chunk(store: Store, retraction_id: str, cursor: str, size: int = CHUNK) -> chunked.Chunk | None:
    """Return the retraction's next chunk, for the runner in `chunked`."""
    with store.read() as tx:
        if (retraction := tx.session.get(Retraction, retraction_id)) is None:  # Its tenant has been erased.
            return None
        stretch = read_stretch(tx, Scope.of(retraction), cursor, size)
    if retraction.status == RetractionStatus.UNDONE:
        return chunked.Chunk(partial(_resend, retraction_id, stretch), stretch.cursor or "", rest=1)
    # A claimed delivery counts as already sent, which would be wrong if its claim were then given back.
    if tx.now < retraction.created_at + _CLAIMS_SETTLE and any(d.status == Status.SENDING for d in stretch.deliveries):
        return chunked.Chunk(lambda tx: True, cursor, wait=_WHILE_SETTLING)
    return chunked.Chunk(partial(_cancel, retraction_id, stretch), stretch.cursor or "", rest=1)


def _lock(tx: Transaction, retraction_id: str) -> Retraction | None:
    """Lock and return the retraction, or None if it has been erased with its tenant. Lock any endpoints first."""
    return tx.session.get(Retraction, retraction_id, with_for_update={"key_share": True})


def _cancel(retraction_id: str, stretch: Stretch, tx: Transaction) -> bool:
    unfinished = {each.id: each.endpoint_id for each in stretch.deliveries if each.status not in FINAL}
    # Missed deliveries need the lock too, or the undo of another retraction could list them as missed again.
    lock_endpoints(tx, {each.endpoint_id for each in stretch.deliveries if each.status != Status.SUCCEEDED}, wait=True)
    # The stretch was read without a lock, so its unfinished deliveries are read again.
    queued = read_queued(tx, unfinished).rows
    retraction = _lock(tx, retraction_id)
    if retraction is None or retraction.status != RetractionStatus.RUNNING:
        return False
    columns = (FinishedDelivery.__table__.c[name] for name in SelectedDelivery._fields)
    ended = tx.read(select(*columns).where(IDS.contains(FinishedDelivery.id)), SelectedDelivery, IDS.of(unfinished))
    ended += [each for each in stretch.deliveries if each.id not in unfinished]
    waiting = [SelectedDelivery(*(getattr(row, name) for name in SelectedDelivery._fields)) for row in queued]
    sent = Counter(each.tenant for each in ended + waiting if each.was_sent)

    retraction.messages += len(stretch.message_ids)
    retraction.already_sent += sent.total()
    retraction.cancelled += transitions.cancel(tx, queued, CancelReason.RETRACTED)
    transitions.dismiss(tx, [each.id for each in ended if each.status in _MAY_BE_MISSED])
    _count_by_tenant(tx, retraction_id, sent)
    if stretch.cursor is None:
        retraction.status, retraction.ended_at = RetractionStatus.FINISHED, tx.now
    return stretch.cursor is not None


def _count_by_tenant(tx: Transaction, retraction_id: str, sent: Counter[str]) -> None:
    """Add to each tenant's count. An erased tenant is left out, since the stretch may be older than its erasure."""
    being_erased = select(Erasure.id).where(Erasure.tenant == Tenant.id).exists()
    remaining = select(Tenant.id).where(IDS.contains(Tenant.id), ~being_erased)
    if sent and (tenants := tx.execute(remaining, IDS.of(sent)).scalars().all()):
        insert = upsert(tx.dialect, RetractionTenant)
        total = {"already_sent": RetractionTenant.already_sent + insert.excluded.already_sent}
        rows = [{"retraction_id": retraction_id, "tenant": tenant, "already_sent": sent[tenant]} for tenant in tenants]
        tx.execute(insert.on_conflict_do_update(index_elements=["retraction_id", "tenant"], set_=total), rows)


def _resend(retraction_id: str, stretch: Stretch, tx: Transaction) -> bool:
    """Queue the deliveries that a retraction cancelled again, and list the missed ones as needing a resend again."""
    ended = {each.id: each.endpoint_id for each in stretch.deliveries if each.status in _MAY_BE_MISSED}
    endpoints = lock_endpoints(tx, set(ended.values()), wait=True).rows
    accepting = {each.id: each for each in endpoints if not (cancel_reason(each) or each.being_erased)}
    table = FinishedDelivery
    columns = select(table.id, table.message_id, table.cancel_reason, is_retracted(table).label("still_retracted"))
    rows = tx.execute(columns.where(IDS.contains(table.id)), IDS.of(ended)).all()
    sizes = with_payload(tx, [row.message_id for row in rows])
    sendable = [row for row in rows if row.message_id in sizes and not row.still_retracted]
    again = {
        row.id: sizes[row.message_id]
        for row in sendable
        if row.cancel_reason == CancelReason.RETRACTED and ended[row.id] in accepting
    }
    transitions.start_series(tx, accepting, again, priority=Priority.BULK)
    existing = {each.id for each in endpoints if not each.deleted_at}
    transitions.list_as_missed(tx, [row.id for row in sendable if ended[row.id] in existing])

    if (retraction := _lock(tx, retraction_id)) is None:
        return False
    retraction.redelivered += len(again)
    retraction.skipped += sum(row.cancel_reason == CancelReason.RETRACTED for row in rows) - len(again)
    if stretch.cursor is None:
        retraction.ended_at = tx.now
    return stretch.cursor is not None
