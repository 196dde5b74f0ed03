"""What pages say of an ordered endpoint's lines."""

from typing import Any, NamedTuple

from sqlalchemy import func, select

from ..db.models import RETRYING, Delivery, Endpoint, QueuedDelivery
from ..db.store import Transaction
from ..queue import ordering
from .diagnosis import CAP

MOST_LISTED = 10
_RETRIES_READ = 1000  # those with the most attempts, among which stuck lines are looked for


class Standing(NamedTuple):
    """Where an unfinished delivery stands in its line. The counts stop at `CAP`."""

    key: str  # empty for the messages that have none
    head: Delivery
    ahead: int
    behind: int  # counted only for the head


class StuckLines(NamedTuple):
    heads: list[Standing]
    more: bool


def standing_of(tx: Transaction, delivery: Delivery) -> Standing | None:
    if not delivery.line:
        return None
    head_id = tx.execute(ordering.members_of(delivery.line).limit(1)).scalar()
    head = tx.session.get(Delivery, head_id) if head_id else None
    if head is None or head.id == delivery.id:
        return _as_head(tx, delivery)
    return Standing(ordering.key_of(delivery), head, _count(tx, ordering.members_before(delivery), CAP), 0)


def stuck_lines(tx: Transaction, endpoint: Endpoint) -> StuckLines:
    """Those whose head has failed and waits for a retry. First those that hold others back, and then the oldest."""
    if not endpoint.ordered:
        return StuckLines([], more=False)
    retries = select(QueuedDelivery.id, QueuedDelivery.line).where(RETRYING, QueuedDelivery.endpoint_id == endpoint.id)
    oldest = retries.order_by(QueuedDelivery.attempts.desc()).limit(_RETRIES_READ).subquery().c
    second = ordering.members_of(oldest.line).offset(1).limit(1).correlate(oldest.id.table).scalar_subquery()
    heads = select(oldest.id).where(oldest.id == ordering.head_of(oldest.line)).order_by(second.is_(None), oldest.id)
    ids = tx.execute(heads.limit(MOST_LISTED + 1)).scalars().all()
    found = {head.id: head for head in tx.session.scalars(select(Delivery).where(Delivery.id.in_(ids)))}
    return StuckLines([_as_head(tx, found[each]) for each in ids[:MOST_LISTED]], more=len(ids) > MOST_LISTED)


def _as_head(tx: Transaction, head: Delivery) -> Standing:
    return Standing(ordering.key_of(head), head, 0, max(_count(tx, ordering.members_of(head.line), CAP + 1) - 1, 0))


def _count(tx: Transaction, members: Any, most: int) -> int:
    return tx.execute(select(func.count()).select_from(members.limit(most).subquery())).scalar_one()
