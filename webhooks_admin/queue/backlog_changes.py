"""Changes to an endpoint's whole backlog: cancelling it, retrying it now, and turning its ordering on or off.

Each change takes effect at once, and a chunked job then changes the rows. The endpoint's row records what is left to
do.
"""

from functools import partial

from sqlalchemy import BigInteger, select, tuple_, type_coerce

from .. import chunked
from ..db.models import BEING_ERASED, RETRYING, Attempt, Endpoint, QueuedDelivery
from ..db.sql import along_index, first_rows
from ..db.store import Store, Transaction
from ..values.statuses import CancelReason
from ..values.times import from_micros, to_micros
from . import ordering, transitions, wakeups
from .gate import cancel_reason
from .rows import IDS, QUEUED_ROWS, QueuedRow, replace_queued

CHUNK = 500


def cancel_all(tx: Transaction, endpoint: Endpoint, *, wait: bool = False) -> None:
    """Cancel the endpoint's waiting deliveries. With `wait`, the caller's transaction block ends only when all are."""
    endpoint.cancelling_before, endpoint.retry_cursor = tx.now, None
    _begin(tx, endpoint, wait=wait)


def retry_now(tx: Transaction, endpoint: Endpoint) -> None:
    """Make all the endpoint's retries due."""
    _bring_forward(tx, endpoint, every_one=True)


def release_retries(tx: Transaction, endpoint: Endpoint) -> None:
    """Bring the endpoint's retries forward after its circuit breaker has closed.

    No retry is moved before the end of its Retry-After, and no delivery's last attempt is moved before its scheduled
    time.
    """
    if endpoint.retry_cursor is None:
        _bring_forward(tx, endpoint, every_one=False)


def change_order(tx: Transaction, endpoint: Endpoint) -> None:
    """After `ordered` has changed, put the endpoint's unfinished deliveries into ordering groups or take them out."""
    endpoint.order_cursor = "dlv_"
    if endpoint.ordered:
        in_flight = QUEUED_ROWS.where(QueuedDelivery.claim_expires_at.is_not(None))
        ordering.join_as_queued(tx, tx.read(in_flight.where(QueuedDelivery.endpoint_id == endpoint.id), QueuedRow))
    _begin(tx, endpoint)


def find_chunk(store: Store, endpoint_id: str, cursor: str) -> chunked.Chunk:
    return chunked.Chunk(partial(_lock_and_step, endpoint_id))


def cancel_chunk(tx: Transaction, endpoint: Endpoint) -> bool:
    """Cancel one chunk of the backlog of an endpoint that has `cancelling_before`. Return whether more may be left."""
    reason = cancel_reason(endpoint)
    # Once it is enabled again, what has been published since is not part of the old backlog.
    before = None if reason else endpoint.cancelling_before
    if transitions.cancel_some(tx, endpoint.id, reason or CancelReason.ENDPOINT_DISABLED, CHUNK, before) == CHUNK:
        return True
    endpoint.cancelling_before = None
    if not reason:
        wakeups.dispatch(tx, endpoint.id)
    return False


def _bring_forward(tx: Transaction, endpoint: Endpoint, *, every_one: bool) -> None:
    endpoint.retry_cursor, endpoint.retry_all = f"{to_micros(tx.now)} 0 0 dlv_", every_one
    _begin(tx, endpoint)


def _begin(tx: Transaction, endpoint: Endpoint, *, wait: bool = False) -> None:
    """Do the first chunk, which is often the only one, in the caller's transaction. Start a job for any others."""
    if not _step(tx, endpoint):
        return
    if wait:
        chunked.start_and_wait(tx, chunked.Kind.CHANGE_BACKLOG, endpoint.id, find_chunk)
    else:
        chunked.start(tx, chunked.Kind.CHANGE_BACKLOG, endpoint.id)


