"""Recoveries: a bulk redelivery for every endpoint that an outage hit, as one piece of chunked work.

It first visits the endpoints in id order, and gives each a run with its first chunk. Then it takes the runs that are
not finished in turn, so that one large backlog delays no other endpoint's. Its counts are the sums of its runs'.
"""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import func, or_, select

from .. import chunked
from ..access import audit
from ..db.lookup import find
from ..db.models import BEING_ERASED, Endpoint, Recovery, Redelivery
from ..db.paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..db.store import Store, Transaction
from ..endpoints import lifecycle
from ..errors import NotFound
from ..publishing.alerts import Alert, raise_alerts
from ..values.ids import new_id
from ..values.statuses import RedeliveryStatus
from ..values.times import rfc3339
from . import bulk_redelivery
from .bulk_redelivery import CHUNK
from .scope import Affected, Scope, affected_endpoints, is_left_alone

# What its preview, its dry run and its alert count.
COUNTS = ("endpoints", "enabled", "skipped_endpoints", "retried", "queued", "skipped_pruned")

_ENDPOINTS_PER_JOB = 8
_SUMMED = ("queued", "skipped_pruned", "arrived", "waiting", "missed_again", "taken_back")


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A recovery's counts, as the API, the command line and its alert give them."""

    id: str
    status: str
    endpoints: int
    enabled: int
    skipped_endpoints: int
    retried: int
    queued: int
    skipped_pruned: int
    arrived: int
    waiting: int
    missed_again: int
    taken_back: int


def start(tx: Transaction, scope: Scope) -> Recovery:
    scope = scope.checked(tx)
    recovery = Recovery(
        id=new_id("rcv", tx.now),
        tenant=scope.tenant,
        created_at=tx.now,
        started_by=f"{tx.actor.name} ({tx.actor.channel})",
        since=scope.since,
        until=scope.until,
        error_codes=list(scope.error_codes),
        status=RedeliveryStatus.RUNNING,
        cursor="",
    )
    tx.session.add(recovery)
    chunked.start(tx, chunked.Kind.RECOVER, recovery.id)
    codes = "".join(f", {code}" for code in scope.error_codes)
    audit.record(tx, "recovery.started", f"{recovery.id} since {rfc3339(scope.since)}{codes}", tenant=scope.tenant)
    return recovery


def cancel(tx: Transaction, tenant: str | None, recovery_id: str) -> Recovery:
    """Stop it, and have a worker take back what has had no attempt yet. Endpoints that it enabled stay enabled."""
    recovery = find(tx, Recovery, tenant, recovery_id, lock=True)
    if recovery.status != RedeliveryStatus.STOPPED:
        recovery.status, recovery.ended_at = RedeliveryStatus.STOPPED, recovery.ended_at or tx.now
        recovery.taking_back, recovery.cursor = True, ""
        chunked.start(tx, chunked.Kind.RECOVER, recovery.id)
        audit.record(tx, "recovery.cancelled", recovery.id, tenant=recovery.tenant)
    return recovery


def progress(tx: Transaction, recovery: Recovery) -> Progress:
    summed = [func.coalesce(func.sum(getattr(Redelivery, name)), 0).label(name) for name in _SUMMED]
    of_runs = tx.execute(select(*summed).where(Redelivery.recovery_id == recovery.id)).one()
    return Progress(
        id=recovery.id,
        status=recovery.status,
        endpoints=recovery.endpoints,
        enabled=recovery.enabled,
        skipped_endpoints=recovery.skipped_endpoints,
        retried=recovery.retried,
        **{name: int(getattr(of_runs, name)) for name in _SUMMED},
    )


def list_recoveries(
    tx: Transaction, tenant: str | None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Recovery]:
    query = select(Recovery) if tenant is None else select(Recovery).where(Recovery.tenant == tenant)
    return fetch_page(tx, query, NewestId(Recovery.id), cursor, limit)


def list_runs(
    tx: Transaction, recovery: Recovery, cursor: str | None = None, limit: int = PAGE_SIZE, *, unsettled: bool = False
) -> Page[Redelivery]:
    """Its progress by endpoint. `unsettled` leaves out the runs of which everything has arrived or was taken back."""
    query = select(Redelivery).where(Redelivery.recovery_id == recovery.id)
    if unsettled:
        query = query.where(or_(Redelivery.active, Redelivery.missed_again > 0))
    return fetch_page(tx, query, NewestId(Redelivery.endpoint_id), cursor, limit)


def has_stopped_runs(tx: Transaction, recovery: Recovery) -> bool:
    """Whether somebody, or the disabling of an endpoint, has cut a part of it short."""
    stopped = select(Redelivery.id).where(
        Redelivery.recovery_id == recovery.id, Redelivery.status == RedeliveryStatus.STOPPED
    )
    return tx.execute(stopped.limit(1)).first() is not None


