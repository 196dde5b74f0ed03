"""Raises the alert `endpoint.behind`, once from when an endpoint falls behind until it has caught up.

An endpoint is behind if a delivery has been due for `behind_after` and waits for the rate limit or a consumer. It has
caught up when no delivery has been due for a tenth of that time, so a backlog that hovers around the limit raises only
one alert.
"""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import delete, select

from ..db.models import QUEUED_AT, BehindEndpoint, Endpoint, QueuedDelivery
from ..db.sql import upsert
from ..db.store import Store, Transaction
from ..publishing.alerts import Alert, raise_alerts
from ..publishing.fanout import Subscriptions
from ..queue.due import first_due
from ..queue.gate import HoldReason, cancel_reason
from ..queue.overdue import all_overdue
from ..queue.rows import IDS, GateRow, lock_endpoints
from ..queue.withholding import find_withheld
from ..reports.diagnosis import hold_at_gate
from ..values.names import SYSTEM_TENANT
from ..values.statuses import EndpointKind
from ..values.times import from_micros, rfc3339, to_micros

_PAGE = 200
_DUE_PER_ENDPOINT = 10  # An endpoint whose first due deliveries are all frozen counts as having none.


def alert_about_endpoints_behind(store: Store) -> None:
    """Alert about the endpoints that have fallen behind, and forget those that have caught up."""
    now, behind_after = store.clock(), store.settings.behind_after
    with store.read() as tx:
        alerted = set(tx.execute(select(BehindEndpoint.endpoint_id)).scalars())
        listeners = Subscriptions(tx, [SYSTEM_TENANT]).subscribers(SYSTEM_TENANT, Alert.ENDPOINT_BEHIND)
    late_before, caught_up_after = now - behind_after, now - behind_after / 10
    suspects = [
        endpoint
        for endpoint, since, *_ in (all_overdue(store, now) if behind_after and listeners else ())
        if endpoint.id in alerted or endpoint.ordered or since <= to_micros(late_before)
    ]
    caught_up = set(alerted)
    for start in range(0, len(suspects), _PAGE):
        page = suspects[start : start + _PAGE]
        with store.read() as tx:
            since = _waiting_since(tx, [endpoint.id for endpoint in page])
            late = {key for key, at in since.items() if at <= late_before} - alerted
            late -= _pull_endpoints_released_since(tx, late, late_before)
            fallen = {each.id: since[each.id] for each in page if each.id in late and _reason(tx, each)}
        caught_up -= {key for key, at in since.items() if at <= caught_up_after}
        if fallen:
            with store.write() as tx:
                _alert(tx, fallen)
    if caught_up:
        with store.write() as tx:
            _forget(tx, caught_up)


def _waiting_since(tx: Transaction, endpoint_ids: Sequence[str]) -> dict[str, datetime]:
    """Return since when each endpoint's oldest due delivery has waited. Frozen deliveries are left out."""
    due = first_due(tx, endpoint_ids, _DUE_PER_ENDPOINT).rows
    withheld = {row.id for row in find_withheld(tx, [row.id for row in due])}
    # A delivery of an ordering group falls due only when its turn comes, but has waited ever since it was queued.
    firsts = IDS.of(row.id for row in due if row.is_first and not row.attempts)
    queued_at = dict(
        tx.execute(select(QueuedDelivery.id, QUEUED_AT).where(IDS.contains(QueuedDelivery.id)), firsts).all()
    )
    oldest: dict[str, datetime] = {}
    for row in due:
        if row.id not in withheld:
            since = queued_at.get(row.id) or from_micros(row.due_at)
            oldest[row.endpoint_id] = min(since, oldest.get(row.endpoint_id, since))
    return oldest


def _pull_endpoints_released_since(tx: Transaction, endpoint_ids: Collection[str], since: datetime) -> set[str]:
    """Return those whose pause or freeze has ended since then. Until it ended, their consumers could get nothing."""
    released = select(Endpoint.id).where(Endpoint.kind == EndpointKind.PULL, Endpoint.expiry_counts_from > since)
    return set(tx.execute(released.where(IDS.contains(Endpoint.id)), IDS.of(endpoint_ids)).scalars())


def _reason(tx: Transaction, endpoint: GateRow) -> str | None:
    """Return what the endpoint's due deliveries wait for, or None if that is not something that this alert reports."""
    if cancel_reason(endpoint) or endpoint.being_erased or endpoint.breaker_opened_at:
        return None
    hold = hold_at_gate(tx, endpoint)
    return hold.reason.value if hold and hold.reason in (HoldReason.RATE_LIMIT, HoldReason.CONSUMER) else None


def _alert(tx: Transaction, waiting_since: dict[str, datetime]) -> None:
    # A locked endpoint is left to the next sweep.
    endpoints = lock_endpoints(tx, waiting_since, wait=False).rows
    reasons = {endpoint.id: reason for endpoint in endpoints if (reason := _reason(tx, endpoint))}
    if not reasons:
        return
    # Of several sweeps at once, only the one that inserts an endpoint's row raises its alert.
    mark = upsert(tx.dialect, BehindEndpoint).values([{"endpoint_id": key} for key in sorted(reasons)])
    marked = set(tx.execute(mark.on_conflict_do_nothing().returning(BehindEndpoint.endpoint_id)).scalars())
    subjects = [
        {
            "tenant": each.tenant,
            "endpoint_id": each.id,
            "reason": reasons[each.id],
            "due_since": rfc3339(waiting_since[each.id]),
        }
        for each in endpoints
        if each.id in marked
    ]
    raise_alerts(tx, Alert.ENDPOINT_BEHIND, subjects)


def _forget(tx: Transaction, endpoint_ids: Collection[str]) -> None:
    key = BehindEndpoint.endpoint_id
    free = select(key).where(IDS.contains(key)).with_for_update(skip_locked=True).correlate(None)
    tx.execute(delete(BehindEndpoint).where(key.in_(free)), IDS.of(endpoint_ids))
