"""How much is waiting, and for how long."""

from datetime import datetime
from typing import Any

from sqlalchemy import func, literal_column, select

from ...scheduling.due import WAITING, LineHeads
from ...scheduling.gate import IS_PAUSED
from ...storage.models import Delivery, Endpoint
from ...storage.store import Transaction

_HEADS = LineHeads(Delivery.due_at)


def count(tx: Transaction, *conditions: Any, cap: int | None) -> int:
    """The rows that meet `conditions`, but at most `cap`, where the counting stops."""
    rows = select(literal_column("1")).where(*conditions).limit(cap).subquery()
    return tx.execute(select(func.count()).select_from(rows)).scalar_one()


def backlog(tx: Transaction, cap: int | None = None, endpoint_id: str | None = None) -> int:
    """Deliveries that are pending or retrying, due or not."""
    own = [] if endpoint_id is None else [Delivery.endpoint_id == endpoint_id]
    return count(tx, WAITING, *own, cap=cap)


def oldest_due(tx: Transaction) -> datetime | None:
    """When the delivery that has waited longest became due. Paused endpoints are left out."""
    return min(due_since(tx).values(), default=None)


def due_since(tx: Transaction) -> dict[str, datetime]:
    """The same for each endpoint that has something due."""
    # Hops along the index from one endpoint to the next, however many rows each has.
    first = select(Delivery.endpoint_id).where(WAITING).order_by(Delivery.endpoint_id).limit(1)
    lines = select(first.scalar_subquery().label("id")).cte("lines", recursive=True)
    following = first.where(Delivery.endpoint_id > lines.c.id).scalar_subquery()
    lines = lines.union_all(select(following).where(lines.c.id.is_not(None)))
    active = select(Endpoint.id).join(lines, lines.c.id == Endpoint.id).where(~IS_PAUSED)
    oldest: dict[str, datetime] = {}
    for _, endpoint_id, due_at in _HEADS.read(tx, tx.execute(active).scalars().all()):
        oldest[endpoint_id] = min(due_at, oldest.get(endpoint_id, due_at))
    return oldest
