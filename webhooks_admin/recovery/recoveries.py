"""Runs recoveries. A recovery is one chunked job that does a bulk redelivery for every endpoint that an outage hit.

The job first visits the affected endpoints in id order, creates a redelivery run for each and does that run's first
chunk. It then continues the unfinished runs round-robin, so that one endpoint's large backlog does not delay the other
endpoints. A run first retries the endpoint's waiting deliveries, and then queues the missed ones. A recovery's delivery
counts are the sums of the counts of its runs.
"""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import case, func, or_, select

from .. import chunked
from ..access import audit
from ..db.lookup import find
from ..db.models import BEING_ERASED, Endpoint, QueuedDelivery, Recovery, Redelivery
from ..db.paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..db.sql import along_index, first_rows
from ..db.store import Store, Transaction
from ..endpoints import lifecycle
from ..errors import NotFound
from ..publishing.alerts import Alert, raise_alerts
from ..queue import transitions
from ..queue.backlog import HeldBack, count
from ..values.ids import created_at_of, new_id
from ..values.statuses import RedeliveryStatus
from ..values.times import rfc3339
from . import bulk_redelivery
from .bulk_redelivery import CHUNK
from .scope import Affected, Scope, affected_endpoints, is_skipped_by_recovery
from .verdict import Facts
from .waiting import STILL_FAILING

# The counts that a recovery's preview, dry run and alert report.
COUNTS = ("endpoints", "enabled", "skipped_endpoints", "retried", "queued", "skipped_pruned")

_ENDPOINTS_PER_JOB = 8
_SUMMED = {
    "queued": Redelivery.queued,
    "skipped_pruned": Redelivery.skipped_pruned,
    "arrived": Redelivery.all_arrived,
    "waiting": Redelivery.all_waiting,
    "missed_again": Redelivery.all_missed_again,
    "taken_back": Redelivery.taken_back,
}


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A recovery's status and counts, as the API, the command line and the alert report them.

    The last four counts add up to `retried` plus `queued`.
    """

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
    """Validate the scope and create a recovery. A worker carries it out after the commit."""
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
    """Stop a recovery, and have a worker take its deliveries that have had no attempt yet out of the queue again.

    Endpoints that the recovery has enabled stay enabled.
    """
    recovery = find(tx, Recovery, tenant, recovery_id, lock=True)
    if recovery.status != RedeliveryStatus.STOPPED:
        recovery.status, recovery.ended_at = RedeliveryStatus.STOPPED, recovery.ended_at or tx.now
        recovery.taking_back, recovery.cursor = True, ""
        chunked.start(tx, chunked.Kind.RECOVER, recovery.id)
        audit.record(tx, "recovery.cancelled", recovery.id, tenant=recovery.tenant)
    return recovery


def progress(tx: Transaction, recovery: Recovery) -> Progress:
    summed = [func.coalesce(func.sum(column), 0).label(name) for name, column in _SUMMED.items()]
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


def facts(tx: Transaction, recovery: Recovery, left_out: int = 0) -> Facts:
    """Gather what the recovery's verdict depends on. `left_out` counts the missed deliveries outside its range."""
    counts, own = progress(tx, recovery), Redelivery.recovery_id == recovery.id
    still_failing = select(func.sum(Redelivery.all_waiting)).where(own, STILL_FAILING)
    return Facts(
        status=recovery.status,
        taking_back=recovery.taking_back,
        still_failing=int(counts.waiting and (tx.execute(still_failing).scalar() or 0)),
        cut_short=count(tx, own, Redelivery.status == RedeliveryStatus.STOPPED, cap=1) > 0,
        left_out=left_out,
        **{name: getattr(counts, name) for name in _SUMMED},
    )


