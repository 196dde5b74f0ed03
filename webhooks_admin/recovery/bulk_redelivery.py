"""Starts, advances, stops and cancels redelivery runs.

A redelivery run sends messages from a time range to one endpoint again, and is stored as a `Redelivery` row. A bulk
redelivery resends the endpoint's missed deliveries. A replay also creates deliveries for messages that the endpoint
subscribes to but has no delivery of. A chunked job adds the deliveries to the queue, a few hundred in each transaction.
"""

from collections.abc import Mapping
from functools import partial

from sqlalchemy import select

from .. import chunked
from ..access import audit
from ..db.lookup import find
from ..db.models import Endpoint, Recovery, Redelivery
from ..db.paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..db.store import Store, Transaction
from ..endpoints.lifecycle import require_accepting
from ..publishing.alerts import Alert, raise_alerts
from ..queue import backlog_changes, transitions
from ..values.ids import id_floor, new_id
from ..values.statuses import CancelReason, Priority, RedeliveryStatus
from ..values.times import rfc3339
from . import filtering
from . import selection as selecting
from .candidates import next_chunk, untouched_since
from .redelivery import with_payload
from .selection import Counts, Selection

# The number of rows per transaction. It is small enough to delay a publish on SQLite by a few dozen milliseconds at
# most.
CHUNK = 500


def preview(
    tx: Transaction, tenant: str | None, endpoint_id: str, selection: Selection, *, even_if_disabled: bool = False
) -> Counts:
    """Count the deliveries that `start` would queue or skip with this selection, without changing anything."""
    endpoint = find(tx, Endpoint, tenant, endpoint_id)
    if not even_if_disabled:
        require_accepting(endpoint)
    selection.check(tx.now, may_be_empty=not selection.replay)
    if selection.replay:
        return selecting.count_replay(tx, plan(tx, endpoint, selection), endpoint)
    counts = selecting.count_missed_by_endpoint(tx, [endpoint.id], selection, selecting.MOST_COUNTED)
    return counts.get(endpoint.id, Counts(0, 0))


def start(tx: Transaction, tenant: str | None, endpoint_id: str, selection: Selection) -> Redelivery:
    """Create a redelivery run for the endpoint. A worker queues its deliveries after the commit."""
    endpoint = find(tx, Endpoint, tenant, endpoint_id, lock=True)
    require_accepting(endpoint)
    selection.check(tx.now, may_be_empty=not selection.replay)
    run = plan(tx, endpoint, selection)
    tx.session.add(run)
    chunked.start(tx, chunked.Kind.REDELIVER, run.id)
    extra = ", with successes" * run.include_succeeded if run.replay else ", with cancelled" * run.include_cancelled
    action = "replay.started" if run.replay else "redelivery.started"
    audit.record(tx, action, f"{run.id} since {rfc3339(run.since)}{extra}", endpoint=endpoint)
    return run


def stop(tx: Transaction, tenant: str | None, redelivery_id: str) -> Redelivery:
    """Stop a redelivery run from queueing more deliveries. The deliveries that it has already queued are still sent."""
    endpoint, run = locked(tx, tenant, redelivery_id)
    if run.status == RedeliveryStatus.RUNNING:
        mark_stopped(tx, run)
        audit.record(tx, "redelivery.stopped", run.id, endpoint=endpoint)
    return run


def cancel(tx: Transaction, tenant: str | None, redelivery_id: str, chunk: int = CHUNK) -> Redelivery:
    """Stop a redelivery run, and take its queued deliveries that have had no attempt yet out of the queue again."""
    endpoint, run = locked(tx, tenant, redelivery_id)
    if not run.taking_back and (run.status != RedeliveryStatus.STOPPED or run.waiting):
        mark_stopped(tx, run)
        audit.record(tx, "redelivery.cancelled", run.id, endpoint=endpoint)
        if _take_back(tx, run, chunk):
            chunked.start(tx, chunked.Kind.REDELIVER, run.id)
    return run


def find_chunk(store: Store, redelivery_id: str, cursor: str, size: int = CHUNK) -> chunked.Chunk | None:
    """Return the next chunk of a redelivery run, for the runner in `chunked`.

    For a replay, the next payloads are matched against the endpoint's filter here, because no lock is held yet.
    """
    with store.read() as tx:
        if (run := tx.session.get(Redelivery, redelivery_id)) is None:  # its tenant has been erased
            return None
        endpoint = find(tx, Endpoint, None, run.endpoint_id)
        if not (run.status == RedeliveryStatus.RUNNING and run.replay and endpoint.filter):
            return chunked.Chunk(partial(_advance, redelivery_id, size, None))
        payloads = filtering.payloads_to_check(tx, next_chunk(tx, run, endpoint, size).candidates, endpoint.filter)
    return chunked.Chunk(partial(_advance, redelivery_id, size, filtering.check(payloads, endpoint.filter)))


