"""Redelivers everything that an endpoint missed, as a stored job that advances a chunk at a time."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import and_, func, or_, select

from ...rules.ids import id_floor, new_id
from ...rules.statuses import CancelReason, Priority, RedeliveryStatus
from ...rules.times import check_range, rfc3339
from ...scheduling import transitions, wakeups
from ...storage.models import FAILED_OR_CANCELLED, Delivery, Endpoint, Message, Redelivery
from ...storage.store import Transaction
from ..access import audit
from ..endpoints.lifecycle import require_accepting
from ..lookup import find
from ..paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..publishing.alerts import Alert, raise_alerts
from .missed import is_missed
from .redelivery import with_payload

# Small enough that a publish on SQLite waits a few dozen milliseconds at most.
CHUNK = 500
# A batch's messages are stamped up to a millisecond after its transaction began.
_JUST_PUBLISHED = timedelta(seconds=1)


@dataclass(frozen=True)
class Selection:
    since: datetime
    until: datetime | None = None
    include_cancelled: bool = False


@dataclass(frozen=True)
class Counts:
    queued: int
    skipped_pruned: int


def preview(
    tx: Transaction, tenant: str | None, endpoint_id: str, selection: Selection, *, even_if_disabled: bool = False
) -> Counts:
    """What `start` would count now."""
    endpoint = find(tx, Endpoint, tenant, endpoint_id)
    if not even_if_disabled:
        require_accepting(endpoint)
    run = _plan(tx, endpoint, selection)
    pruned = select(Message.payload_pruned).where(Message.id == Delivery.message_id).scalar_subquery()
    wanted = select(pruned.label("pruned")).select_from(Delivery).where(*_ahead(run), _wanted(run)).subquery()
    counts = dict(tx.execute(select(wanted.c.pruned, func.count()).group_by(wanted.c.pruned)).all())
    return Counts(queued=counts.get(False, 0), skipped_pruned=counts.get(True, 0))


def start(tx: Transaction, tenant: str | None, endpoint_id: str, selection: Selection) -> Redelivery:
    endpoint = find(tx, Endpoint, tenant, endpoint_id, lock=True)
    require_accepting(endpoint)
    run = _plan(tx, endpoint, selection)
    wakeups.dispatch_redelivery(tx, run)
    tx.session.add(run)
    cancelled = ", with cancelled" if selection.include_cancelled else ""
    audit.record(tx, "redelivery.started", f"{run.id} since {rfc3339(run.since)}{cancelled}", endpoint=endpoint)
    return run


def stop(tx: Transaction, tenant: str | None, redelivery_id: str) -> Redelivery:
    """What is queued stays queued."""
    endpoint, run = _locked(tx, tenant, redelivery_id)
    if run.status == RedeliveryStatus.RUNNING:
        run.status, run.stop_reason, run.ended_at = RedeliveryStatus.STOPPED, CancelReason.MANUAL, tx.now
        audit.record(tx, "redelivery.stopped", run.id, endpoint=endpoint)
    return run


def advance(tx: Transaction, redelivery_id: str, token: str, chunk: int = CHUNK) -> None:
    """Queue one chunk. Its deliveries, the counts, the cursor and the next job's token commit together."""
    endpoint, run = _locked(tx, None, redelivery_id)
    if run.status != RedeliveryStatus.RUNNING or run.token != token:
        return
    ahead = select(Delivery.id, Delivery.message_id, _wanted(run).label("wanted")).where(*_ahead(run))
    rows = tx.execute(ahead.order_by(Delivery.id).limit(chunk)).all()
    wanted = [row for row in rows if row.wanted]
    kept = with_payload(tx, [row.message_id for row in wanted])
    sendable = [row.id for row in wanted if row.message_id in kept]
    if sendable:
        run.queued += transitions.start_series(tx, endpoint, sendable, Priority.BULK)
    run.skipped_pruned += len(wanted) - len(sendable)
    if len(rows) == chunk:
        run.cursor = rows[-1].id
        wakeups.dispatch_redelivery(tx, run)
    else:
        run.status, run.ended_at = RedeliveryStatus.FINISHED, tx.now
        data = {name: getattr(run, name) for name in ("tenant", "endpoint_id", "queued", "skipped_pruned")}
        raise_alerts(tx, Alert.REDELIVERY_FINISHED, [{"redelivery_id": run.id, **data}])


def list_redeliveries(
    tx: Transaction,
    tenant: str | None,
    endpoint_id: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[Redelivery]:
    query = select(Redelivery)
    if tenant is not None:
        query = query.where(Redelivery.tenant == tenant)
    if endpoint_id is not None:
        query = query.where(Redelivery.endpoint_id == endpoint_id)
    return fetch_page(tx, query, NewestId(Redelivery.id), cursor, limit)


def _plan(tx: Transaction, endpoint: Endpoint, selection: Selection) -> Redelivery:
    check_range(selection.since, selection.until)
    running = select(func.min(Redelivery.untouched_since)).where(
        Redelivery.endpoint_id == endpoint.id, Redelivery.status == RedeliveryStatus.RUNNING
    )
    # Never past the start, or a run against a receiver that still fails would chase live traffic for ever.
    latest = tx.now + _JUST_PUBLISHED
    return Redelivery(
        id=new_id("rdl", tx.now),
        endpoint_id=endpoint.id,
        tenant=endpoint.tenant,
        created_at=tx.now,
        started_by=f"{tx.actor.name} ({tx.actor.channel})",
        since=selection.since,
        until=min(selection.until or latest, latest),
        include_cancelled=selection.include_cancelled,
        untouched_since=tx.execute(running).scalar() or tx.now,
        status=RedeliveryStatus.RUNNING,
        queued=0,
        skipped_pruned=0,
        cursor=id_floor("dlv", selection.since),
    )


def _ahead(run: Redelivery) -> list[Any]:
    before_end = Delivery.id < id_floor("dlv", run.until)
    return [Delivery.endpoint_id == run.endpoint_id, FAILED_OR_CANCELLED, Delivery.id > run.cursor, before_end]


def _wanted(run: Redelivery) -> Any:
    untouched = or_(Delivery.redelivered_at.is_(None), Delivery.redelivered_at < run.untouched_since)
    return and_(is_missed(include_cancelled=run.include_cancelled), untouched)


def _locked(tx: Transaction, tenant: str | None, redelivery_id: str) -> tuple[Endpoint, Redelivery]:
    endpoint = find(tx, Endpoint, tenant, find(tx, Redelivery, tenant, redelivery_id).endpoint_id, lock=True)
    return endpoint, find(tx, Redelivery, tenant, redelivery_id)