def find_chunk(store: Store, recovery_id: str, cursor: str, size: int = CHUNK) -> chunked.Chunk | None:
    """Finding the next endpoints can mean reading an endpoint's whole outage, so it is done without a lock."""
    with store.read() as tx:
        if (recovery := tx.session.get(Recovery, recovery_id)) is None:  # it has gone with its tenant
            return None
        affected = None
        if recovery.status == RedeliveryStatus.RUNNING and recovery.cursor is not None:
            affected = affected_endpoints(tx, _scope(recovery), recovery.cursor, _ENDPOINTS_PER_JOB)
    return chunked.Chunk(partial(_advance, recovery_id, affected, size))


def _advance(recovery_id: str, affected: Affected | None, size: int, tx: Transaction) -> bool:
    """A chunk commits together with the counts and the cursor. Returns whether more is left."""
    recovery = find(tx, Recovery, None, recovery_id, lock=True)
    if recovery.taking_back:
        _take_back(tx, recovery, size)
    elif recovery.status == RedeliveryStatus.RUNNING and affected:
        _take_endpoints(tx, recovery, affected, size)
    elif recovery.status == RedeliveryStatus.RUNNING:
        _continue_a_run(tx, recovery, size)
    return recovery.taking_back or recovery.status == RedeliveryStatus.RUNNING


def _take_endpoints(tx: Transaction, recovery: Recovery, affected: Affected, chunk: int) -> None:
    for found in affected.endpoints:
        wanted = select(Endpoint).where(Endpoint.id == found.id, Endpoint.deleted_at.is_(None), ~BEING_ERASED)
        if not (endpoint := tx.session.scalar(wanted.with_for_update(key_share=True))):
            continue
        if is_left_alone(endpoint):
            recovery.skipped_endpoints += 1
            continue
        recovery.endpoints += 1
        selection = _scope(recovery).selection
        if not endpoint.enabled:
            lifecycle.enable(tx, None, endpoint.id, detail=recovery.id)
            recovery.enabled += 1
            if recovery.open_ended:
                # The endpoint went on missing messages until its turn came.
                selection = replace(selection, until=None)
        retried = lifecycle.hurry(tx, endpoint)
        run = bulk_redelivery.plan(tx, endpoint, selection, recovery)
        bulk_redelivery.queue_chunk(tx, endpoint, run, chunk)
        tx.session.add(run)
        recovery.retried += retried
        if run.status == RedeliveryStatus.RUNNING or run.queued + retried > chunk // 4:
            recovery.cursor = endpoint.id  # enough for one transaction
            return
    recovery.cursor = affected.cursor


def _continue_a_run(tx: Transaction, recovery: Recovery, chunk: int) -> None:
    running = select(Redelivery.id).where(
        Redelivery.recovery_id == recovery.id, Redelivery.status == RedeliveryStatus.RUNNING
    )
    if run_id := tx.execute(running.order_by(Redelivery.advanced_at).limit(1)).scalar():
        try:
            endpoint, run = bulk_redelivery.locked(tx, None, run_id)
        except NotFound:  # it has just gone with its tenant
            return
        if run.status == RedeliveryStatus.RUNNING:
            bulk_redelivery.queue_chunk(tx, endpoint, run, chunk)
        return
    recovery.status, recovery.ended_at = RedeliveryStatus.FINISHED, tx.now
    done = progress(tx, recovery)
    data = {"recovery_id": recovery.id, "tenant": recovery.tenant, **{name: getattr(done, name) for name in COUNTS}}
    raise_alerts(tx, Alert.RECOVERY_FINISHED, [data])


def _take_back(tx: Transaction, recovery: Recovery, chunk: int) -> None:
    ahead = select(Redelivery.id).where(
        Redelivery.recovery_id == recovery.id, Redelivery.endpoint_id > recovery.cursor, Redelivery.active
    )
    run_ids = tx.execute(ahead.order_by(Redelivery.endpoint_id).limit(_ENDPOINTS_PER_JOB)).scalars().all()
    for run_id in run_ids:
        try:
            _, run = bulk_redelivery.locked(tx, None, run_id)
        except NotFound:  # it has just gone with its tenant
            continue
        bulk_redelivery.mark_stopped(tx, run)
        chunk -= bulk_redelivery.take_back_chunk(tx, run, chunk)
        if not chunk:
            return
        recovery.cursor = run.endpoint_id
    if not run_ids:
        recovery.taking_back, recovery.cursor = False, None


def _scope(recovery: Recovery) -> Scope:
    return Scope(recovery.since, recovery.until, recovery.tenant, recovery.error_codes)
