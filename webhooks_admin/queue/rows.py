"""Deliveries and endpoints as typed rows, which cost far less than ORM objects, and the lock that guards them.

Any code that changes existing deliveries first locks the rows of their endpoints, in id order. That one rule keeps
claims, results, cancellations and the rate limit from racing or deadlocking. It also means that a delivery that was
read under the lock cannot change meanwhile, so it can be changed in Python and stored again.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from sqlalchemy import delete, select

from ..db.models import BEING_ERASED, MAY_BE_FROZEN, RETRACTED_UNTIL, Endpoint, FinishedDelivery, QueuedDelivery
from ..db.pipeline import Reply, Statement
from ..db.sql import Keys, Record, Rows
from ..db.store import Transaction
from ..values.statuses import Priority, Status

IDS = Keys("ids")


class GateRow(Record):
    """The columns of `Endpoint` that decide whether it may be sent to now, and whether it counts as fast or slow."""

    id: str
    tenant: str
    kind: str
    being_erased: bool  # Whether its tenant is being erased.
    last_attempt_was_fast: bool | None
    deleted_at: datetime | None
    disabled_at: datetime | None
    paused_at: datetime | None
    cancelling_before: datetime | None
    ordered: bool
    order_cursor: str | None
    rate_limit_per_minute: int | None
    rate_limit_by_customer: bool
    planned_rate_limit: int | None  # The rate limit of its tenant's plan.
    rate_limit_due_at: datetime | None
    held_until: datetime | None
    breaker_opened_at: datetime | None
    probe_at: datetime | None


class EndpointRow(GateRow):
    """The columns of `Endpoint` that a worker needs to claim a delivery, send it and record the result."""

    revision: int
    url: str
    timeout: float | None
    accepted_statuses: tuple[int, ...]
    signing: str
    signature_header: str | None
    key_id: str | None
    template: str | None
    sealed: bytes
    grace_ends_at: datetime | None
    consecutive_failures: int
    failing_since: datetime | None
    error_code: str | None
    status_code: int | None
    outage_since: datetime | None
    breaker_closed_at: datetime | None
    breaker_paused_ms: int | None
    breaker_resumed_at: datetime | None
    may_be_frozen: bool  # Whether any freeze covers its tenant.
    retracted_until: datetime | None  # The end of the latest range that has been retracted for its tenant.


_ENDPOINTS = EndpointRow.select(
    Endpoint, being_erased=BEING_ERASED, may_be_frozen=MAY_BE_FROZEN, retracted_until=RETRACTED_UNTIL
).where(IDS.contains(Endpoint.id))
_LOCK_WAITING = Statement(_ENDPOINTS.order_by(Endpoint.id).with_for_update(key_share=True), EndpointRow)
_LOCK_SKIPPING = Statement(_ENDPOINTS.with_for_update(key_share=True, skip_locked=True), EndpointRow)
_GATES = Statement(GateRow.select(Endpoint, being_erased=BEING_ERASED).where(IDS.contains(Endpoint.id)), GateRow)
_EXISTING = Statement(select(Endpoint.id).where(IDS.contains(Endpoint.id)), str)


def lock_endpoints(tx: Transaction, endpoint_ids: Iterable[str], *, wait: bool) -> Reply[EndpointRow]:
    """Lock and read the endpoints' rows.

    Without `wait`, an endpoint that another transaction has locked is left out, so that one busy endpoint delays no
    other.
    """
    return tx.send(_LOCK_WAITING if wait else _LOCK_SKIPPING, IDS.of(endpoint_ids))


def existing_endpoints(tx: Transaction, endpoint_ids: Collection[str]) -> set[str]:
    """Return which of these endpoints exist.

    Use it on the endpoints that `lock_endpoints` left out: one that exists is locked by another transaction, and one
    that does not was erased with its tenant.
    """
    return set(tx.send(_EXISTING, IDS.of(endpoint_ids)).rows) if endpoint_ids else set()


def read_gates(tx: Transaction, endpoint_ids: Iterable[str]) -> list[GateRow]:
    return tx.send(_GATES, IDS.of(endpoint_ids)).rows


class DeliveryRow(Record):
    """The columns that both tables of deliveries have. Instants are microseconds since 1970."""

    id: str
    message_id: str
    endpoint_id: str
    tenant: str
    event_type: str
    created_at: int
    priority: int = Priority.LIVE
    status: str = Status.PENDING
    series: int = 1
    attempts: int = 0
    error_code: str | None = None
    status_code: int | None = None
    redelivered_at: int | None = None
    redelivery_id: str | None = None
    previous_series: str | None = None
    retried_by: str | None = None


class QueuedRow(DeliveryRow):
    payload_size: int = 0
    payload_erased: bool = False
    due_at: int | None = None
    scheduled_at: int | None = None
    dispatch_token: str | None = None
    requeue_count: int = 0
    dispatched_at: int | None = None
    frozen_by: str | None = None
    claim_id: str | None = None
    claim_expires_at: int | None = None
    ordering_group: str | None = None
    group_position: int | None = None


class FinishedRow(DeliveryRow):
    cancel_reason: str | None = None
    cancelled_at: int | None = None
    needs_resend: bool = False


QUEUED_ROWS, FINISHED_ROWS = QueuedRow.select(QueuedDelivery), FinishedRow.select(FinishedDelivery)
_QUEUED, _FINISHED = Rows("queued", QueuedRow), Rows("finished", FinishedRow)
_READ_QUEUED = Statement(QUEUED_ROWS.where(IDS.contains(QueuedDelivery.id)), QueuedRow)
_DEQUEUE: Statement[None] = Statement(delete(QueuedDelivery).where(IDS.contains(QueuedDelivery.id)))
_ENQUEUE: Statement[None] = Statement(_QUEUED.insert(QueuedDelivery))
# A new delivery has the default in every other column, so the database need not parse those values.
_NEW = "id message_id endpoint_id tenant event_type created_at priority status payload_size due_at"
_NEW += " dispatch_token ordering_group group_position"
_ENQUEUE_NEW: Statement[None] = Statement(_QUEUED.insert(QueuedDelivery, *_NEW.split()))
_ARCHIVE: Statement[None] = Statement(_FINISHED.insert(FinishedDelivery))


def read_queued(tx: Transaction, delivery_ids: Iterable[str]) -> Reply[QueuedRow]:
    """Read the deliveries with these ids from the table `queue`. Deliveries that have ended are left out."""
    return tx.send(_READ_QUEUED, IDS.of(delivery_ids))


def remove_queued(tx: Transaction, delivery_ids: Collection[str]) -> None:
    if delivery_ids:
        tx.send(_DEQUEUE, IDS.of(delivery_ids))


def insert_rows(tx: Transaction, rows: Sequence[QueuedRow | FinishedRow], *, new: bool = False) -> None:
    """Insert unfinished deliveries into `queue` and finished ones into `deliveries`.

    Pass `new` for deliveries that have just been published.
    """
    if queued := [row for row in rows if isinstance(row, QueuedRow)]:
        tx.send(_ENQUEUE_NEW if new else _ENQUEUE, _QUEUED.bind(queued))
    if finished := [row for row in rows if isinstance(row, FinishedRow)]:
        tx.send(_ARCHIVE, _FINISHED.bind(finished))


def replace_queued(tx: Transaction, rows: Sequence[QueuedRow | FinishedRow]) -> None:
    """Store changes to deliveries that were read from `queue`. A delivery that has ended moves to `deliveries`."""
    remove_queued(tx, [row.id for row in rows])
    insert_rows(tx, rows)
