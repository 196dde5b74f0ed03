"""Jobs that wake a worker, and the tokens that tie them to deliveries.

To dispatch is to stamp deliveries with a fresh token and queue a job that carries it. A job finds only the rows that
still have its token, so one that is repeated or superseded does nothing.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from sqlalchemy import update

from ..db.jobs import Deliver
from ..db.models import QueuedDelivery
from ..db.store import Store, Transaction
from ..values.ids import new_token
from .due import first_due
from .gate import cancel_reason, is_paused
from .rows import IDS, read_gates

_THOSE = update(QueuedDelivery).where(IDS.contains(QueuedDelivery.id))


def new_job(tx: Transaction) -> str:
    """A token to put on deliveries. Its job is queued when `tx` commits."""
    token = new_token()
    tx.jobs.append(Deliver((token,)))
    return token


def dispatch(tx: Transaction, *endpoint_ids: str) -> None:
    """Have a worker look at the endpoints. A job for the first rows is enough: the worker takes all that are due.

    A paused endpoint gets none, since resuming dispatches; nor does one whose backlog is being cancelled.
    """
    gates = read_gates(tx, endpoint_ids)
    going = [row.id for row in gates if not (is_paused(row) or (row.cancelling_before and cancel_reason(row)))]
    if going and (firsts := first_due(tx, going, 1).rows):
        tx.jobs.append(Deliver((stamp(tx, [first.id for first in firsts]),)))


def stamp(tx: Transaction, delivery_ids: Collection[str]) -> str:
    """Give waiting deliveries a fresh token, which supersedes any job they had. Pass it to `queue_tokens`."""
    token = new_token()
    tx.execute(_THOSE.values(token=token, requeue_count=0, dispatched_at=tx.now), IDS.of(delivery_ids))
    return token


def count_copy(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Note that the deliveries' jobs are being queued once more, so that the next copy waits longer."""
    tx.execute(
        _THOSE.values(requeue_count=QueuedDelivery.requeue_count + 1, dispatched_at=tx.now), IDS.of(delivery_ids)
    )


def queue_tokens(store: Store, tokens: Iterable[str]) -> None:
    """Queue one job for tokens that are committed already."""
    if tokens := tuple(tokens):
        store.enqueue([Deliver(tokens)])


def forget_jobs(tx: Transaction) -> None:
    """For a move to a new queue. The sweep takes a delivery without a token at once, and not as a late one."""
    tx.execute(update(QueuedDelivery).where(QueuedDelivery.token.is_not(None)).values(token=None, requeue_count=0))


class RetryJobs:
    """The delayed jobs of one transaction. Retries that fall due within the same second share one."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._by_second: dict[int, tuple[str, datetime]] = {}

    def token_for(self, due_at: datetime) -> str | None:
        """None for a wait beyond `max_delay`, which gets no job."""
        wait = due_at - self._tx.now
        if wait > self._tx.settings.max_delay:
            return None
        second = wait // timedelta(seconds=1)
        token, at = self._by_second.get(second) or (new_token(), due_at)
        self._by_second[second] = token, max(at, due_at)
        return token

    def queue(self) -> None:
        self._tx.jobs += [Deliver((token,), at) for token, at in self._by_second.values()]
