"""Erases a tenant. Sending, publishing and access stop at once, and a chunked job then deletes the tenant's rows.

The job goes through four stages: it marks the endpoints as deleted, waits for attempts in flight, removes the rows, and
confirms that nothing is left. Each step is committed together with the job's position, so a crash loses at most one
step.

A transaction that began before the erasure may still add a row for the tenant. The job therefore finishes only when all
such transactions have ended and a new search of every table finds nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import delete, select, update

from .. import chunked
from ..access import api_keys, audit, portal_links
from ..db.models import AuditEntry, Base, Endpoint, Erasure, QueuedDelivery, Recovery, Redelivery, Tenant
from ..db.sql import Keys
from ..db.store import SYSTEM, Store, Transaction, TtlCache
from ..errors import Invalid
from ..installation import workers
from ..queue.rows import lock_endpoints
from ..tenants.registry import ensure_tenants, find_tenant
from ..usage import folding
from ..values.ids import LEASE_PREFIX, new_id
from ..values.names import SYSTEM_TENANT, clean_name
from ..values.statuses import CancelReason, RedeliveryStatus
from ..values.statuses import ErasureStage as Stage
from . import tenant_alerts, tenant_rows
from .tenant_rows import ERASED, STARTED, Chunk, Place

_WHILE_WAITING = 0.2  # seconds between checks while the erasure has to wait
_REST = 2  # after each step, sleep for this multiple of its duration, to leave the database to other tenants
_IDS = Keys("ids")

# A step is the next write of an erasure. It is chosen in a read transaction, which blocks nobody.
_Step = Callable[[Transaction, Erasure], None]


@dataclass(frozen=True)
class Progress:
    """How far the erasure of a tenant has come, for showing to a user."""

    since: datetime
    stage: Stage
    removed: int
    expected: int | None
    has_worker: bool

    @property
    def doing(self) -> str:
        """Describe in a few words what the erasure is currently doing."""
        if self.stage is Stage.REMOVING:
            total = f" of about {max(self.expected, self.removed):,}" if self.expected else ""
            return f"{self.removed:,}{total} rows removed"
        return {
            Stage.STOPPING: "deleting its endpoints",
            Stage.DRAINING: "waiting for its attempts in flight to end",
            Stage.CONFIRMING: "waiting for every process to drop its cached data",
        }[self.stage]


def check_erasable(tx: Transaction, tenant: str) -> str:
    """Return the tenant's normalised id. Raises if there is no such tenant, or if it is the system tenant."""
    tenant = clean_name(tenant, "tenant")
    if tenant == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} holds this installation's alerts, and cannot be erased.")
    # An API key can be tied to a tenant that has no row yet. Erasing that tenant still has to remove the key.
    return tenant if api_keys.has_any(tx, tenant) else find_tenant(tx, tenant).id


def start(tx: Transaction, tenant: str) -> Erasure:
    """Begin erasing a tenant: revoke its API keys and portal links, and queue the chunked job.

    If the tenant is already being erased, this only queues a new job for the existing erasure.
    """
    tenant = check_erasable(tx, tenant)
    if not _lock(tx, tenant):
        ensure_tenants(tx, [tenant])
        _lock(tx, tenant)
    if (erasure := _of(tx, tenant)) is None:
        api_keys.revoke_keys_of(tx, tenant)
        portal_links.end_links(tx, tenant)
        audit.record(tx, STARTED, tenant=tenant)
        erasure = Erasure(id=new_id("ers", tx.now), tenant=tenant, created_at=tx.now)
        _enter(Stage.STOPPING, tx, erasure)
    tx.session.add(erasure)
    chunked.start(tx, chunked.Kind.ERASE, erasure.id)
    return erasure


def progress(tx: Transaction, tenant: str) -> Progress | None:
    """Return the progress of the tenant's erasure, or None if the tenant is not being erased."""
    if (erasure := _of(tx, tenant)) is None:
        return None
    has_worker = bool(workers.live_workers(tx))
    return Progress(erasure.created_at, Stage(erasure.stage), erasure.removed, erasure.expected, has_worker)


def erased_at(tx: Transaction, tenant: str) -> datetime | None:
    """Return when the tenant was erased, or None if it never was or if a tenant with this id exists again."""
    if tx.session.get(Tenant, tenant):
        return None
    entries = select(AuditEntry.created_at).where(AuditEntry.tenant == tenant, AuditEntry.action == ERASED)
    return tx.execute(entries.order_by(AuditEntry.id.desc()).limit(1)).scalar()


def find_chunk(store: Store, erasure_id: str, cursor: str) -> chunked.Chunk | None:
    """Return the next step of an erasure as a chunk for the runner in `chunked`, or None if it has finished."""
    with store.read() as tx:
        if (seen := tx.session.get(Erasure, erasure_id)) is None:
            return None
        step = _next_step(tx, seen)

    def write(tx: Transaction) -> bool:
        _lock(tx, seen.tenant)
        if (erasure := tx.session.get(Erasure, erasure_id)) is None:
            return False
        if step and _position(erasure) == _position(seen):  # otherwise another job has already done this step
            step(tx, erasure)
            return step is not _finish
        return True

    return chunked.Chunk(write, rest=_REST, wait=0 if step else _WHILE_WAITING)


def _position(erasure: Erasure) -> tuple[object, ...]:
    return erasure.stage_since, erasure.table_name, erasure.cursor


