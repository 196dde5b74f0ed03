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
from ..publishing.messages import message_retracted, payload_pruned
from ..queue import breaker, transitions, wakeups
from ..queue.rows import read_queued
from ..values.statuses import FINAL, CancelReason, Status

_IDS = Keys("ids")


@dataclass
class MessageRedelivery:
    """The deliveries of a message that were queued again, and the reason for each delivery that was not."""

    queued: list[Delivery] = field(default_factory=list)
    refused: dict[str, Conflict] = field(default_factory=dict)  # by delivery id


def redeliver(tx: Transaction, tenant: str | None, delivery_id: str) -> Delivery:
    """Put a finished delivery back in the queue, where it gets a new series of attempts."""
    endpoint, delivery = _locked(tx, tenant, delivery_id)
    if find(tx, Message, tenant, delivery.message_id).retracted:
        raise message_retracted(delivery.message_id)
    require_accepting(endpoint)
    if delivery.status not in FINAL:
        raise _in_progress(endpoint, delivery)
    if not (sizes := with_payload(tx, [delivery.message_id])):
        raise payload_pruned(delivery.message_id)
    transitions.start_series(tx, {endpoint.id: endpoint}, {delivery.id: sizes[delivery.message_id]})
    audit.record(tx, "delivery.redelivered", delivery.id, endpoint=endpoint)
    return find(tx, Delivery, tenant, delivery.id)


def redeliver_message(tx: Transaction, tenant: str | None, message_id: str) -> MessageRedelivery:
    """Redeliver every delivery of the message that can be redelivered.

    If no delivery can be, the `Conflict` of the first delivery is raised.
    """
    message = find(tx, Message, tenant, message_id)
    result = MessageRedelivery()
    for _, delivery_id in sorted(deliveries_of(tx, [message.id], "endpoint_id", "id")):
        try:
            result.queued.append(redeliver(tx, tenant, delivery_id))
        except Conflict as refusal:
            result.refused[delivery_id] = refusal
    if not result.queued:
        nowhere = (
            f"The message {message.id} went to no endpoint; "
            "add an endpoint that subscribes to its event type, and publish it again."
        )
        raise next(iter(result.refused.values()), Conflict("endpoint_not_accepting", nowhere))
    return result


def retry_now(tx: Transaction, tenant: str | None, delivery_id: str) -> Delivery:
    """Make a `retrying` delivery due immediately. A delivery with any other status is returned unchanged.

    This also closes the endpoint's circuit breaker and ends any wait that the receiver requested with Retry-After.
    """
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
    """Cancel a waiting delivery. A finished delivery is returned unchanged, and one being sent raises `Conflict`."""
    endpoint, delivery = _locked(tx, tenant, delivery_id)
    if delivery.status == Status.SENDING:
        raise Conflict(
            "delivery_in_progress", f"The delivery {delivery.id} is being sent; try again when the attempt has ended."
        )
    if transitions.cancel(tx, read_queued(tx, [delivery.id]).rows, CancelReason.MANUAL):
        audit.record(tx, "delivery.cancelled", delivery.id, endpoint=endpoint)
    return find(tx, Delivery, tenant, delivery.id)


def with_payload(tx: Transaction, message_ids: Collection[str]) -> dict[str, int]:
    """Return the payload size, by message id, of each of these messages whose payload has not been pruned.

    The payloads are locked, so pruning cannot remove them before this transaction ends.
    """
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
    elif endpoint.is_pull:
        advice = "it waits for the endpoint's consumer to pull it"
    else:
        advice = "it goes out as soon as a worker and the rate limit allow"
    return Conflict(
        "delivery_in_progress",
        f"Only a finished delivery can be redelivered. {delivery.id} is still {delivery.status}; {advice}.",
        hint=command and f"The command is `webhooks-admin {command} {endpoint.id}`.",
    )


def _locked(tx: Transaction, tenant: str | None, delivery_id: str) -> tuple[Endpoint, Delivery]:
    """Lock a delivery's endpoint, and return the endpoint and the delivery as it is under that lock."""
    endpoint = find(tx, Endpoint, tenant, find(tx, Delivery, tenant, delivery_id).endpoint_id, lock=True)
    return endpoint, find(tx, Delivery, tenant, delivery_id)