def _advance(redelivery_id: str, size: int, passed: Mapping[str, bool] | None, tx: Transaction) -> bool:
    """Queue or take back one chunk of a run's deliveries, and return whether the run has more to do.

    The deliveries are committed together with the run's counts and cursor. `passed` says, by message id, whether each
    checked payload matches the endpoint's filter. It is None if no filter was checked.
    """
    endpoint, run = locked(tx, None, redelivery_id)
    if run.taking_back:
        return _take_back(tx, run, size)
    if run.status != RedeliveryStatus.RUNNING:
        return False
    if run.replay and endpoint.filter and passed is None:  # a filter was added after `find_chunk` ran
        return True
    queue_chunk(tx, endpoint, run, size, passed)
    if run.status == RedeliveryStatus.RUNNING:
        return True
    data = {name: getattr(run, name) for name in ("tenant", "endpoint_id", "queued", "skipped_pruned")}
    raise_alerts(tx, Alert.REDELIVERY_FINISHED, [{"redelivery_id": run.id, **data}])
    return False


def list_redeliveries(
    tx: Transaction,
    tenant: str | None,
    endpoint_id: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[Redelivery]:
    """Return a page of redelivery runs, newest first, optionally limited to a tenant or an endpoint.

    The list for the whole installation leaves out the runs that belong to a recovery, because one recovery can have
    thousands.
    """
    query = select(Redelivery)
    if tenant is not None:
        query = query.where(Redelivery.tenant == tenant)
    if endpoint_id is not None:
        query = query.where(Redelivery.endpoint_id == endpoint_id)
    if tenant is None and endpoint_id is None:
        query = query.where(Redelivery.recovery_id.is_(None))
    return fetch_page(tx, query, NewestId(Redelivery.id), cursor, limit)


# `recoveries` also uses the public functions below, because a recovery drives one run for each of its endpoints.


def plan(tx: Transaction, endpoint: Endpoint, selection: Selection, recovery: Recovery | None = None) -> Redelivery:
    """Return a new redelivery run that is positioned at the start of its range and is not stored yet."""
    began = recovery.created_at if recovery else tx.now
    overlap_began = untouched_since(endpoint.id, began, began if recovery else None)
    return Redelivery(
        id=new_id("rdl", tx.now),
        endpoint_id=endpoint.id,
        tenant=endpoint.tenant,
        recovery_id=recovery.id if recovery else None,
        created_at=tx.now,
        started_by=recovery.started_by if recovery else f"{tx.actor.name} ({tx.actor.channel})",
        since=selection.since,
        until=selection.end(tx.now),
        include_cancelled=selection.include_cancelled,
        replay=selection.replay,
        include_succeeded=selection.include_succeeded,
        untouched_since=min(tx.execute(select(overlap_began)).scalar_one(), began),
        status=RedeliveryStatus.RUNNING,
        cursor=id_floor("msg" if selection.replay else "dlv", selection.since),
        advanced_at=tx.now,
        **dict.fromkeys(("queued", "skipped_pruned", "arrived", "missed_again", "taken_back"), 0),
        retried=0,
    )


def queue_chunk(
    tx: Transaction, endpoint: Endpoint, run: Redelivery, size: int, passed: Mapping[str, bool] | None = None
) -> None:
    """Queue the deliveries that the run selects from its next `size` rows, and update its counts and cursor.

    The caller must have locked the endpoint. `passed` holds a replay's filter results by message id.
    """
    # An earlier disabling may still be cancelling the endpoint's backlog. That must finish first, or the run would pass
    # over the deliveries that are not cancelled yet and never resend them.
    if endpoint.cancelling_before and backlog_changes.cancel_chunk(tx, endpoint):
        return
    candidates, cursor = next_chunk(tx, run, endpoint, size)
    if passed is not None:
        candidates, cursor = filtering.keep_matching(candidates, run.cursor, cursor, passed)
    kept = with_payload(tx, [each.message_id for each in candidates if not each.pruned])
    sendable = [each for each in candidates if each.message_id in kept]
    again = {each.delivery_id: kept[each.message_id] for each in sendable if each.delivery_id}
    fanouts = [each.fanout for each in sendable if each.fanout]
    run.queued += transitions.start_series(tx, {endpoint.id: endpoint}, again, fanouts, run.id, Priority.BULK)
    run.advanced_at = tx.now
    run.skipped_pruned += len(candidates) - len(sendable)
    if cursor is None:
        run.status, run.ended_at = RedeliveryStatus.FINISHED, tx.now
    else:
        run.cursor = cursor


def take_back_chunk(tx: Transaction, run: Redelivery, size: int) -> int:
    """Return up to `size` of the run's unattempted deliveries to their previous status, and return how many."""
    count = transitions.take_back(tx, run.id, size)
    run.taken_back += count
    return count


def mark_stopped(tx: Transaction, run: Redelivery) -> None:
    if run.status != RedeliveryStatus.STOPPED:
        run.status, run.stop_reason = RedeliveryStatus.STOPPED, CancelReason.MANUAL
        run.ended_at = run.ended_at or tx.now


def locked(tx: Transaction, tenant: str | None, redelivery_id: str) -> tuple[Endpoint, Redelivery]:
    """Lock a run's endpoint, and return the endpoint and the run. A run may be changed only under that lock."""
    endpoint = find(tx, Endpoint, tenant, find(tx, Redelivery, tenant, redelivery_id).endpoint_id, lock=True)
    return endpoint, find(tx, Redelivery, tenant, redelivery_id)


def _take_back(tx: Transaction, run: Redelivery, size: int) -> bool:
    """Take back one chunk of a cancelled run's deliveries, and return whether more may be left."""
    run.taking_back = take_back_chunk(tx, run, size) == size
    return run.taking_back