def _next_step(tx: Transaction, erasure: Erasure) -> _Step | None:
    """Return the erasure's next step, or None if the erasure has to wait before it can continue."""
    tenant = erasure.tenant
    if alerts := tenant_alerts.next_alerts(tx, tenant):  # first, so that no alert is sent later
        return partial(_remove_alerts, alerts)
    match Stage(erasure.stage):
        case Stage.STOPPING:
            ids = tenant_rows.next_keys(tx, Base.metadata.tables["endpoints"], tenant, erasure.cursor)
            return partial(_stop_endpoints, ids) if ids else _stop_recoveries
        case Stage.DRAINING:
            if _has_claims(tx, tenant) or tx.store.database.has_transaction_older_than(
                tx.connection, erasure.stage_since
            ):
                return None
            return partial(_begin_removing, tenant_rows.estimate(tx, tenant))
        case Stage.REMOVING:
            chunk = tenant_rows.next_chunk(tx, tenant, Place(erasure.table_name, erasure.cursor))
            return partial(_remove, chunk) if chunk else partial(_enter, Stage.CONFIRMING)
        case Stage.CONFIRMING:
            stale_at = erasure.stage_since + TtlCache.LIFETIME  # when the web processes' caches have expired
            if tx.now <= stale_at or tx.store.database.has_transaction_older_than(tx.connection, stale_at):
                return None
            if not workers.have_all_forgotten(tx, erasure.id):
                return None
            if entry_ids := folding.next_entries_of(tx, tenant):
                return partial(_remove_usage, entry_ids)
            return partial(_enter, Stage.REMOVING) if tenant_rows.next_chunk(tx, tenant, Place()) else _finish


def _enter(stage: Stage, tx: Transaction, erasure: Erasure) -> None:
    erasure.stage, erasure.stage_since, erasure.table_name, erasure.cursor = stage, tx.now, "", ""


def _remove_alerts(message_ids: list[str], tx: Transaction, erasure: Erasure) -> None:
    erasure.removed += tenant_alerts.remove_alerts(tx, message_ids)


def _remove_usage(entry_ids: list[str], tx: Transaction, erasure: Erasure) -> None:
    """Fold usage entries, which keeps the shares of other tenants and drops those of this one."""
    folding.fold(tx, entry_ids)


def _stop_endpoints(ids: list[str], tx: Transaction, erasure: Erasure) -> None:
    """Mark these endpoints as deleted and stop their redelivery runs.

    Locking the endpoints also waits for any worker that was claiming their deliveries when the erasure began.
    """
    lock_endpoints(tx, ids, wait=True)
    tx.execute(update(Endpoint).where(_IDS.contains(Endpoint.id)).values(deleted_at=tx.now), _IDS.of(ids))
    running = update(Redelivery).where(
        _IDS.contains(Redelivery.endpoint_id), Redelivery.status == RedeliveryStatus.RUNNING
    )
    stopped = {"status": RedeliveryStatus.STOPPED, "stop_reason": CancelReason.ENDPOINT_DELETED, "ended_at": tx.now}
    tx.execute(running.values(stopped), _IDS.of(ids))
    erasure.cursor = ids[-1]


def _stop_recoveries(tx: Transaction, erasure: Erasure) -> None:
    running = update(Recovery).where(Recovery.tenant == erasure.tenant, Recovery.status == RedeliveryStatus.RUNNING)
    tx.execute(running.values(status=RedeliveryStatus.STOPPED, ended_at=tx.now))
    _enter(Stage.DRAINING, tx, erasure)


def _has_claims(tx: Transaction, tenant: str) -> bool:
    """Return whether a worker holds an unexpired claim on any delivery of the tenant.

    A consumer's lease does not count. Its pull token has ended, so no result can come.
    """
    # The tenant is compared in Python so that the query uses the small index of claims, and not the index of the
    # tenant's deliveries, which may be large.
    claimants = select(QueuedDelivery.tenant).where(QueuedDelivery.claim_expires_at > tx.now)
    claimants = claimants.where(~QueuedDelivery.claim_id.startswith(LEASE_PREFIX))
    return tenant in tx.execute(claimants).scalars().all()


def _begin_removing(expected: int | None, tx: Transaction, erasure: Erasure) -> None:
    erasure.expected = expected
    _enter(Stage.REMOVING, tx, erasure)


def _remove(chunk: Chunk, tx: Transaction, erasure: Erasure) -> None:
    erasure.removed += tenant_rows.remove(tx, chunk)
    erasure.table_name, erasure.cursor = chunk.next


def _finish(tx: Transaction, erasure: Erasure) -> None:
    """Delete the tenant and its erasure, and turn the audit log entry of the erasure's start into one of its end.

    The entry therefore still names the actor who started the erasure.
    """
    of_start = (AuditEntry.tenant == erasure.tenant, AuditEntry.action == STARTED)
    ended = {"id": new_id("aud", tx.now), "created_at": tx.now, "action": ERASED}
    if not tx.execute(update(AuditEntry).where(*of_start).values(ended)).rowcount:
        audit.record(tx, ERASED, tenant=erasure.tenant, actor=SYSTEM)  # the entry of the start has been pruned
    tx.session.delete(erasure)
    tx.execute(delete(Tenant).where(Tenant.id == erasure.tenant))


def _lock(tx: Transaction, tenant: str) -> bool:
    """Lock the tenant's row, and return whether the row exists. An erasure may be changed only under this lock."""
    return tx.execute(select(Tenant.id).where(Tenant.id == tenant).with_for_update(key_share=True)).first() is not None


def _of(tx: Transaction, tenant: str) -> Erasure | None:
    return tx.session.scalar(select(Erasure).where(Erasure.tenant == tenant))
