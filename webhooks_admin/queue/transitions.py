"""Every change of a delivery's status, in the order of a delivery's life.

Except where a function says otherwise, the caller must hold the lock of the delivery's endpoint.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple
from sqlalchemy import bindparam, delete, func, null, select, update

from ..db.models import NOT_RESENT, QUEUED_AT, Endpoint, FinishedDelivery, QueuedDelivery, Redelivery
from ..db.pipeline import Statement
from ..db.sql import Record, Rows, along_index, first_rows
from ..db.store import Transaction
from ..protocol.outcomes import ErrorCode
from ..values.ids import NewIds
from ..values.statuses import CancelReason, EndedSeries, Priority, Status
from ..values.times import to_micros
from . import ordering, wakeups
from .gate import cancel_reason, needs_jobs
from .rows import (
    FINISHED_ROWS,
    IDS,
    QUEUED_ROWS,
    DeliveryRow,
    FinishedRow,
    GateRow,
    QueuedRow,
    insert_rows,
    read_queued,
    remove_queued,
    replace_queued,
)

_SHARED_FIELDS = len(DeliveryRow.__struct_fields__)


class Recipient(NamedTuple):
    """An endpoint that a message goes to, with the facts that decide how its delivery starts out."""

    id: str
    cancel_reason: CancelReason | None
    needs_jobs: bool
    ordered: bool

    @classmethod
    def of(cls, endpoint: Any) -> "Recipient":
        return cls(endpoint.id, cancel_reason(endpoint), needs_jobs(endpoint), endpoint.ordered)


class Fanout(NamedTuple):
    """A stored message and the endpoints that it goes to."""

    message_id: str
    tenant: str
    event_type: str
    created_at: datetime
    payload_size: int
    ordering_key: str | None
    recipients: Sequence[Recipient]


def add(tx: Transaction, fanouts: Collection[Fanout], priority: Priority) -> list[QueuedRow | FinishedRow]:
    """Create a pending delivery for each recipient, and one job for all of them. No lock is needed.

    A delivery to a disabled endpoint is created as cancelled, so that it can be redelivered later.
    """
    rows: list[QueuedRow | FinishedRow] = []
    token = None
    for row, recipient, fanout in _new_rows(tx, fanouts, priority):
        if recipient.cancel_reason and priority != Priority.TEST:
            rows.append(ended(row, Status.CANCELLED, recipient.cancel_reason))
            continue
        if recipient.needs_jobs:
            row.dispatch_token = token = token or wakeups.new_job(tx)
        if recipient.ordered and priority != Priority.TEST:
            row.ordering_group = ordering.name_of(recipient.id, fanout.ordering_key)
        rows.append(row)
    ordering.place_at_the_end(tx, [row for row in rows if isinstance(row, QueuedRow) and row.ordering_group])
    insert_rows(tx, rows, new=True)
    return rows


def _new_rows(
    tx: Transaction, fanouts: Collection[Fanout], priority: Priority
) -> Iterable[tuple[QueuedRow, Recipient, Fanout]]:
    now, unused = to_micros(tx.now), NewIds("dlv", sum(len(fanout.recipients) for fanout in fanouts))
    for fanout in fanouts:
        created_at, ids = to_micros(fanout.created_at), unused.take(fanout.created_at, len(fanout.recipients))
        for delivery_id, recipient in zip(ids, fanout.recipients, strict=True):
            row = QueuedRow(delivery_id, fanout.message_id, recipient.id, fanout.tenant, fanout.event_type, created_at)
            row.priority, row.payload_size, row.due_at = priority, fanout.payload_size, now
            yield row, recipient, fanout


_CLAIM: Statement[None] = Statement(
    update(QueuedDelivery)
    .where(IDS.contains(QueuedDelivery.id), QueuedDelivery.status != Status.SENDING)
    .values(status=Status.SENDING, due_at=null(), dispatch_token=null(), requeue_count=0)
    .values(claim_id=bindparam("claim"), claim_expires_at=bindparam("until"))
)


def claim(tx: Transaction, delivery_ids: Collection[str], token: str, expires_at: datetime) -> None:
    """Change pending or retrying deliveries to sending. This removes their dispatch tokens."""
    tx.send(_CLAIM, {**IDS.of(delivery_ids), "claim": token, "until": expires_at})


def unclaimed(row: QueuedRow, due_at: int | None, reason: CancelReason | None) -> QueuedRow | FinishedRow:
    """Return the row for a claimed delivery that got no request: waiting again, or cancelled if there is a `reason`."""
    if reason:
        return ended(row, Status.CANCELLED, reason)
    row.status, row.due_at = Status.RETRYING if row.attempts else Status.PENDING, due_at
    row.claim_id = row.claim_expires_at = None
    return row


def ended(row: QueuedRow, status: Status, reason: CancelReason | None = None, at: int | None = None) -> FinishedRow:
    """Return the finished row that replaces `row`. For a delivery that was cancelled while it waited, `at` is when."""
    finished = FinishedRow(*astuple(row)[:_SHARED_FIELDS])
    finished.status, finished.cancel_reason, finished.cancelled_at = status, reason, at
    missed = status is Status.FAILED or reason is CancelReason.ENDPOINT_DISABLED
    finished.needs_resend = missed and row.priority != Priority.TEST and not row.payload_erased
    return finished


class _RunCounts(Record):
    id: str
    arrived: int = 0
    missed_again: int = 0
    retried_arrived: int = 0
    retried_missed: int = 0


_COUNTS = Rows("counts", _RunCounts)
_ADD_COUNTS: Statement[None] = Statement(
    _COUNTS.update(Redelivery).values(
        {name: getattr(Redelivery, name) + _COUNTS[name] for name in _RunCounts.__struct_fields__[1:]}
    )
)


def finish(tx: Transaction, rows: Sequence[QueuedRow | FinishedRow]) -> None:
    """Store deliveries that have ended or will be retried, and count those that ended for their redelivery runs."""
    replace_queued(tx, rows)
    _count_for_runs(tx, (row for row in rows if isinstance(row, FinishedRow)))


def _count_for_runs(tx: Transaction, gone: Iterable[DeliveryRow]) -> None:
    """Count deliveries that have left the queue, for the run that queued each and for the runs that retried it."""
    counts: dict[str, _RunCounts] = {}
    for row in gone:
        if row.redelivery_id:
            own = counts.setdefault(row.redelivery_id, _RunCounts(row.redelivery_id))
            own.arrived += row.status == Status.SUCCEEDED
            own.missed_again += row.status != Status.SUCCEEDED
        for run_id in row.retried_by.split() if row.retried_by else ():
            own = counts.setdefault(run_id, _RunCounts(run_id))
            own.retried_arrived += row.status == Status.SUCCEEDED
            own.retried_missed += row.status != Status.SUCCEEDED
    if counts:
        tx.send(_ADD_COUNTS, _COUNTS.bind(list(counts.values())))


def mark_as_retried(tx: Transaction, delivery_ids: Collection[str], redelivery_id: str) -> None:
    """Have the outcomes of these waiting deliveries counted for a recovery's run."""
    run_ids = func.coalesce(QueuedDelivery.retried_by + " ", "") + redelivery_id
    those = update(QueuedDelivery).where(IDS.contains(QueuedDelivery.id))
    tx.execute(those.values(retried_by=run_ids), IDS.of(delivery_ids))


