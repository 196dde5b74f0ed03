"""Finds whatever a lost job or a lost worker left behind. Any number of sweeps may run at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from sqlalchemy import select

from ..rules.retry import requeue_delay
from ..rules.statuses import RedeliveryStatus
from ..scheduling import transitions, wakeups
from ..scheduling.due import LineHeads, first_without_job
from ..scheduling.gate import IS_PAUSED, Gate
from ..scheduling.locks import lock_endpoints
from ..storage.models import Delivery, Endpoint, Redelivery
from ..storage.store import Store, Transaction
from .claims import Claim
from .recording import record
from .results import Result, log_attempts, worker_lost
from .target import Target

ENDPOINTS_PER_JOB = 50
_PAGE = 500

_OLDEST = LineHeads(Delivery.due_at)
_HEADS = LineHeads(Delivery.due_at, Delivery.token, Delivery.copies, Delivery.dispatched_at)


@dataclass
class Swept:
    dispatched: int = 0  # endpoints whose due deliveries had no job
    copied: int = 0  # late jobs
    lost: int = 0  # expired claims
    resumed: int = 0  # bulk redeliveries


def sweep(store: Store) -> Swept:
    swept = Swept()
    while lost := _expire_claims(store):
        swept.lost += lost
    copied: set[str] = set()
    behind = [endpoint_id for _, endpoint_id in sorted(_endpoints_with_due_work(store))]
    # Larger jobs rather than endpoints left out: those with the oldest backlogs would come first every time.
    for sharing_a_job in _groups(behind, max(ENDPOINTS_PER_JOB, ceil(len(behind) / store.settings.sweep_batch))):
        tokens = []
        for endpoint_ids in _groups(sharing_a_job, _PAGE):
            with store.write() as tx:
                tokens += _tokens_to_queue(tx, endpoint_ids, copied, swept)
        wakeups.queue_tokens(store, tokens)
    swept.copied = len(copied)
    with store.write() as tx:
        swept.resumed = _resume_redeliveries(tx)
    return swept


def _groups(endpoint_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (endpoint_ids[start : start + size] for start in range(0, len(endpoint_ids), size))


def _expire_claims(store: Store) -> int:
    with store.write() as tx:
        rows = transitions.expired_claims(tx, _PAGE)
        if not rows:
            return 0
        endpoints = lock_endpoints(tx, {row.endpoint_id for row in rows}, wait=True)
        lifetime = tx.settings.claim_lifetime
        results = [
            Result(
                Claim.of(row, Target.of(endpoints[row.endpoint_id]), row.token, row.claim_expires_at),
                worker_lost(),
                started_at=row.claim_expires_at - lifetime,
                duration_ms=lifetime // timedelta(milliseconds=1),
            )
            for row in rows
        ]
        results = record(tx, results)
    log_attempts(results)
    return len(results)


def _endpoints_with_due_work(store: Store) -> Iterator[tuple[object, str]]:
    """Each with the time at which its oldest delivery fell due."""
    awake = select(Endpoint.id).where(~IS_PAUSED)
    cursor = ""
    while True:
        with store.read() as tx:
            page = tx.execute(awake.where(Endpoint.id > cursor).order_by(Endpoint.id).limit(_PAGE)).scalars().all()
            heads = sorted(_OLDEST.read(tx, page), key=lambda head: head.due_at, reverse=True)
        oldest = {head.endpoint_id: head.due_at for head in heads}
        yield from ((due_at, endpoint_id) for endpoint_id, due_at in oldest.items())
        if len(page) < _PAGE:
            return
        cursor = page[-1]


def _tokens_to_queue(tx: Transaction, endpoint_ids: Sequence[str], copied: set[str], swept: Swept) -> list[str]:
    """An endpoint is judged by the heads of its lines, so the size of its backlog costs nothing."""
    gates = (Gate(endpoint, tx.settings) for endpoint in lock_endpoints(tx, endpoint_ids, wait=False).values())
    opened_at = {gate.endpoint.id: gate.opened_at() for gate in gates if not gate.hold(tx.now)}

    late: dict[str, str] = {}
    for head in _HEADS.read(tx, opened_at):
        expected = max(filter(None, (head.due_at, head.dispatched_at, opened_at[head.endpoint_id])))
        if head.token and tx.now - expected > requeue_delay(tx.settings.requeue_after, head.copies):
            late[head.id] = head.token
    if late:
        wakeups.count_copy(tx, late)
    tokens = sorted(set(late.values()) - copied)
    copied.update(tokens)

    if jobless := first_without_job(tx, opened_at):
        tokens.append(wakeups.stamp(tx, jobless))
        swept.dispatched += len(jobless)
    return tokens


def _resume_redeliveries(tx: Transaction) -> int:
    running = select(Redelivery).where(Redelivery.status == RedeliveryStatus.RUNNING)
    for run in tx.session.scalars(running.with_for_update(skip_locked=True)).all():
        if tx.now - run.dispatched_at > requeue_delay(tx.settings.requeue_after, run.copies):
            wakeups.copy_redelivery_job(tx, run)
    return len(tx.jobs)
