"""Finds whatever a lost job or a lost worker left behind. Any number of sweeps may run at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from sqlalchemy import select, update

from ..rules.jobs import ContinueRedelivery, Deliver
from ..rules.retry import patience
from ..rules.statuses import RedeliveryStatus
from ..services.waiting import LineHeads, stamp
from ..storage.models import STILL_WAITING, Delivery, Endpoint, Redelivery
from ..storage.sql import Keys, one_of
from ..storage.store import Store, Transaction
from .claims import CLAIM_COLUMNS, Claim
from .locks import lock_endpoints
from .recording import record
from .results import Result, log_attempts, worker_lost

ENDPOINTS_PER_JOB = 50
_PAGE = 500

_IDS = Keys("ids")
_OLDEST = LineHeads(Delivery.due_at)
_HEADS = LineHeads(Delivery.due_at, Delivery.token, Delivery.copies, Delivery.dispatched_at)
_FIRST_WITHOUT_JOB = (
    select(Delivery.id)
    .where(Delivery.token.is_(None), STILL_WAITING, Delivery.endpoint_id == _IDS["key"])
    .order_by(Delivery.due_at)
    .limit(1)
    .correlate(_IDS.table)
)
_WITHOUT_JOB = select(Delivery.id, Delivery.due_at).where(
    one_of(Delivery.id, select(_FIRST_WITHOUT_JOB.scalar_subquery()).select_from(_IDS.table))
)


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
                tokens += _dispatch(tx, endpoint_ids, copied, swept)
        if tokens:
            store.wake([Deliver(tuple(tokens))])
    swept.copied = len(copied)
    with store.write() as tx:
        swept.resumed = _resume_redeliveries(tx)
    return swept


def _groups(endpoint_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (endpoint_ids[start : start + size] for start in range(0, len(endpoint_ids), size))


def _expire_claims(store: Store) -> int:
    with store.write() as tx:
        expired = select(*CLAIM_COLUMNS, Delivery.endpoint_id, Delivery.token, Delivery.claim_expires_at)
        rows = tx.execute(expired.where(Delivery.claim_expires_at <= tx.now).limit(_PAGE)).all()
        if not rows:
            return 0
        endpoints = lock_endpoints(tx, {row.endpoint_id for row in rows}, wait=True)
        lifetime = tx.settings.claim_lifetime
        results = [
            Result(
                Claim.of(columns, endpoints[endpoint_id].target, token, expires_at, None),
                worker_lost(),
                started_at=expires_at - lifetime,
                duration_ms=lifetime // timedelta(milliseconds=1),
            )
            for *columns, endpoint_id, token, expires_at in rows
        ]
        results = record(tx, results)
    log_attempts(results)
    return len(results)


def _endpoints_with_due_work(store: Store) -> Iterator[tuple[object, str]]:
    """Each with the time at which its oldest delivery fell due."""
    awake = select(Endpoint.id).where(Endpoint.paused_at.is_(None) | Endpoint.deleted_at.is_not(None))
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


def _dispatch(tx: Transaction, endpoint_ids: Sequence[str], copied: set[str], swept: Swept) -> list[str]:
    """The tokens to queue. An endpoint is judged by the head of its line, so its backlog's size costs nothing."""
    locked = lock_endpoints(tx, endpoint_ids, wait=False)
    opens = {endpoint.id: endpoint.throttle(tx.settings).opens_at() for endpoint in locked.values()}
    unparked = [endpoint_id for endpoint_id, at in opens.items() if at is None or at <= tx.now]

    late: dict[str, str] = {}
    for head in _HEADS.read(tx, unparked):
        expected = max(filter(None, (head.due_at, head.dispatched_at, opens[head.endpoint_id])))
        if head.token and tx.now - expected > patience(tx.settings.requeue_after, head.copies):
            late[head.id] = head.token
    if late:
        again = update(Delivery).where(_IDS.hold(Delivery.id), STILL_WAITING)
        tx.execute(again.values(copies=Delivery.copies + 1, dispatched_at=tx.now), _IDS.of(late))
    tokens = sorted(set(late.values()) - copied)
    copied.update(tokens)

    if jobless := [row.id for row in tx.execute(_WITHOUT_JOB, _IDS.of(unparked)) if row.due_at <= tx.now]:
        tokens.append(stamp(tx, jobless))
        swept.dispatched += len(jobless)
    return tokens


def _resume_redeliveries(tx: Transaction) -> int:
    running = select(Redelivery).where(Redelivery.status == RedeliveryStatus.RUNNING)
    for run in tx.session.scalars(running.with_for_update(skip_locked=True)).all():
        if tx.now - run.dispatched_at > patience(tx.settings.requeue_after, run.copies):
            run.copies, run.dispatched_at = run.copies + 1, tx.now
            tx.jobs.append(ContinueRedelivery(run.id, run.token))
    return len(tx.jobs)
