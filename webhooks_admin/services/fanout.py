"""Stores messages with a delivery for each endpoint that wants them, and dispatches those."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import insert, select

from ..errors import Invalid
from ..rules.ids import new_id, new_token
from ..rules.jobs import Deliver
from ..rules.names import patterns_matching
from ..rules.statuses import CancelReason, Priority, Status
from ..rules.times import to_micros
from ..storage.models import Delivery, Endpoint
from ..storage.sql import Keys, Rows
from ..storage.store import Transaction

MAX_DELIVERIES_PER_CALL = 200_000


class Recipient(NamedTuple):
    id: str
    enabled: bool
    paused: bool


class DeliverySummary(NamedTuple):
    id: str
    endpoint_id: str
    status: str


@dataclass(slots=True)
class MessageSummary:
    id: str
    tenant: str
    event_type: str
    created_at: datetime
    payload_pruned: bool = False
    deliveries: list[DeliverySummary] = field(default_factory=list)


_TENANTS = Keys("tenants")
_ENDPOINTS = select(Endpoint.id, Endpoint.tenant, Endpoint.event_types, Endpoint.disabled_at, Endpoint.paused_at).where(
    _TENANTS.hold(Endpoint.tenant), Endpoint.deleted_at.is_(None)
)
_NEW = Rows(
    "new",
    id=str,
    message_id=str,
    endpoint_id=str,
    tenant=str,
    event_type=str,
    payload_size=int,
    created_at=int,
    priority=int,
    status=str,
    due_at=int,
    token=str,
    cancel_reason=str,
)
_INSERT = insert(Delivery).from_select(list(_NEW.columns), _NEW.select())


class Subscriptions:
    """Which endpoints of some tenants want which event types."""

    def __init__(self, tx: Transaction, tenants: Iterable[str]) -> None:
        self._by_pattern: dict[tuple[str, str], list[Recipient]] = defaultdict(list)
        self.tenants_with_endpoints: set[str] = set()
        self._found: dict[tuple[str, str], list[Recipient]] = {}
        for endpoint_id, tenant, patterns, disabled_at, paused_at in tx.execute(_ENDPOINTS, _TENANTS.of(tenants)).all():
            recipient = Recipient(endpoint_id, disabled_at is None, paused_at is not None)
            self.tenants_with_endpoints.add(tenant)
            for pattern in patterns or ["*"]:
                self._by_pattern[tenant, pattern].append(recipient)

    def recipients(self, tenant: str, event_type: str) -> list[Recipient]:
        if (tenant, event_type) not in self._found:
            lists = (self._by_pattern.get((tenant, pattern), ()) for pattern in patterns_matching(event_type))
            self._found[tenant, event_type] = sorted(set().union(*lists))
        return self._found[tenant, event_type]


def add_deliveries(
    tx: Transaction,
    messages: Sequence[tuple[MessageSummary, int, Sequence[Recipient]]],
    priority: Priority = Priority.LIVE,
) -> None:
    """For each stored message, its payload's size and its recipients. One token and one job cover them all."""
    if sum(len(recipients) for _, _, recipients in messages) > MAX_DELIVERIES_PER_CALL:
        raise Invalid("messages", f"make more than {MAX_DELIVERIES_PER_CALL:,} deliveries; send smaller batches.")
    token, now, needs_job = new_token(), to_micros(tx.now), False
    rows = []
    for message, size, recipients in messages:
        about = (message.tenant, message.event_type, size, to_micros(message.created_at), priority)
        for recipient in recipients:
            state: tuple[Any, ...]
            if not recipient.enabled and priority != Priority.TEST:
                state = (Status.CANCELLED, None, None, CancelReason.ENDPOINT_DISABLED)
            elif recipient.paused:
                state = (Status.PENDING, now, None, None)
            else:
                state, needs_job = (Status.PENDING, now, token, None), True
            delivery_id = new_id("dlv", message.created_at)
            rows.append((delivery_id, message.id, recipient.id, *about, *state))
            message.deliveries.append(DeliverySummary(delivery_id, recipient.id, state[0]))
    if rows:
        tx.execute(_INSERT, _NEW.bind(rows))
    if needs_job:
        tx.jobs.append(Deliver((token,)))
