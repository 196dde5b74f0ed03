"""Wake-up jobs, and the tokens that tie them to deliveries.

To dispatch is to stamp deliveries with a fresh token and queue a job that carries it. A job finds only the rows that
still have its token, so one that is repeated or superseded does nothing.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select, update

from ..rules.ids import new_token
from ..rules.jobs import ContinueRedelivery, Deliver
from ..rules.statuses import RedeliveryStatus
from ..storage.models import STILL_WAITING, Delivery, Redelivery
from ..storage.sql import Keys
from ..storage.store import Store, Transaction
from .due import WAITING, LineHeads

_IDS = Keys("ids")
_HEADS = LineHeads()
_THOSE_WAITING = update(Delivery).where(_IDS.contains(Delivery.id), STILL_WAITING)


def new_job(tx: Transaction) -> str:
    """A token to put on deliveries. Its job is queued when `tx` commits."""
    token = new_token()
    tx.jobs.append(Deliver((token,)))
    return token


def dispatch(tx: Transaction, *endpoint_ids: str) -> None:
    """Have a worker look at the endpoints. A job for the first rows is enough: the worker takes all that are due."""
    if heads := _HEADS.read(tx, endpoint_ids):
        tx.jobs.append(Deliver((stamp(tx, [head.id for head in heads]),)))


def stamp(tx: Transaction, delivery_ids: Collection[str]) -> str:
    """Give waiting deliveries a fresh token, which supersedes any job they had. Pass it to `queue_tokens`."""
    token = new_token()
    tx.execute(_THOSE_WAITING.values(token=token, copies=0, dispatched_at=tx.now), _IDS.of(delivery_ids))
    return token


def count_copy(tx: Transaction, delivery_ids: Collection[str]) -> None:
    """Note that the deliveries' jobs are being queued once more, so that the next copy waits longer."""
    tx.execute(_THOSE_WAITING.values(copies=Delivery.copies + 1, dispatched_at=tx.now), _IDS.of(delivery_ids))


def queue_tokens(store: Store, tokens: Iterable[str]) -> None:
    """Queue one job for tokens that are committed already."""
    if tokens := tuple(tokens):
        store.enqueue([Deliver(tokens)])


@dataclass(slots=True)
class _RetryJob:
    token: str
    at: datetime


class RetryJobs:
    """The delayed jobs of one transaction. Retries that fall due within the same second share one."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._by_second: dict[int, _RetryJob] = {}

    def token_for(self, due_at: datetime) -> str | None:
        """None for a wait beyond `max_delay`, which is left to the sweep."""
        wait = due_at - self._tx.now
        if wait > self._tx.settings.max_delay:
            return None
        job = self._by_second.setdefault(wait // timedelta(seconds=1), _RetryJob(new_token(), due_at))
        job.at = max(job.at, due_at)
        return job.token

    def queue(self) -> None:
        self._tx.jobs += [Deliver((job.token,), job.at) for job in self._by_second.values()]


def dispatch_redelivery(tx: Transaction, run: Redelivery) -> None:
    """Have a worker queue the run's next chunk."""
    run.token, run.copies, run.dispatched_at = new_token(), 0, tx.now
    tx.jobs.append(ContinueRedelivery(run.id, run.token))


def copy_redelivery_job(tx: Transaction, run: Redelivery) -> None:
    run.copies, run.dispatched_at = run.copies + 1, tx.now
    tx.jobs.append(ContinueRedelivery(run.id, run.token))


def start_on_a_new_queue(tx: Transaction) -> None:
    """Forget the jobs in the old one. The sweep takes a delivery without a token at once, and not as a late one."""
    tx.execute(update(Delivery).where(WAITING, Delivery.token.is_not(None)).values(token=None, copies=0))
    running = select(Redelivery.id, Redelivery.token).where(Redelivery.status == RedeliveryStatus.RUNNING)
    tx.jobs += [ContinueRedelivery(run.id, run.token) for run in tx.execute(running)]
