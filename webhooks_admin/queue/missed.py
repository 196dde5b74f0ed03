"""Which deliveries an endpoint has missed: the ones that are counted as such, and that a bulk redelivery takes."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, func, or_, select

from ..db.models import FAILED_OR_CANCELLED, Attempt, Endpoint, FinishedDelivery, Payload
from ..db.sql import id_text
from ..db.store import Transaction
from ..values.ids import created_at_of, id_floor
from ..values.statuses import CancelReason, Priority, Status
from .backlog import count

MOST_MISSED = 1000
MOST_ATTEMPTS_READ = 50_000
_SAME_OUTAGE = timedelta(days=1)


def is_missed(*, include_cancelled: bool = True) -> ColumnElement[bool]:
    """Failed, or cancelled because the endpoint was disabled. Never a test, whose event is made up."""
    failed = FinishedDelivery.status == Status.FAILED
    lost = (
        or_(failed, FinishedDelivery.cancel_reason == CancelReason.ENDPOINT_DISABLED) if include_cancelled else failed
    )
    return and_(FAILED_OR_CANCELLED, lost, FinishedDelivery.priority != Priority.TEST)


def count_missed(tx: Transaction, endpoint_id: str, cap: int = MOST_MISSED) -> int:
    """Those that still have their payload. Pruning takes the oldest, so only the newest are looked at."""
    missed = select(FinishedDelivery.message_id).where(FinishedDelivery.endpoint_id == endpoint_id, is_missed())
    newest = missed.order_by(FinishedDelivery.id.desc()).limit(MOST_MISSED).subquery().c
    size = select(Payload.size).where(Payload.message_id == newest.message_id).scalar_subquery()
    return count(tx, newest.message_id.is_not(None), size.is_not(None), cap=cap)


def outage_start(tx: Transaction, endpoint_id: str) -> datetime | None:
    """When the first delivery of the latest outage was created, which is long before it failed for good.

    Missed deliveries belong to one outage if they are less than a day apart or no success lies between them.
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
    """From when to recover, if many endpoints began to fail at `failing_since`.

    A range goes by when deliveries were created, and the outage also hit older ones: a backlog, or retries. They are
    sent oldest first, so the oldest of them has had an attempt in the outage. Endpoints that were failing before it
    have a trouble of their own, and are not asked.
    """
    # An attempt that began a little earlier may have been the later to fail.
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
    # Among the attempts that were not read, there may be the last retry of a delivery.
    policy = tx.settings.retry_policy
    return min(start, failing_since - policy.waits_ahead(0) * (1 + policy.jitter))