def list_recoveries(
    tx: Transaction, tenant: str | None, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[Recovery]:
    query = select(Recovery) if tenant is None else select(Recovery).where(Recovery.tenant == tenant)
    return fetch_page(tx, query, NewestId(Recovery.id), cursor, limit)


def list_runs(
    tx: Transaction, recovery: Recovery, cursor: str | None = None, limit: int = PAGE_SIZE, *, unsettled: bool = False
) -> Page[Redelivery]:
    """Return a page of the recovery's redelivery runs, of which there is one for each endpoint.

    With `unsettled`, only the runs that are still active or that have a delivery which failed again are included.
    """
    query = select(Redelivery).where(Redelivery.recovery_id == recovery.id)
    if unsettled:
        query = query.where(or_(Redelivery.active, Redelivery.all_waiting + Redelivery.all_missed_again > 0))
    return fetch_page(tx, query, NewestId(Redelivery.endpoint_id), cursor, limit)


def find_chunk(store: Store, recovery_id: str, cursor: str, size: int = CHUNK) -> chunked.Chunk | None:
    """Return the next chunk of a recovery, for the runner in `chunked`.

    The next affected endpoints are searched for here, where no lock is held, because the search may read every delivery
    that an endpoint missed.
    """
    with store.read() as tx:
        if (recovery := tx.session.get(Recovery, recovery_id)) is None:  # its tenant has been erased
            return None
        affected = None
        if recovery.status == RedeliveryStatus.RUNNING and recovery.cursor is not None:
            affected = affected_endpoints(tx, _scope(recovery), recovery.cursor, _ENDPOINTS_PER_JOB)
    return chunked.Chunk(partial(_advance, recovery_id, affected, size))


def _advance(recovery_id: str, affected: Affected | None, size: int, tx: Transaction) -> bool:
    """Do one chunk of a recovery, and return whether the recovery has more to do.

    The chunk's deliveries are committed together with the counts and the cursor.
    """
    recovery = find(tx, Recovery, None, recovery_id, lock=True)
    if recovery.taking_back:
        _take_back(tx, recovery, size)
    elif recovery.status == RedeliveryStatus.RUNNING and affected:
        _take_endpoints(tx, recovery, affected, size)
    elif recovery.status == RedeliveryStatus.RUNNING:
        _continue_a_run(tx, recovery, size)
    return recovery.taking_back or recovery.status == RedeliveryStatus.RUNNING


def _take_endpoints(tx: Transaction, recovery: Recovery, affected: Affected, chunk: int) -> None:
    """Start a run for each affected endpoint, enabling the endpoint if needed.

    It stops early once the transaction has changed enough rows, and the next chunk continues from the cursor.
    """
    for found in affected.endpoints:
        wanted = select(Endpoint).where(Endpoint.id == found.id, Endpoint.deleted_at.is_(None), ~BEING_ERASED)
        if not (endpoint := tx.session.scalar(wanted.with_for_update(key_share=True))):
            continue
        if is_skipped_by_recovery(endpoint):
            recovery.skipped_endpoints += 1
            continue
        recovery.endpoints += 1
        selection = _scope(recovery).selection
        if not endpoint.enabled:
            lifecycle.enable(tx, None, endpoint.id, detail=recovery.id)
            recovery.enabled += 1
            if recovery.open_ended:
                # The endpoint stayed disabled, and so kept missing messages, between the start of the recovery and now.
                selection = replace(selection, until=None)
        run = bulk_redelivery.plan(tx, endpoint, selection, recovery)
        run.retry_cursor, run.held_wholly = "dlv_", HeldBack.at(tx, endpoint).wholly
        _advance_run(tx, recovery, endpoint, run, chunk)
        tx.session.add(run)
        if run.status == RedeliveryStatus.RUNNING or run.queued + run.retried > chunk // 4:
            recovery.cursor = endpoint.id  # this transaction has changed enough rows
            return
    recovery.cursor = affected.cursor


def _continue_a_run(tx: Transaction, recovery: Recovery, chunk: int) -> None:
    """Do the next chunk of the run that has waited longest. If no run is running, finish the recovery."""
    running = select(Redelivery.id).where(
        Redelivery.recovery_id == recovery.id, Redelivery.status == RedeliveryStatus.RUNNING
    )
    if run_id := tx.execute(running.order_by(Redelivery.advanced_at).limit(1)).scalar():
        try:
            endpoint, run = bulk_redelivery.locked(tx, None, run_id)
        except NotFound:  # its tenant has just been erased
            return
        if run.status == RedeliveryStatus.RUNNING:
            _advance_run(tx, recovery, endpoint, run, chunk)
        return
    recovery.status, recovery.ended_at = RedeliveryStatus.FINISHED, tx.now
    done = progress(tx, recovery)
    data = {"recovery_id": recovery.id, "tenant": recovery.tenant, **{name: getattr(done, name) for name in COUNTS}}
    raise_alerts(tx, Alert.RECOVERY_FINISHED, [data])


def _advance_run(tx: Transaction, recovery: Recovery, endpoint: Endpoint, run: Redelivery, chunk: int) -> None:
    """Do one chunk of a run whose endpoint the caller has locked.

    The held-back deliveries are let go only once all of them are marked, so that none arrives without being counted.
    """
    if run.retry_cursor:
        recovery.retried += _mark_held_back(tx, endpoint, run, chunk)
        if run.retry_cursor:
            return
        lifecycle.make_retries_due(tx, endpoint)
    bulk_redelivery.queue_chunk(tx, endpoint, run, chunk)


def _mark_held_back(tx: Transaction, endpoint: Endpoint, run: Redelivery, chunk: int) -> int:
    """Mark those of the endpoint's next waiting deliveries that the run will let go, and return how many."""
    held_back = HeldBack.at(tx, endpoint)._replace(wholly=bool(run.held_wholly))
    ahead = select(QueuedDelivery.id, case((held_back.condition(), True), else_=False).label("held"))
    ahead = ahead.where(QueuedDelivery.claim_expires_at.is_(None), QueuedDelivery.id > run.retry_cursor)
    in_order = along_index(ahead, QueuedDelivery.endpoint_id, endpoint.id, QueuedDelivery.id)
    rows = tx.execute(first_rows(in_order, chunk)).all()
    if held := [row.id for row in rows if row.held]:
        transitions.mark_as_retried(tx, held, run.id)
    # Marking ends at the deliveries that are newer than the run, or steady publishing could keep it going for ever.
    more = len(rows) == chunk and created_at_of(rows[-1].id) <= run.created_at
    run.retried, run.retry_cursor, run.advanced_at = run.retried + len(held), rows[-1].id if more else None, tx.now
    return len(held)


def _take_back(tx: Transaction, recovery: Recovery, chunk: int) -> None:
    """Stop the next runs of a cancelled recovery, and take back up to `chunk` of their unattempted deliveries."""
    ahead = select(Redelivery.id).where(
        Redelivery.recovery_id == recovery.id, Redelivery.endpoint_id > recovery.cursor, Redelivery.active
    )
    run_ids = tx.execute(ahead.order_by(Redelivery.endpoint_id).limit(_ENDPOINTS_PER_JOB)).scalars().all()
    for run_id in run_ids:
        try:
            _, run = bulk_redelivery.locked(tx, None, run_id)
        except NotFound:  # its tenant has just been erased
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
