"""Fails the deliveries that have waited for a pull endpoint's consumer for longer than `pull_expiry`.

Pauses and freezes do not count: when one ends, the wait of all the endpoint's deliveries starts again. In an ordering
group only the first delivery is due. When it expires, those behind it count as having been due since it was.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import select, update

from ..db.models import Endpoint
from ..db.store import Store, Transaction
from ..errors import run_batch_isolating_failures
from ..events import DeliveryFailed
from ..protocol.outcomes import ErrorCode
from ..publishing.alerts import Alert, raise_alerts
from ..queue import ordering, transitions, withholding
from ..queue.due import DueRow, first_due
from ..queue.gate import is_paused
from ..queue.overdue import all_overdue
from ..queue.rows import IDS, DeliveryRow, QueuedRow, lock_endpoints, read_queued
from ..values.statuses import EndpointKind, Priority, Status
from ..values.times import to_micros

CHUNK = 500
_GROUPS_PER_CHUNK = 50  # Each ordering group takes two queries.
_MOST_FURTHER_CHUNKS = 200  # in one sweep, beyond each endpoint's first chunk

Count = Callable[[Transaction, Iterable[tuple[DeliveryRow, Status, int]]], None]


def fail_expired(store: Store, count: Count) -> int:
    """Fail expired deliveries in chunks, taking the endpoints in turn, and return how many.

    `count` adds them to their endpoints' statistics, in the same transaction.
    """
    endpoints = (each.endpoint for each in all_overdue(store, store.clock() - store.settings.pull_expiry))
    turns = deque(each.id for each in endpoints if each.kind == EndpointKind.PULL and not is_paused(each))
    failed = further = 0
    while turns:
        began, endpoint_id = time.monotonic(), turns.popleft()
        chunks = run_batch_isolating_failures(
            partial(_commit_chunk, store, count), [endpoint_id], "expire the deliveries of {}".format
        )
        for in_chunk, may_have_more in chunks:
            failed += in_chunk
            if may_have_more and (further := further + 1) <= _MOST_FURTHER_CHUNKS:
                turns.append(endpoint_id)
                time.sleep(time.monotonic() - began)  # This leaves the database to others for half of the time.
    return failed


def restart_after_freeze(tx: Transaction, tenant: str | None) -> None:
    """Start the wait again for the pull endpoints of a tenant, or of all tenants, whose freeze is being lifted.

    A frozen delivery that no pull has come across is still due, and the time that it was frozen is not recorded.
    """
    pulled = select(Endpoint.id).where(Endpoint.kind == EndpointKind.PULL, Endpoint.deleted_at.is_(None))
    covered = pulled.where(Endpoint.tenant == tenant) if tenant else pulled
    if locked := tx.execute(covered.order_by(Endpoint.id).with_for_update(key_share=True)).scalars().all():
        tx.execute(update(Endpoint).where(IDS.contains(Endpoint.id)).values(expiry_counts_from=tx.now), IDS.of(locked))


def _commit_chunk(store: Store, count: Count, endpoint_ids: Sequence[str]) -> tuple[int, bool]:
    """Fail one chunk of a single endpoint's expired deliveries. Return how many, and whether more may be left."""
    with store.write() as tx:
        cutoff = tx.now - tx.settings.pull_expiry
        if not (old := _due_before(tx, endpoint_ids, cutoff)):
            return 0, False
        if not_first := [row.id for row in old if row.is_first is False]:
            ordering.set_back(tx, not_first)
        firsts = [row.id for row in old if row.is_first]
        taken = [row.id for row in old if row.is_first is None] + firsts[:_GROUPS_PER_CHUNK]
        withheld = withholding.find_withheld(tx, taken)
        withholding.withhold(tx, withheld)
        expired = read_queued(tx, set(taken) - {row.id for row in withheld}).rows
        behind, next_firsts = _behind(tx, [row for row in expired if row.ordering_group], cutoff)
        transitions.fail_as_not_pulled(tx, expired + behind)
        transitions.make_due_since(tx, next_firsts)
        _announce(tx, expired + behind)
        count(tx, ((row, Status.FAILED, to_micros(tx.now)) for row in expired + behind))
    return len(expired + behind), len(old) == CHUNK or bool(firsts)


def _due_before(tx: Transaction, endpoint_ids: Sequence[str], cutoff: datetime) -> list[DueRow]:
    """Lock the endpoint, and read a chunk of its deliveries that have waited since `cutoff`, if that wait counts."""
    locked = [row.id for row in lock_endpoints(tx, endpoint_ids, wait=True).rows if not is_paused(row)]
    restarted = select(Endpoint.id).where(Endpoint.id.in_(locked), Endpoint.expiry_counts_from > cutoff)
    if tx.execute(restarted).first():
        return []
    return [row for row in first_due(tx, locked, CHUNK).rows if row.due_at <= to_micros(cutoff)][:CHUNK]


def _behind(tx: Transaction, firsts: Sequence[QueuedRow], cutoff: datetime) -> tuple[list[QueuedRow], dict[str, int]]:
    """Return the deliveries that expire with these first ones of their groups, and since when the next ones are due."""
    expired, next_firsts = list[QueuedRow](), dict[str, int]()
    for first in firsts:
        behind = ordering.read_group(tx, str(first.ordering_group), CHUNK // len(firsts) + 2)[1:]
        withheld = {row.id for row in withholding.find_withheld(tx, [row.id for row in behind])}
        for row in behind:
            if row.id in withheld or row.frozen_by or row.status != Status.PENDING:
                break
            due_at = max(row.redelivered_at or row.created_at, first.due_at or 0)
            if due_at > to_micros(cutoff) or row is behind[-1]:  # The last one read is left for the next chunk.
                next_firsts[row.id] = due_at
                break
            expired.append(row)
    return expired, next_firsts


def _announce(tx: Transaction, rows: Sequence[QueuedRow]) -> None:
    """Raise the event and the alert that any other final failure raises."""
    alerts = []
    for row in rows:
        ids = {"tenant": row.tenant, "endpoint_id": row.endpoint_id, "message_id": row.message_id}
        facts: dict[str, Any] = {**ids, "delivery_id": row.id, "event_type": row.event_type, "attempt": row.attempts}
        facts |= {"status_code": None, "error_code": ErrorCode.NOT_PULLED}
        tx.events.append(DeliveryFailed(**facts, final=True, next_attempt_at=None))
        if row.priority != Priority.TEST:
            alerts.append(facts)
    raise_alerts(tx, Alert.DELIVERY_FAILED, alerts)
