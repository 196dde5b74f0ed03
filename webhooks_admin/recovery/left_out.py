"""Counts the missed deliveries that fall outside a time range, and finds the oldest missed delivery.

Only the deliveries that the overview lists are considered: missed, and not yet resent, pruned or dismissed. A recovery
starts at the oldest of them by default, and a user who chooses a narrower range is told how many deliveries that range
leaves out.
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
    """The numbers of missed deliveries created before and after a time range. Each count stops at `MOST_COUNTED`."""

    earlier: int
    later: int
    oldest: datetime | None  # when the oldest missed delivery was created, inside or outside the range

    @property
    def total(self) -> int:
        return self.earlier + self.later

    @property
    def capped(self) -> bool:
        return MOST_COUNTED in (self.earlier, self.later)


def oldest_missed(tx: Transaction, *, tenant: str | None = None, endpoint_id: str | None = None) -> datetime | None:
    """Return when the oldest missed delivery was created, or None if there is no missed delivery.

    It looks at one endpoint if `endpoint_id` is given, and otherwise at every endpoint that a recovery would include.
    """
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
    """Count the missed deliveries that were created before `since` or after `until`.

    It looks at one endpoint if `endpoint_id` is given, and otherwise at every endpoint that a recovery would include.
    """
    missed = (FinishedDelivery.endpoint_id.in_(_endpoints(tenant, endpoint_id).with_only_columns(_ITS_ID)), NOT_RESENT)
    return LeftOut(
        earlier=count(tx, *missed, FinishedDelivery.id < id_floor("dlv", since), cap=MOST_COUNTED),
        later=count(tx, *missed, FinishedDelivery.id > id_floor("dlv", until), cap=MOST_COUNTED) if until else 0,
        oldest=oldest_missed(tx, tenant=tenant, endpoint_id=endpoint_id),
    )


def _endpoints(tenant: str | None, endpoint_id: str | None) -> Select[Any]:
    """Return a query for the id of the given endpoint, or for the ids of the endpoints that a recovery includes.

    A recovery skips endpoints that were disabled by hand or by a 410 response, whatever its range.
    """
    live = select(Endpoint.id).where(Endpoint.deleted_at.is_(None))
    if endpoint_id:
        return live.where(Endpoint.id == endpoint_id)
    taken = live.where(func.coalesce(Endpoint.disabled_reason, DisabledReason.FAILURES) == DisabledReason.FAILURES)
    if tenant:
        return taken.where(Endpoint.tenant == tenant)
    with_misses = distinct_values(FinishedDelivery.endpoint_id, NOT_RESENT)
    return taken.where(Endpoint.id.in_(with_misses.with_only_columns(id_text(with_misses.selected_columns.value))))
