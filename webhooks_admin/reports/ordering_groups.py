"""Reads the state of an ordered endpoint's ordering groups, for the console.

An ordering group is an endpoint's unfinished deliveries that share an ordering key. They are sent one at a time.
"""

from typing import Any, NamedTuple

from sqlalchemy import func, select

from ..db.models import Delivery, Endpoint
from ..db.store import Transaction
from ..endpoints.stuck import retrying_firsts
from ..queue import ordering
from .diagnosis import CAP

MOST_LISTED = 10


class GroupPosition(NamedTuple):
    """The position of an unfinished delivery in its ordering group. The counts stop at `CAP`."""

    key: str  # the ordering key; empty for the group of messages that have no key
    first: Delivery
    ahead: int
    behind: int  # counted only for the group's first delivery, and otherwise 0


class StuckGroups(NamedTuple):
    groups: list[GroupPosition]  # the position of the first delivery of each group
    more: bool


def position_of(tx: Transaction, delivery: Delivery) -> GroupPosition | None:
    if not delivery.ordering_group:
        return None
    first_id = tx.execute(ordering.members_of(delivery.ordering_group).limit(1)).scalar()
    first = tx.session.get(Delivery, first_id) if first_id else None
    if first is None or first.id == delivery.id:
        return _position_of_first(tx, delivery)
    return GroupPosition(ordering.key_of(delivery), first, _count(tx, ordering.members_before(delivery), CAP), 0)


def stuck_groups(tx: Transaction, endpoint: Endpoint) -> StuckGroups:
    """Return the endpoint's ordering groups whose first delivery has failed and is waiting for a retry.

    Groups in which other deliveries are waiting are listed first. Apart from that, the oldest come first.
    """
    if not endpoint.ordered:
        return StuckGroups([], more=False)
    ids = tx.execute(retrying_firsts(endpoint.id).limit(MOST_LISTED + 1)).scalars().all()
    found = {first.id: first for first in tx.session.scalars(select(Delivery).where(Delivery.id.in_(ids)))}
    return StuckGroups([_position_of_first(tx, found[each]) for each in ids[:MOST_LISTED]], more=len(ids) > MOST_LISTED)


def _position_of_first(tx: Transaction, first: Delivery) -> GroupPosition:
    return GroupPosition(
        ordering.key_of(first), first, 0, max(_count(tx, ordering.members_of(first.ordering_group), CAP + 1) - 1, 0)
    )


def _count(tx: Transaction, members: Any, most: int) -> int:
    return tx.execute(select(func.count()).select_from(members.limit(most).subquery())).scalar_one()
