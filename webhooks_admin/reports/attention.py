"""Finds the endpoints that the overview lists as needing attention.

Every query uses an index and has a limit, so its cost does not grow with the number of endpoints.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import distinct, func, select

from ..db.models import (
    HEALTHY_WITH_OTHER_SIGNING,
    IN_TROUBLE,
    NOT_RESENT,
    TROUBLE_SINCE,
    URGENCY,
    Attempt,
    Endpoint,
    FinishedDelivery,
)
from ..db.paging import PAGE_SIZE, Page, clean_cursor
from ..db.sql import distinct_values, id_text
from ..db.store import Transaction
from ..endpoints.listing import endpoints_by_id
from ..endpoints.stuck import stuck_endpoints
from ..queue.backlog import count
from ..signing.schemes import schemes, signing_problem
from ..values.ids import id_floor
from ..values.statuses import DisabledReason, EndpointKind
from . import correlated_failures
from .correlated_failures import Failing, FailureGroup

# The overview stops counting at these limits, and shows a figure such as "1,000+".
MOST_TROUBLED, MOST_IN_A_FAILURE_GROUP, MOST_NOT_RESENT, MOST_DELIVERIES = 1000, 500, 100, 1000
_RECENT_ATTEMPTS = 200


class Troubled(NamedTuple):
    first: list[Endpoint]  # endpoints that are losing messages come first, then the most recent problems
    total: int
    stuck: set[str]  # the ids of those that only have a stuck ordering group


class Missed(NamedTuple):
    endpoint: Endpoint
    deliveries: int
    since: datetime  # when the oldest of the missed deliveries was published


class NotResent(NamedTuple):
    first: list[Missed]
    total: int  # the number of endpoints


def troubled(tx: Transaction, shown: int) -> Troubled:
    """Return up to `shown` endpoints that are disabled, paused, failing, stuck or unable to sign, and their total."""
    worst = select(Endpoint).where(IN_TROUBLE).order_by(URGENCY.desc(), TROUBLE_SINCE.desc()).limit(shown)
    first, total = list(tx.session.scalars(worst)), count(tx, Endpoint.id.is_not(None), IN_TROUBLE, cap=MOST_TROUBLED)
    for name in tx.execute(distinct_values(Endpoint.signing, HEALTHY_WITH_OTHER_SIGNING)).scalars().all():
        if signing_problem(name, None):
            which: list[Any] = [HEALTHY_WITH_OTHER_SIGNING, Endpoint.signing == name]
            which += [Endpoint.key_id.is_(None)] if name in schemes() else []
            first += tx.session.scalars(select(Endpoint).where(*which).limit(shown))
            total += count(tx, *which, cap=MOST_TROUBLED)
    stuck = stuck_endpoints(tx)
    first += stuck
    first.sort(key=lambda endpoint: endpoint.disabled_reason == DisabledReason.MANUAL)
    return Troubled(first[:shown], min(total + len(stuck), MOST_TROUBLED), {endpoint.id for endpoint in stuck})


def latest_failure_group(tx: Transaction) -> FailureGroup | None:
    """Return the largest group of correlated failures among the endpoints that most recently began to fail.

    Pull endpoints are left out, here and in `count_succeeding`, because they say nothing about outgoing requests.
    """
    failing = Endpoint.failing_since
    query = select(
        *(failing, Endpoint.tenant, Endpoint.origin, Endpoint.error_code, Endpoint.status_code),
        *(Endpoint.kind, Endpoint.deleted_at, Endpoint.disabled_reason),
    )
    rows = tx.execute(query.where(failing.is_not(None)).order_by(failing.desc()).limit(MOST_IN_A_FAILURE_GROUP)).all()
    failure_group = correlated_failures.largest_group(
        [
            Failing(row.failing_since, row.tenant, urlsplit(row.origin).hostname or "", row.error_code, row.status_code)
            for row in rows
            if row.kind == EndpointKind.PUSH
            and not row.deleted_at
            and row.disabled_reason in (None, DisabledReason.FAILURES)
        ]
    )
    # The query's limit cut the group short, so look further back for its real start.
    if failure_group and len(rows) == MOST_IN_A_FAILURE_GROUP and failure_group.since == rows[-1].failing_since:
        earlier = (
            select(failing)
            .where(failing >= failure_group.since - correlated_failures.CORRELATION_WINDOW)
            .order_by(failing)
            .limit(1)
        )
        return failure_group._replace(since=tx.execute(earlier).scalar() or failure_group.since)
    return failure_group


def count_succeeding(tx: Transaction, since: datetime) -> int:
    """Count the endpoints that had a success among the installation's latest attempts, ignoring any before `since`."""
    latest = select(Attempt.endpoint_id, Attempt.error_code).where(Attempt.id >= id_floor("att", since))
    rows = latest.order_by(Attempt.id.desc()).limit(_RECENT_ATTEMPTS).subquery().c
    kind = select(Endpoint.kind).where(Endpoint.id == id_text(rows.endpoint_id)).scalar_subquery()
    succeeded = select(func.count(distinct(rows.endpoint_id))).where(rows.error_code.is_(None))
    return tx.execute(succeeded.where(kind == EndpointKind.PUSH)).scalar_one()


def not_resent(tx: Transaction, shown: int) -> NotResent:
    """Return up to `shown` endpoints with missed deliveries that have not been redelivered, pruned or dismissed."""
    live = _live(tx, _with_misses(tx, "", MOST_NOT_RESENT))
    return NotResent(_missed_by_each(tx, live[:shown]), len(live))


def list_not_resent(tx: Transaction, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[Missed]:
    """Return a page of all the endpoints of which `not_resent` returns the first."""
    ids = _with_misses(tx, clean_cursor(cursor) if cursor else "", limit + 1)
    return Page(_missed_by_each(tx, _live(tx, ids[:limit])), ids[limit - 1] if len(ids) > limit else None)


def _with_misses(tx: Transaction, after: str, most: int) -> Sequence[str]:
    endpoint_ids = distinct_values(FinishedDelivery.endpoint_id, NOT_RESENT, after=after)
    return tx.execute(endpoint_ids.limit(most)).scalars().all()


def _live(tx: Transaction, endpoint_ids: Sequence[str]) -> list[Endpoint]:
    return [endpoint for _, endpoint in sorted(endpoints_by_id(tx, endpoint_ids).items()) if not endpoint.deleted]


def _missed_by_each(tx: Transaction, endpoints: list[Endpoint]) -> list[Missed]:
    return list(filter(None, (missed_by(tx, endpoint) for endpoint in endpoints)))


def missed_by(tx: Transaction, endpoint: Endpoint) -> Missed | None:
    own = (FinishedDelivery.endpoint_id == endpoint.id, NOT_RESENT)
    since = tx.execute(select(FinishedDelivery.created_at).where(*own).order_by(FinishedDelivery.id).limit(1)).scalar()
    return Missed(endpoint, count(tx, *own, cap=MOST_DELIVERIES), since) if since else None
