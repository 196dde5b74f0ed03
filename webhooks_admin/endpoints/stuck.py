"""Finds the ordered endpoints that are healthy by their own row, although one of their ordering groups is stuck.

A receiver that refuses one message and accepts the others is not failing, yet everything behind that message waits.
Only the queue shows this, so it is not one of the states in `states.py`.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Select, select

from ..db.models import RETRYING, Endpoint, QueuedDelivery
from ..db.sql import Keys, distinct_values
from ..db.store import Transaction
from ..queue import ordering
from .states import State, in_state

# The search covers this many endpoints that have a retry, this many healthy ordered ones among them, and this many
# retries of each, taking those with the most attempts.
_MOST_WITH_RETRIES, _MOST_ORDERED, _MOST_RETRIES = 5000, 100, 1000
_IDS, _TENANTS = Keys("ids"), Keys("tenants")


class Blocker(NamedTuple):
    """A delivery that waits for a retry while later deliveries of its ordering group wait for it."""

    ordering_key: str
    error_code: str | None
    status_code: int | None
    queued_at: datetime


def retrying_firsts(endpoint_id: str, *, only_blockers: bool = False) -> Select[str]:
    """Return a query for the ids of the endpoint's retrying deliveries that are the first of their ordering groups.

    Those that hold others back come first. Apart from that, the oldest come first.
    """
    retries = select(QueuedDelivery.id, QueuedDelivery.ordering_group).where(
        RETRYING, QueuedDelivery.endpoint_id == endpoint_id
    )
    oldest = retries.order_by(QueuedDelivery.attempts.desc()).limit(_MOST_RETRIES).subquery().c
    second = ordering.members_of(oldest.ordering_group).offset(1).limit(1).correlate(oldest.id.table).scalar_subquery()
    firsts = select(oldest.id).where(oldest.id == ordering.first_of(oldest.ordering_group))
    if only_blockers:
        return firsts.where(second.is_not(None)).order_by(oldest.id)
    return firsts.order_by(second.is_(None), oldest.id)


def oldest_blocker(tx: Transaction, endpoint_id: str) -> Blocker | None:
    delivery_id = tx.execute(retrying_firsts(endpoint_id, only_blockers=True).limit(1)).scalar()
    if not (first := tx.session.get(QueuedDelivery, delivery_id) if delivery_id else None):
        return None
    return Blocker(
        ordering.key_of(first), first.error_code, first.status_code, first.redelivered_at or first.created_at
    )


def stuck_endpoints(tx: Transaction, tenants: Collection[str] | None = None) -> list[Endpoint]:
    """Return the healthy endpoints that have a blocker, of these tenants or of all."""
    group = QueuedDelivery.ordering_group
    if not tx.execute(select(group).where(group.is_not(None)).order_by(group).limit(1)).first():
        return []
    with_retries = distinct_values(QueuedDelivery.endpoint_id, RETRYING).limit(_MOST_WITH_RETRIES)
    values = _IDS.of(tx.execute(with_retries).scalars())
    query = select(Endpoint).where(_IDS.contains(Endpoint.id), Endpoint.ordered, in_state(State.HEALTHY))
    if tenants is not None:
        query, values = query.where(_TENANTS.contains(Endpoint.tenant)), {**values, **_TENANTS.of(tenants)}
    suspects = tx.session.scalars(query.order_by(Endpoint.id).limit(_MOST_ORDERED), values).all()
    return [endpoint for endpoint in suspects if oldest_blocker(tx, endpoint.id)]
