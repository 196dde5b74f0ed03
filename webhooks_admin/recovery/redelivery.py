"""Redelivers, retries or cancels single deliveries."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import select

from ..access import audit
from ..db.by_message import deliveries_of
from ..db.lookup import find
from ..db.models import Delivery, Endpoint, Message, Payload
from ..db.sql import Keys
from ..db.store import Transaction
from ..endpoints.lifecycle import require_accepting
from ..errors import Conflict
from ..publishing.messages import payload_pruned
from ..queue import breaker, transitions, wakeups
from ..queue.rows import read_queued
from ..values.statuses import FINAL, CancelReason, Status

_IDS = Keys("ids")


@dataclass
class MessageRedelivery:
    queued: list[Delivery] = field(default_factory=list)
    refused: dict[str, Conflict] = field(default_factory=dict)  # by delivery id


def redeliver(tx: Transaction, tenant: str | None, delivery_id: str) -> Delivery:
    endpoint, delivery = _locked(tx, tenant, delivery_id)
    require_accepting(endpoint)
    if delivery.status not in FINAL:
        raise _in_progress(endpoint, delivery)
    if not (sizes := with_payload(tx, [delivery.message_id])):
        raise payload_pruned(delivery.message_id)
    transitions.start_series(tx, endpoint, {delivery.id: sizes[delivery.message_id]})
    audit.record(tx, "delivery.redelivered", delivery.id, endpoint=endpoint)
    return find(tx, Delivery, tenant, delivery.id)


def redeliver_message(tx: Transaction, tenant: str | None, message_id: str) -> MessageRedelivery:
    """Every finished delivery that can be redelivered. If none can, the first one's refusal is raised."""
    message = find(tx, Message, tenant, message_id)
    result = MessageRedelivery()
    for _, delivery_id in sorted(deliveries_of(tx, [message.id], "endpoint_id", "id")):
        try:
            result.queued.append(redeliver(tx, tenant, delivery_id))
        except Conflict as refusal:
            result.refused[delivery_id] = refusal
    if not result.queued:
        nowhere = f"The message {message.id} went to no endpoint; add one that wants its type and publish it again."
        raise next(iter(result.refused.values()), Conflict("endpoint_not_accepting", nowhere))
    return result


def retry_now(tx: Transaction, tenant: str | None, delivery_id: str) -> Delivery:
    """Make a retry due, and end the holds that the receiver's failures caused. Any other delivery stays as it is."""
    endpoint, delivery = _locked(tx, tenant, delivery_id)
    if delivery.status == Status.RETRYING:
        require_accepting(endpoint)
        endpoint.held_until = None
        breaker.close_breaker(tx, endpoint)
        if delivery.due_at and delivery.due_at > tx.now:
            transitions.retry_now(tx, delivery.id)
        wakeups.dispatch(tx, endpoint.id)
        audit.record(tx, "delivery.retried", delivery.id, endpoint=endpoint)
    return find(tx, Delivery, tenant, delivery.id)


def cancel(tx: Transaction, tenant: str | None, delivery_id: str) -> Delivery:
    """A final delivery is left as it is."""
    endpoint, delivery = _locked(tx, tenant, delivery_id)
    if delivery.status == Status.SENDING:
        raise Conflict(
            "delivery_in_progress", f"The delivery {delivery.id} is being sent; try again when the attempt has ended."
        )
    if transitions.cancel(tx, read_queued(tx, [delivery.id]).rows, CancelReason.MANUAL):
        audit.record(tx, "delivery.cancelled", delivery.id, endpoint=endpoint)
    return find(tx, Delivery, tenant, delivery.id)


def with_payload(tx: Transaction, message_ids: Collection[str]) -> dict[str, int]:
    """Those that still have their payload, with its size. Pruning leaves it until this transaction has ended."""
    query = select(Payload.message_id, Payload.size).where(_IDS.contains(Payload.message_id))
    return dict(tx.execute(query.with_for_update(read=True), _IDS.of(message_ids)).all())


def _in_progress(endpoint: Endpoint, delivery: Delivery) -> Conflict:
    command = ""
    if delivery.status == Status.SENDING:
        advice = "try again when the attempt has ended"
    elif endpoint.paused:
        advice, command = "it goes out once its endpoint is resumed", "resume"
    elif delivery.status == Status.RETRYING:
        advice, command = "wait for its next attempt, or have it retried now", "retry-now"
    else:
        advice = "it goes out as soon as a worker and the rate limit allow"
    return Conflict(
        "delivery_in_progress",
        f"What is still under way cannot be redelivered. {delivery.id} is still {delivery.status}; {advice}.",
        hint=command and f"The command is `webhooks-admin {command} {endpoint.id}`.",
    )


def _locked(tx: Transaction, tenant: str | None, delivery_id: str) -> tuple[Endpoint, Delivery]:
    endpoint = find(tx, Endpoint, tenant, find(tx, Delivery, tenant, delivery_id).endpoint_id, lock=True)
    return endpoint, find(tx, Delivery, tenant, delivery_id)
