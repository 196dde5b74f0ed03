"""Finds whatever a lost job or a lost worker left behind. Any number of sweeps may run at once."""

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
from ..errors import isolating_failures
from ..protocol.retry import requeue_delay
from ..queue import wakeups
from ..queue.due import first_due
from ..queue.gate import Gate
from ..queue.overdue import all_overdue, oldest_await_their_jobs
from ..queue.rows import QUEUED_ROWS, QueuedRow, lock_endpoints
from ..sending.claim import Claim, Target
from ..sending.results import Result, log_attempts, worker_lost
from ..values.times import from_micros, to_micros
from .recording import record

ENDPOINTS_PER_JOB = 50
_PAGE = 200


@dataclass
class Swept:
    dispatched: int = 0  # endpoints whose due deliveries had no job
    copied: int = 0  # late jobs
    lost: int = 0  # expired claims
    resumed: int = 0  # chunked work


def sweep(store: Store) -> Swept:
    swept, copied, now = Swept(lost=_expire_claims(store)), set[str](), store.clock()
    could_be_late = to_micros(now - store.settings.requeue_after)
    with store.read() as tx:
        is_calm = oldest_await_their_jobs(tx, could_be_late)
    lacking_job = {
        endpoint.id: lacks_job
        for endpoint, since, _, lacks_job in ([] if is_calm else all_overdue(store, now))
        if (lacks_job or since <= could_be_late)
        and not (endpoint.being_erased or Gate(endpoint, store.settings).hold(now))
    }
    behind = list(lacking_job)

    def tokens_for(endpoint_ids: Sequence[str]) -> list[str]:
        with store.write() as tx:
            return _tokens_to_queue(tx, {key: lacking_job[key] for key in endpoint_ids}, copied, swept)

    # Larger jobs rather than endpoints left out: those with the oldest backlogs would come first every time.
    for sharing_a_job in _groups(behind, max(ENDPOINTS_PER_JOB, ceil(len(behind) / store.settings.sweep_batch))):
        tokens: list[str] = []
        for endpoint_ids in _groups(sharing_a_job, _PAGE):
            tokens += chain.from_iterable(isolating_failures(tokens_for, endpoint_ids, "sweep {}".format))
        wakeups.queue_tokens(store, tokens)
    swept.copied = len(copied)
    with store.write() as tx:
        swept.resumed = chunked.requeue_late(tx)
    return swept


def _groups(endpoint_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (endpoint_ids[start : start + size] for start in range(0, len(endpoint_ids), size))


def _expire_claims(store: Store) -> int:
    order = (QueuedDelivery.claim_expires_at, QueuedDelivery.id)
    expired = page = QUEUED_ROWS.where(QueuedDelivery.claim_expires_at <= store.clock()).order_by(*order).limit(_PAGE)
    lost = 0
    while True:
        with store.read() as tx:
            rows = tx.read(page, QueuedRow)
        if not rows:
            return lost
        lost += sum(isolating_failures(partial(_record_as_lost, store), rows, lambda row: f"end the claim of {row.id}"))
        page = expired.where(tuple_(*order) > (from_micros(rows[-1].claim_expires_at or 0), rows[-1].id))


def _record_as_lost(store: Store, rows: Sequence[QueuedRow], *, wait: bool = False) -> int:
    """Locked endpoints are waited for afterwards and one at a time, so that no other's lock is held meanwhile."""
    endpoint_ids = {row.endpoint_id for row in rows}
    with store.write() as tx:
        targets = {row.id: Target.of(row) for row in lock_endpoints(tx, endpoint_ids, wait=wait).rows}
        counted, _ = record(
            tx, [_lost(tx, row, targets[row.endpoint_id]) for row in rows if row.endpoint_id in targets]
        )
    log_attempts(counted)
    left = ([row for row in rows if row.endpoint_id == endpoint_id] for endpoint_id in endpoint_ids - targets.keys())
    return len(counted) + (0 if wait else sum(_record_as_lost(store, own, wait=True) for own in left))


def _lost(tx: Transaction, row: QueuedRow, target: Target) -> Result:
    claim = Claim.of(row, target, str(row.claim_token), from_micros(row.claim_expires_at or 0))
    claim.traceparent = find(tx, Message, None, claim.message_id).traceparent
    lifetime = tx.settings.claim_lifetime(target.timeout)
    return Result(claim, worker_lost(), claim.expires_at - lifetime, lifetime // timedelta(milliseconds=1))


def _tokens_to_queue(tx: Transaction, lacking_job: Mapping[str, bool], copied: set[str], swept: Swept) -> list[str]:
    """An endpoint is judged by its first due deliveries, so the size of its backlog costs nothing."""
    gates = (Gate(endpoint, tx.settings) for endpoint in lock_endpoints(tx, lacking_job, wait=False).rows)
    opened_at = {gate.endpoint.id: gate.opened_at() for gate in gates if not gate.hold(tx.now)}

    late, jobless = {}, {}
    for first in first_due(tx, opened_at, 1).rows:
        expected = from_micros(max(first.due_at, first.dispatched_at or 0))
        lateness = tx.now - max(expected, opened_at[first.endpoint_id] or expected)
        if not first.token or (lacking_job[first.endpoint_id] and first.endpoint_id not in jobless):
            jobless[first.endpoint_id] = first.id
        elif lateness > requeue_delay(tx.settings.requeue_after, first.requeue_count):
            late[first.id] = first.token
    if late:
        wakeups.count_copy(tx, late)
    tokens = sorted(set(late.values()) - copied)
    fresh = [wakeups.stamp(tx, jobless.values())] if jobless else []
    copied.update(tokens)
    swept.dispatched += len(jobless)
    return tokens + fresh