def retry_now(tx: Transaction, delivery_id: str) -> None:
    """Make a retrying delivery due now. Its delayed job will then find nothing."""
    own = update(QueuedDelivery).where(QueuedDelivery.id == delivery_id)
    tx.execute(own.values(due_at=tx.now, scheduled_at=tx.now, dispatch_token=None))


def cancel(tx: Transaction, rows: Iterable[QueuedRow], reason: CancelReason, *, even_in_flight: bool = False) -> int:
    """Cancel the pending and retrying deliveries among `rows`, and return how many there were."""
    waiting, now = [row for row in rows if even_in_flight or row.status != Status.SENDING], to_micros(tx.now)
    finish(tx, [ended(row, Status.CANCELLED, reason, now) for row in waiting])
    _go_on_without(tx, waiting)
    return len(waiting)


def fail_as_not_pulled(tx: Transaction, rows: Sequence[QueuedRow]) -> None:
    """End waiting deliveries that no consumer came for. They get no attempt."""
    for row in rows:
        row.error_code, row.status_code = ErrorCode.NOT_PULLED, None
    finish(tx, [ended(row, Status.FAILED) for row in rows])
    ordering.advance(tx, rows)


def make_due_since(tx: Transaction, due_at: Mapping[str, int]) -> None:
    """Make waiting deliveries, given by id, count as due since these times."""
    rows = read_queued(tx, due_at).rows if due_at else []
    for row in rows:
        row.due_at = due_at[row.id]
    replace_queued(tx, rows)


