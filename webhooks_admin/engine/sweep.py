"""The sweep is a periodic task that repairs what a lost job or a dead worker has left behind.

It records expired claims as failed attempts, queues a job for due deliveries that have none, queues a late job a second
time, resumes chunked jobs that have stalled, fails the deliveries that nobody has pulled in time, and alerts about
endpoints that are behind and API keys that expire soon. Any number may run at once.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import chain
from math import ceil

from sqlalchemy import tuple_

from .. import chunked
from ..db.lookup import find
from ..db.models import Message, QueuedDelivery
from ..db.store import Store, Transaction
from ..errors import run_batch_isolating_failures
from ..protocol.outcomes import LEASE_RAN_OUT, ErrorCode, Outcome
from ..protocol.retry import requeue_delay
from ..publishing.key_alerts import alert_about_expiring_keys
from ..queue import wakeups
from ..queue.due import first_due
from ..queue.gate import Gate
from ..queue.overdue import all_have_timely_jobs, all_overdue
from ..queue.rows import QUEUED_ROWS, QueuedRow, lock_endpoints
from ..retention.pull_expiry import fail_expired
from ..sending.claim import Claim, Target
from ..sending.results import Result, log_attempts, worker_lost
from ..values.statuses import EndpointKind
from ..values.times import from_micros, to_micros
from .behind import alert_about_endpoints_behind
from .recording import record
from .rollups import count_deliveries

ENDPOINTS_PER_JOB = 50
log = logging.getLogger(__name__)

_PAGE = 200


@dataclass
class Swept:
    """What one sweep did."""

    dispatched: int = 0  # The endpoints that got a job because their due deliveries had none.
    requeued: int = 0  # The late jobs that were queued again.
    lost: int = 0  # The claims that had expired.
    resumed: int = 0  # The chunked jobs that had stalled.
    not_pulled: int = 0  # The deliveries that had waited for a consumer for `pull_expiry`.


def sweep(store: Store) -> Swept:
    # This comes first, because the steps below may wait for the locks of such transactions.
    if abandoned := store.database.end_abandoned_transactions():
        log.warning("Ended %d database transactions whose connections had fallen silent.", abandoned)
    swept, requeued, now = Swept(lost=_expire_claims(store)), set[str](), store.clock()
    late_before = to_micros(now - store.settings.requeue_after)
    with store.read() as tx:
        is_calm = all_have_timely_jobs(tx, late_before)
    lacks_job = {
        each.endpoint.id: each.lacks_job
        for each in ([] if is_calm else all_overdue(store, now))
        if (each.lacks_job or each.since <= late_before) and not Gate(each.endpoint, store.settings).hold(now)
    }
    endpoint_ids, dispatch = list(lacks_job), partial(_dispatch_or_requeue, store, swept, requeued, lacks_job)
    # To stay within `sweep_batch`, jobs grow. Leaving endpoints out would pass over the same ones in every sweep.
    for one_job in _groups(endpoint_ids, max(ENDPOINTS_PER_JOB, ceil(len(endpoint_ids) / store.settings.sweep_batch))):
        pages = (run_batch_isolating_failures(dispatch, page, "sweep {}".format) for page in _groups(one_job, _PAGE))
        wakeups.queue_tokens(store, chain.from_iterable(chain.from_iterable(pages)))
    swept.requeued = len(requeued)
    with store.write() as tx:
        swept.resumed = chunked.requeue_late(tx)
    swept.not_pulled = fail_expired(store, count_deliveries)
    alert_about_endpoints_behind(store)
    alert_about_expiring_keys(store)
    return swept


def _groups(endpoint_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (endpoint_ids[start : start + size] for start in range(0, len(endpoint_ids), size))


def _dispatch_or_requeue(
    store: Store, swept: Swept, requeued: set[str], lacks_job: Mapping[str, bool], endpoint_ids: Sequence[str]
) -> list[str]:
    """Return the dispatch tokens to queue for these endpoints: those of their late jobs, and a new one if needed.

    Only each endpoint's first due deliveries are looked at, so the size of its backlog costs nothing. `requeued` holds
    the tokens that this sweep has already queued again.
    """
    with store.write() as tx:
        gates = (Gate(endpoint, tx.settings) for endpoint in lock_endpoints(tx, endpoint_ids, wait=False).rows)
        opened_at = {gate.endpoint.id: gate.opened_at() for gate in gates if not gate.hold(tx.now)}
        late, without_job = {}, {}
        for first in first_due(tx, opened_at, 1).rows:
            expected = from_micros(max(first.due_at, first.dispatched_at or 0))
            lateness = tx.now - max(expected, opened_at[first.endpoint_id] or expected)
            if not first.dispatch_token or (lacks_job[first.endpoint_id] and first.endpoint_id not in without_job):
                without_job[first.endpoint_id] = first.id
            elif lateness > requeue_delay(tx.settings.requeue_after, first.requeue_count):
                late[first.id] = first.dispatch_token
        if late:
            wakeups.count_requeue(tx, late)
        new_tokens = [wakeups.give_new_token(tx, without_job.values())] if without_job else []
    late_tokens = sorted(set(late.values()) - requeued)
    requeued.update(late_tokens)
    swept.dispatched += len(without_job)
    return late_tokens + new_tokens


def _expire_claims(store: Store) -> int:
    """Record a failed attempt for every claim that has expired, and return their number."""
    order = (QueuedDelivery.claim_expires_at, QueuedDelivery.id)
    expired = page = QUEUED_ROWS.where(QueuedDelivery.claim_expires_at <= store.clock()).order_by(*order).limit(_PAGE)
    lost = 0
    while True:
        with store.read() as tx:
            rows = tx.read(page, QueuedRow)
        if not rows:
            return lost
        lost += sum(
            run_batch_isolating_failures(
                partial(_record_as_lost, store), rows, lambda row: f"end the claim of {row.id}"
            )
        )
        page = expired.where(tuple_(*order) > (from_micros(rows[-1].claim_expires_at or 0), rows[-1].id))


def _record_as_lost(store: Store, rows: Sequence[QueuedRow], *, wait: bool = False) -> int:
    """Record the rows' claims as lost.

    An endpoint that another transaction has locked is waited for afterwards, in a transaction of its own, so that no
    other endpoint stays locked during the wait.
    """
    endpoint_ids = {row.endpoint_id for row in rows}
    with store.write() as tx:
        targets = {row.id: Target.of(row) for row in lock_endpoints(tx, endpoint_ids, wait=wait).rows}
        results = [_lost(tx, row, targets[row.endpoint_id]) for row in rows if row.endpoint_id in targets]
        counted = record(tx, results).counted
    log_attempts(counted)
    left = ([row for row in rows if row.endpoint_id == endpoint_id] for endpoint_id in endpoint_ids - targets.keys())
    return len(counted) + (0 if wait else sum(_record_as_lost(store, own, wait=True) for own in left))


def _lost(tx: Transaction, row: QueuedRow, target: Target) -> Result:
    claim = Claim.of(row, target, str(row.claim_id), from_micros(row.claim_expires_at or 0))
    claim.traceparent = find(tx, Message, None, claim.message_id).traceparent
    if target.kind == EndpointKind.PULL:
        return Result.of_lease(claim, Outcome(ErrorCode.TIMEOUT, LEASE_RAN_OUT), claim.expires_at)
    lifetime = tx.settings.claim_lifetime(target.timeout)
    return Result(claim, worker_lost(), claim.expires_at - lifetime, lifetime // timedelta(milliseconds=1))
