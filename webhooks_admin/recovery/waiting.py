"""Looks into the deliveries that redelivery runs are still waiting for."""

from sqlalchemy import and_, select

from ..db.models import Attempt, Endpoint, QueuedDelivery, Recovery, Redelivery
from ..db.sql import along_index, stored_like
from ..db.store import Transaction
from ..values.statuses import Status

_ITS_ENDPOINT = stored_like(Attempt.endpoint_id, Endpoint.id)
_ATTEMPTS = along_index(select(Attempt.started_at), Attempt.endpoint_id, _ITS_ENDPOINT, Attempt.id, newest_first=True)
_LATEST_FAILURE = select(_ATTEMPTS.limit(1).scalar_subquery()).where(
    Endpoint.id == Redelivery.endpoint_id, Endpoint.failing_since.is_not(None)
)

# A run that waits for an endpoint which has failed again since the run began. Earlier failures say nothing about the
# receiver's state now, because a run is usually started just after the receiver was repaired.
STILL_FAILING = and_(Redelivery.all_waiting > 0, _LATEST_FAILURE.scalar_subquery() >= Redelivery.created_at)


def still_failing(tx: Transaction, runs: list[Redelivery]) -> set[str]:
    """Return the ids of those of the runs that are `STILL_FAILING`."""
    those = select(Redelivery.id).where(Redelivery.id.in_([run.id for run in runs]), STILL_FAILING)
    return set(tx.execute(those).scalars())


def can_take_back(tx: Transaction, job: Redelivery | Recovery) -> bool:
    """Return whether the run or the recovery has queued a delivery that has had no attempt yet."""
    runs = (Redelivery.recovery_id if isinstance(job, Recovery) else Redelivery.id) == job.id
    untried = select(QueuedDelivery.status).where(
        QueuedDelivery.redelivery_id == Redelivery.id, QueuedDelivery.status == Status.PENDING
    )
    found = select(Redelivery.id).where(runs, Redelivery.waiting > 0, untried.limit(1).scalar_subquery().is_not(None))
    return tx.execute(found.limit(1)).first() is not None