def cancel_some(
    tx: Transaction, endpoint_id: str, reason: CancelReason, most: int, queued_before: datetime | None = None
) -> int:
    """Cancel up to `most` of an endpoint's oldest waiting deliveries. A disabled endpoint keeps its test messages."""
    waiting = QUEUED_ROWS.where(QueuedDelivery.claim_expires_at.is_(None))
    if reason == CancelReason.ENDPOINT_DISABLED:
        waiting = waiting.where(QueuedDelivery.priority > Priority.TEST)
    if queued_before:
        waiting = waiting.where(queued_before >= QUEUED_AT)
    oldest = along_index(waiting, QueuedDelivery.endpoint_id, endpoint_id, QueuedDelivery.id)
    return cancel(tx, tx.read(first_rows(oldest, most), QueuedRow), reason)


def _go_on_without(tx: Transaction, removed: Sequence[QueuedRow]) -> None:
    """Let the deliveries behind the removed ones go on.

    This advances their ordering groups, and queues a new job in case a removed delivery held the endpoint's only
    dispatch token.
    """
    if removed:
        ordering.advance(tx, removed)
        wakeups.dispatch(tx, *{row.endpoint_id for row in removed})


def start_series(
    tx: Transaction,
    endpoints: Mapping[str, Endpoint | GateRow],
    payload_sizes: Mapping[str, int],
    fanouts: Collection[Fanout] = (),
    redelivery_id: str | None = None,
    priority: Priority = Priority.LIVE,
) -> int:
    """Make finished deliveries pending again, for a new series of attempts, and return how many were queued.

    The keys of `payload_sizes` are the deliveries' ids, and `endpoints` has their endpoints by id. A replay also passes
    `fanouts`, for messages that the endpoint has no delivery of yet. The caller has locked all the payloads, so that
    none is pruned meanwhile.
    """
    now = to_micros(tx.now)
    taken = delete(FinishedDelivery).where(IDS.contains(FinishedDelivery.id)).returning(*FINISHED_ROWS.selected_columns)
    rows = [row for row, _, _ in _new_rows(tx, fanouts, priority)]
    for old in tx.read(taken, FinishedRow, IDS.of(payload_sizes)):
        row = QueuedRow(*astuple(old)[:_SHARED_FIELDS])
        row.payload_size, row.due_at = payload_sizes[old.id], now
        row.status, row.series, row.attempts = Status.PENDING, old.series + 1, 0
        row.priority = old.priority if old.priority == Priority.TEST else priority
        row.previous_series = msgspec.json.encode(msgspec.convert(old, EndedSeries, from_attributes=True)).decode()
        rows.append(row)
    token = None
    for row in rows:
        row.redelivered_at, row.redelivery_id, row.retried_by = now, redelivery_id, None
        if needs_jobs(endpoints[row.endpoint_id]):
            row.dispatch_token = token = token or wakeups.new_job(tx)
    if ordered := [row for row in rows if endpoints[row.endpoint_id].ordered]:
        ordering.place_at_the_end(tx, ordering.assign_groups(tx, ordered))
    insert_rows(tx, rows)
    return len(rows)


