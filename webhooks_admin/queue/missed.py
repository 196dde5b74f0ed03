"""Finds missed deliveries: those that failed for good, or were cancelled because their endpoint was disabled."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, func, or_, select

from ..db.models import FAILED_OR_CANCELLED, Attempt, Endpoint, FinishedDelivery, Payload
from ..db.sql import id_text
from ..db.store import Transaction
from ..values.ids import created_at_of, id_floor
from ..values.statuses import CancelReason, Priority, Status
from .backlog import count
from .withholding import is_retracted

MOST_MISSED = 1000
MOST_ATTEMPTS_READ = 50_000
_SAME_OUTAGE = timedelta(days=1)


def is_missed(*, include_cancelled: bool = True) -> ColumnElement[bool]:
    """Return the SQL condition for a missed delivery. Test messages and retracted messages never count."""
    failed = FinishedDelivery.status == Status.FAILED
    lost = (
        or_(failed, FinishedDelivery.cancel_reason == CancelReason.ENDPOINT_DISABLED) if include_cancelled else failed
    )
    return and_(FAILED_OR_CANCELLED, lost, FinishedDelivery.priority != Priority.TEST, ~is_retracted(FinishedDelivery))


def count_missed(tx: Transaction, endpoint_id: str, cap: int = MOST_MISSED) -> int:
    """Count an endpoint's missed deliveries that can still be resent, because their payload has not been pruned.

    Only the newest `MOST_MISSED` are looked at, since pruning removes the oldest payloads first.
    """
    missed = select(FinishedDelivery.message_id).where(FinishedDelivery.endpoint_id == endpoint_id, is_missed())
    newest = missed.order_by(FinishedDelivery.id.desc()).limit(MOST_MISSED).subquery().c
    size = select(Payload.size).where(Payload.message_id == newest.message_id).scalar_subquery()
    return count(tx, newest.message_id.is_not(None), size.is_not(None), cap=cap)


def outage_start(tx: Transaction, endpoint_id: str) -> datetime | None:
    """Return when the first missed delivery of the endpoint's latest outage was created.

    Two missed deliveries belong to the same outage if they are less than a day apart, or if no delivery succeeded
    between them.
    """
    own = select(FinishedDelivery.created_at).where(FinishedDelivery.endpoint_id == endpoint_id).limit(1)
    missed = own.where(is_missed())
    start, earlier = None, tx.execute(missed.order_by(FinishedDelivery.id.desc())).scalar()
    while earlier is not None and earlier != start:
        start = earlier
        succeeded = own.where(FinishedDelivery.id < id_floor("dlv", start), FinishedDelivery.status == Status.SUCCEEDED)
        success = tx.execute(
            succeeded.where(FinishedDelivery.priority != Priority.TEST).order_by(FinishedDelivery.id.desc())
        ).scalar()
        floor = id_floor("dlv", min(success, start - _SAME_OUTAGE)) if success else ""
        earlier = tx.execute(missed.where(FinishedDelivery.id >= floor).order_by(FinishedDelivery.id)).scalar()
    return start


def first_hit(tx: Transaction, failing_since: datetime) -> datetime:
    """Return the time from which to recover, after many endpoints began to fail at `failing_since`.

    A recovery selects deliveries by when they were created, and the outage also hit deliveries that were created
    earlier, such as a backlog or retries. Those are sent oldest first, so the oldest of them has had an attempt during
    the outage. Endpoints that were already failing before the outage are ignored, since their failures have another
    cause.
    """
    # An attempt that began up to one timeout earlier may also have failed in the outage.
    floor = id_floor("att", failing_since - tx.settings.total_timeout)
    since_then = select(Attempt.delivery_id, Attempt.endpoint_id, Attempt.error_code).where(Attempt.id >= floor)
    attempts = since_then.order_by(Attempt.id).limit(MOST_ATTEMPTS_READ).subquery().c
    its_failing_since = (
        select(Endpoint.failing_since).where(Endpoint.id == id_text(attempts.endpoint_id)).scalar_subquery()
    )
    hit = and_(
        attempts.error_code.is_not(None),
        func.coalesce(its_failing_since >= failing_since, True),
    )
    read, oldest = tx.execute(select(func.count(), func.min(id_text(attempts.delivery_id)).filter(hit))).one()
    start = min(created_at_of(oldest), failing_since) if oldest else failing_since
    if read < MOST_ATTEMPTS_READ:
        return start
    # The attempts that were not read may include the last retry of an old delivery, so go back a whole retry schedule.
    policy = tx.settings.retry_policy
    return min(start, failing_since - policy.waits_ahead(0) * (1 + policy.jitter))