def _lock_and_step(endpoint_id: str, tx: Transaction) -> bool:
    """Do the next chunk, unless the endpoint's tenant is being erased, which removes the backlog anyway."""
    own = select(Endpoint).where(Endpoint.id == endpoint_id, ~BEING_ERASED)
    endpoint = tx.session.scalar(own.with_for_update(key_share=True))
    return endpoint is not None and _step(tx, endpoint)


def _step(tx: Transaction, endpoint: Endpoint) -> bool:
    """Do one chunk of whichever change is under way, and return whether more is left."""
    return bool(
        (endpoint.cancelling_before and cancel_chunk(tx, endpoint))
        or (endpoint.order_cursor and _order_chunk(tx, endpoint))
        or (endpoint.retry_cursor and _retry_chunk(tx, endpoint, endpoint.retry_cursor))
    )


def _order_chunk(tx: Transaction, endpoint: Endpoint) -> bool:
    if endpoint.ordered:
        ahead = QUEUED_ROWS.where(QueuedDelivery.claim_expires_at.is_(None), QueuedDelivery.id > endpoint.order_cursor)
        in_order = along_index(ahead, QueuedDelivery.endpoint_id, endpoint.id, QueuedDelivery.id)
        rows = tx.read(first_rows(in_order, CHUNK), QueuedRow)
        ordering.join_as_queued(tx, rows)
        endpoint.order_cursor = rows[-1].id if len(rows) == CHUNK else None
    elif ordering.dissolve_some(tx, endpoint.id, CHUNK) < CHUNK:
        endpoint.order_cursor = None
    if not (endpoint.order_cursor and endpoint.ordered):
        wakeups.dispatch(tx, endpoint.id)
    return endpoint.order_cursor is not None


_STARTED_AT = type_coerce(Attempt.started_at, BigInteger)
_RETRY_AFTER_ENDS = _STARTED_AT + Attempt.duration_ms * 1000 + Attempt.retry_after * 1_000_000
_ATTEMPTS = select(Attempt.delivery_id, _STARTED_AT, _RETRY_AFTER_ENDS).where(IDS.contains(Attempt.delivery_id))


def _retry_chunk(tx: Transaction, endpoint: Endpoint, cursor: str) -> bool:
    """Bring one chunk of retries forward. The cursor holds when the change began and the last retry looked at."""
    began, attempts, scheduled_at, last_id = cursor.split()
    order = (QueuedDelivery.attempts, QueuedDelivery.scheduled_at, QueuedDelivery.id)
    ahead = tuple_(*order) > (int(attempts), from_micros(int(scheduled_at)), last_id)
    retries = QUEUED_ROWS.where(RETRYING, QueuedDelivery.endpoint_id == endpoint.id, ahead)
    rows = tx.read(first_rows(retries.order_by(*order), CHUNK), QueuedRow)
    last = rows[-1] if len(rows) == CHUNK else None
    endpoint.retry_cursor = f"{began} {last.attempts} {last.scheduled_at} {last.id}" if last else None

    in_order = _ATTEMPTS.order_by(Attempt.delivery_id, Attempt.series, Attempt.number)
    last_attempts = {key: rest for key, *rest in tx.execute(in_order, IDS.of(row.id for row in rows))}
    jobs, moved, now = wakeups.RetryJobs(tx), [], to_micros(tx.now)
    for row in rows:
        started_at, asked_until = last_attempts.get(row.id, (0, None))
        due_at, scheduled = now, row.scheduled_at or now
        if endpoint.retry_all:
            scheduled = min(scheduled, now)
        else:
            is_last = row.attempts + 1 >= tx.settings.retry_policy.max_attempts
            due_at = max(now, asked_until or now, scheduled if is_last else now)
        # Leave alone a retry that is due already, that waits behind its ordering group, or that was tried since.
        if row.due_at and due_at < row.due_at and started_at <= int(began):
            row.due_at, row.scheduled_at = due_at, scheduled
            row.dispatch_token = jobs.token_for(endpoint.kind, from_micros(due_at)) if due_at > now else None
            moved.append(row)
    replace_queued(tx, moved)
    jobs.queue()
    wakeups.dispatch(tx, endpoint.id)
    return last is not None
