"""Counts the deliveries that are waiting, and finds how long the oldest has waited."""

from datetime import datetime
from typing import Any

from sqlalchemy import func, literal_column, select

from ..db.models import QueuedDelivery
from ..db.store import Transaction
from .overdue import most_overdue


def count(tx: Transaction, *conditions: Any, cap: int | None) -> int:
    """Count the rows that meet `conditions`, and stop counting at `cap`."""
    rows = select(literal_column("1")).where(*conditions).limit(cap).subquery()
    return tx.execute(select(func.count()).select_from(rows)).scalar_one()


def backlog(tx: Transaction, cap: int | None = None, endpoint_id: str | None = None) -> int:
    """Count the pending and retrying deliveries, whether or not they are due yet."""
    own = [] if endpoint_id is None else [QueuedDelivery.endpoint_id == endpoint_id]
    return count(tx, QueuedDelivery.claim_expires_at.is_(None), *own, cap=cap)


def oldest_due(tx: Transaction) -> datetime | None:
    """Return when the longest-waiting delivery fell due. Pauses, open breakers and pull endpoints are ignored."""
    return min(most_overdue(tx, tx.now, 1).values(), default=None)
