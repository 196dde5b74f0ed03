"""An endpoint's waiting deliveries.

Whoever changes deliveries first locks their endpoints' rows, in id order. That one rule keeps claims, results,
cancellations and the throttle from racing or deadlocking.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Row, bindparam, select, update

from ..rules.ids import new_token
from ..rules.jobs import Deliver
from ..rules.statuses import CancelReason, Priority, Status
from ..storage.models import STILL_WAITING, Delivery
from ..storage.sql import Keys, Rows, one_of
from ..storage.store import Transaction

WAITING = Delivery.due_at.is_not(None)

_IDS = Keys("ids")
_LINES = Rows("lines", endpoint_id=str, priority=int)


class LineHeads:
    """Reads the first due deliveries of endpoints, at a cost that does not depend on the backlog behind them."""

    def __init__(self, *columns: Any) -> None:
        line = Delivery.__table__.alias("line").c
        first = (
            select(line.id)
            .where(line.endpoint_id == _LINES["endpoint_id"], line.priority == _LINES["priority"])
            .where(line.due_at <= bindparam("now"))
            .order_by(line.due_at, line.id)
            .limit(bindparam("limit"))
            .correlate(_LINES.table)
        )
        self._query = (
            select(Delivery.id, Delivery.endpoint_id, *columns)
            .select_from(_LINES.table)
            .join(Delivery, one_of(Delivery.id, first))
            .order_by(Delivery.priority, Delivery.due_at, Delivery.id)
        )

    def read(self, tx: Transaction, endpoint_ids: Iterable[str], limit: int = 1) -> Sequence[Row[*tuple[Any, ...]]]:
        """Up to `limit` for each endpoint and priority, in the order in which they are to go."""
        lines = [(endpoint_id, priority) for endpoint_id in endpoint_ids for priority in _PRIORITIES]
        return tx.execute(self._query, {**_LINES.bind(lines), "now": tx.now, "limit": limit}).all()


_PRIORITIES = tuple(Priority)
_HEADS = LineHeads()


def cancelled(reason: CancelReason) -> dict[str, object]:
    return {"status": Status.CANCELLED, "cancel_reason": reason, "due_at": None, "token": None}


def cancel_waiting(tx: Transaction, endpoint_id: str, reason: CancelReason) -> None:
    statement = update(Delivery).where(Delivery.endpoint_id == endpoint_id, WAITING)
    if reason == CancelReason.ENDPOINT_DISABLED:
        statement = statement.where(Delivery.priority != Priority.TEST)
    tx.execute(statement.values(cancelled(reason)))


def stamp(tx: Transaction, delivery_ids: Collection[str]) -> str:
    """Give waiting deliveries a fresh token, which supersedes any job they had."""
    token = new_token()
    statement = update(Delivery).where(_IDS.hold(Delivery.id), STILL_WAITING)
    tx.execute(statement.values(token=token, copies=0, dispatched_at=tx.now), _IDS.of(delivery_ids))
    return token


def dispatch(tx: Transaction, *endpoint_ids: str) -> None:
    """Have a worker look at the endpoints. A job for the first row is enough: the sender takes all that are due."""
    if heads := _HEADS.read(tx, endpoint_ids):
        tx.jobs.append(Deliver((stamp(tx, [head.id for head in heads]),)))
