"""Lists unfinished deliveries, newest first.

The table `queue` has an index by endpoint but none by tenant, which would make every publish cost more. So a tenant's
deliveries are found through its endpoints. A filter that matches few rows may read the whole backlog of that tenant or
endpoint.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, select, union_all

from ..db.models import RETRYING, Endpoint, QueuedDelivery
from ..db.sql import along_index, first_rows, for_each, stored_like
from ..db.store import Transaction
from ..values.statuses import Status


def newest_unfinished(
    tx: Transaction,
    conditions: Sequence[Any],
    limit: int,
    *,
    tenant: str | None = None,
    endpoint_id: str | None = None,
    status: str | None = None,
    any_will_do: bool = False,
) -> list[str]:
    """Return the ids of the newest unfinished deliveries that meet `conditions`.

    `tenant`, `endpoint_id` and `status` repeat some of the conditions, and only choose the index. With `any_will_do`,
    the deliveries need not be the newest, and the search stops as soon as it has enough.
    """
    matching, newest = select(QueuedDelivery.id).where(*conditions), QueuedDelivery.id.desc()
    if status == Status.RETRYING:
        matching = matching.where(RETRYING)
    if status == Status.SENDING:
        queries = []
    elif not (tenant or endpoint_id):
        queries = [first_rows(matching.order_by(newest), limit)]
    else:
        named = Endpoint.id == endpoint_id if endpoint_id else Endpoint.tenant == tenant
        endpoints = select(Endpoint.id).where(named).subquery("own")
        each = _of_endpoint(matching, stored_like(QueuedDelivery.endpoint_id, endpoints.c.id), status)
        queries = [for_each(tx.dialect, endpoints, first_rows(each, limit), QueuedDelivery.id)]
    if status == Status.SENDING or (status is None and (tenant or endpoint_id)):
        # The index by endpoint leaves out deliveries that are being sent. Those are few, and have their own index.
        queries.append(matching.where(QueuedDelivery.claim_expires_at.is_not(None)))
    found = union_all(*(select(query.subquery()) for query in queries)).subquery().c
    return list(
        tx.execute(
            (select(found.id) if any_will_do else select(found.id).order_by(found.id.desc())).limit(limit)
        ).scalars()
    )


def _of_endpoint(matching: Select[Any], endpoint_id: Any, status: str | None) -> Select[Any]:
    if status == Status.RETRYING:
        own = matching.where(QueuedDelivery.endpoint_id == endpoint_id)
        return own.order_by(QueuedDelivery.created_at.desc(), QueuedDelivery.id.desc())
    waiting = matching.where(QueuedDelivery.claim_expires_at.is_(None))
    return along_index(waiting, QueuedDelivery.endpoint_id, endpoint_id, QueuedDelivery.id, newest_first=True)
