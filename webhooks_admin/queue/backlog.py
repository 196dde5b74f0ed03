"""How much is waiting, and for how long."""

from datetime import datetime
from typing import Any

from sqlalchemy import func, literal_column, select

from ..db.models import QueuedDelivery
from ..db.store import Transaction
from .overdue import most_overdue


def count(tx: Transaction, *conditions: Any, cap: int | None) -> int:
    """The rows that meet `conditions`, but at most `cap`, where the counting stops."""
    rows = select(literal_column("1")).where(*conditions).limit(cap).subquery()
    return tx.execute(select(func.count()).select_from(rows)).scalar_one()


def backlog(tx: Transaction, cap: int | None = None, endpoint_id: str | None = None) -> int:
    """Deliveries that are pending or retrying, due or not."""
    own = [] if endpoint_id is None else [QueuedDelivery.endpoint_id == endpoint_id]
    return count(tx, QueuedDelivery.claim_expires_at.is_(None), *own, cap=cap)


def oldest_due(tx: Transaction) -> datetime | None:
    """When the delivery that has waited longest became due. Paused endpoints and open breakers are left out."""
    return min(most_overdue(tx, tx.now, 1).values(), default=None)