def take_back(tx: Transaction, redelivery_id: str, most: int) -> int:
    """Undo a redelivery run for up to `most` of its deliveries that have had no attempt yet, and return how many.

    Each gets back the state that it had before the run. A delivery that the run created is removed.
    """
    untried = QUEUED_ROWS.where(QueuedDelivery.redelivery_id == redelivery_id, QueuedDelivery.status == Status.PENDING)
    rows = tx.read(untried.limit(most), QueuedRow)
    remove_queued(tx, [row.id for row in rows])
    # The caller counts them as taken back. For a recovery that has retried them since, they are missed.
    _count_for_runs(tx, (msgspec.structs.replace(row, redelivery_id=None) for row in rows))
    insert_rows(tx, [_as_before(row, row.previous_series) for row in rows if row.previous_series])
    _go_on_without(tx, rows)
    return len(rows)


def _as_before(row: QueuedRow, previous_series: str) -> FinishedRow:
    before = msgspec.json.decode(previous_series, type=EndedSeries)
    restored = msgspec.structs.replace(FinishedRow(*astuple(row)[:_SHARED_FIELDS]), **msgspec.structs.asdict(before))
    restored.series, restored.redelivery_id, restored.previous_series = row.series - 1, None, None
    restored.retried_by = None
    return restored


def give_up(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Stop deliveries whose payload has been erased. Waiting ones are cancelled, and one in flight is not retried."""
    rows = read_queued(tx, delivery_ids).rows
    for row in rows:
        row.payload_erased = True
    replace_queued(tx, [row for row in rows if row.status == Status.SENDING])
    cancel(tx, rows, CancelReason.MANUAL)
    dismiss(tx, delivery_ids)


def dismiss(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Stop listing these missed deliveries as needing a resend. Their status stays. No lock is needed."""
    those = select(FinishedDelivery.id, FinishedDelivery.needs_resend)
    found = tx.execute(those.where(IDS.contains(FinishedDelivery.id)), IDS.of(delivery_ids))
    if missed := [delivery_id for delivery_id, needs_resend in found if needs_resend]:
        tx.execute(
            update(FinishedDelivery).where(IDS.contains(FinishedDelivery.id)).values(needs_resend=False), IDS.of(missed)
        )


def list_as_missed(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Undo `dismiss` for those of the deliveries that failed or were cancelled because their endpoint was disabled."""
    table = FinishedDelivery
    missed = (table.status == Status.FAILED) | (table.cancel_reason == CancelReason.ENDPOINT_DISABLED)
    tx.execute(update(table).where(IDS.contains(table.id), missed).values(needs_resend=True), IDS.of(delivery_ids))


def dismiss_some(tx: Transaction, endpoint_id: str | None, before: datetime, most: int) -> int:
    """Dismiss up to `most` missed deliveries created before `before`, of one endpoint or of all. Return how many."""
    own = [FinishedDelivery.endpoint_id == endpoint_id] if endpoint_id else []
    missed = select(FinishedDelivery.id).where(NOT_RESENT, *own)
    oldest = missed.where(FinishedDelivery.created_at <= before).order_by(
        FinishedDelivery.endpoint_id, FinishedDelivery.id
    )
    # A locked delivery is being redelivered or pruned, which also takes it off the list.
    ids = tx.execute(oldest.limit(most).with_for_update(skip_locked=True)).scalars().all()
    dismiss(tx, ids)
    return len(ids)


def remove(tx: Transaction, model: type[QueuedDelivery | FinishedDelivery], delivery_ids: Collection[str]) -> int:
    """Delete deliveries for pruning or for the erasure of a tenant, and return how many. No lock is needed."""
    return tx.execute(delete(model).where(IDS.contains(model.id)), IDS.of(delivery_ids)).rowcount
