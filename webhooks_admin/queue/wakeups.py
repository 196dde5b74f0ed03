"""Makes the Huey jobs that wake a worker for due deliveries.

To dispatch deliveries is to give them a new random dispatch token, and to queue a job that carries the same token. A
job finds only the rows that still have its token, so a job that is repeated or has been replaced does nothing.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from sqlalchemy import update

from ..db.jobs import Deliver
from ..db.models import QueuedDelivery
from ..db.store import Store, Transaction
from ..values.ids import new_token
from ..values.statuses import EndpointKind
from .due import first_due
from .gate import cancel_reason, needs_jobs
from .rows import IDS, read_gates

_THOSE = update(QueuedDelivery).where(IDS.contains(QueuedDelivery.id))


def new_job(tx: Transaction) -> str:
    """Return a dispatch token to put on deliveries. A job that carries it is queued when `tx` commits."""
    token = new_token()
    tx.jobs.append(Deliver((token,)))
    return token


def dispatch(tx: Transaction, *endpoint_ids: str) -> None:
    """Queue a job that makes a worker look at these endpoints.

    Only each endpoint's first deliveries get the job's token, because the worker then takes all that are due. A paused
    endpoint gets no job, since resuming it dispatches it. Nor does a pull endpoint, or one whose backlog is being
    cancelled.
    """
    gates = read_gates(tx, endpoint_ids)
    going = [row.id for row in gates if needs_jobs(row) and not (row.cancelling_before and cancel_reason(row))]
    if going and (firsts := first_due(tx, going, 1).rows):
        tx.jobs.append(Deliver((give_new_token(tx, [first.id for first in firsts]),)))


def give_new_token(tx: Transaction, delivery_ids: Collection[str]) -> str:
    """Give waiting deliveries a new dispatch token and return it. The caller queues a job that carries it."""
    token = new_token()
    tx.execute(_THOSE.values(dispatch_token=token, requeue_count=0, dispatched_at=tx.now), IDS.of(delivery_ids))
    return token


def count_requeue(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Record that these deliveries' jobs are being queued again, so that the sweep waits longer the next time."""
    tx.execute(
        _THOSE.values(requeue_count=QueuedDelivery.requeue_count + 1, dispatched_at=tx.now), IDS.of(delivery_ids)
    )


def queue_tokens(store: Store, tokens: Iterable[str]) -> None:
    """Queue one job for dispatch tokens that are already committed."""
    if tokens := tuple(tokens):
        store.enqueue([Deliver(tokens)])


def forget_jobs(tx: Transaction) -> None:
    """Remove every dispatch token, for a move to a new Huey queue. The next sweep then makes new jobs at once."""
    tx.execute(
        update(QueuedDelivery)
        .where(QueuedDelivery.dispatch_token.is_not(None))
        .values(dispatch_token=None, requeue_count=0)
    )


class RetryJobs:
    """Makes the delayed jobs for one transaction's retries. Retries that fall due in the same second share a job."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._by_second: dict[int, tuple[str, datetime]] = {}

    def token_for(self, endpoint_kind: str, due_at: datetime) -> str | None:
        """Return the dispatch token for a retry at `due_at`, or None if it is pulled or is beyond `max_delay`."""
        wait = due_at - self._tx.now
        if wait > self._tx.settings.max_delay or endpoint_kind == EndpointKind.PULL:
            return None
        second = wait // timedelta(seconds=1)
        token, at = self._by_second.get(second) or (new_token(), due_at)
        self._by_second[second] = token, max(at, due_at)
        return token

    def queue(self) -> None:
        self._tx.jobs += [Deliver((token,), at) for token, at in self._by_second.values()]
