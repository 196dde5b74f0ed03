"""The missed deliveries that a range of time does not reach.

These are the deliveries that the overview lists: missed, and neither resent, pruned nor dismissed. A recovery starts at
the oldest of them unless it is told otherwise, and whoever chooses a narrower range is told what stays behind.
"""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from ..db.models import NOT_RESENT, Endpoint, FinishedDelivery
from ..db.sql import distinct_values, id_text, stored_like
from ..db.store import Transaction
from ..queue.backlog import count
from ..values.ids import created_at_of, id_floor
from ..values.statuses import DisabledReason

MOST_COUNTED = 1000
_ITS_ID = stored_like(FinishedDelivery.endpoint_id, Endpoint.id)


class LeftOut(NamedTuple):
    """How many missed deliveries were created before a range and after it. Each count stops at `MOST_COUNTED`."""

    earlier: int
    later: int
    oldest: datetime | None  # when the oldest missed delivery was created, whether or not the range holds it

    @property
    def total(self) -> int:
        return self.earlier + self.later

    @property
    def capped(self) -> bool:
        return MOST_COUNTED in (self.earlier, self.later)


def oldest_missed(tx: Transaction, *, tenant: str | None = None, endpoint_id: str | None = None) -> datetime | None:
    """When the oldest missed delivery of one endpoint was created, or of all the endpoints that a recovery takes."""
    own = (
        select(id_text(FinishedDelivery.id))
        .where(FinishedDelivery.endpoint_id == _ITS_ID, NOT_RESENT)
        .order_by(FinishedDelivery.id)
        .limit(1)
    )
    firsts = _endpoints(tenant, endpoint_id).with_only_columns(own.scalar_subquery().label("id")).select_from(Endpoint)
    oldest = tx.execute(select(func.min(firsts.subquery().c.id))).scalar()
    return created_at_of(oldest) if oldest else None


def left_out(
    tx: Transaction,
    since: datetime,
    until: datetime | None,
    *,
    tenant: str | None = None,
    endpoint_id: str | None = None,
) -> LeftOut:
    """What the range leaves out for one endpoint, or for all the endpoints that a recovery takes."""
    missed = (FinishedDelivery.endpoint_id.in_(_endpoints(tenant, endpoint_id).with_only_columns(_ITS_ID)), NOT_RESENT)
    return LeftOut(
        earlier=count(tx, *missed, FinishedDelivery.id < id_floor("dlv", since), cap=MOST_COUNTED),
        later=count(tx, *missed, FinishedDelivery.id > id_floor("dlv", until), cap=MOST_COUNTED) if until else 0,
        oldest=oldest_missed(tx, tenant=tenant, endpoint_id=endpoint_id),
    )


def _endpoints(tenant: str | None, endpoint_id: str | None) -> Select[Any]:
    """A recovery leaves alone what was disabled by hand or by a 410, so no range would reach those deliveries."""
    live = select(Endpoint.id).where(Endpoint.deleted_at.is_(None))
    if endpoint_id:
        return live.where(Endpoint.id == endpoint_id)
    taken = live.where(func.coalesce(Endpoint.disabled_reason, DisabledReason.FAILURES) == DisabledReason.FAILURES)
    if tenant:
        return taken.where(Endpoint.tenant == tenant)
    with_misses = distinct_values(FinishedDelivery.endpoint_id, NOT_RESENT)
    return taken.where(Endpoint.id.in_(with_misses.with_only_columns(id_text(with_misses.selected_columns.value))))
