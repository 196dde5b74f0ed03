"""Accepts messages from producers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from ...errors import Conflict, Invalid, quoted
from ...rules.ids import new_id
from ...rules.names import SYSTEM_TENANT, clean_name, clean_text
from ...rules.payloads import check_payload
from ...rules.schemas import check_against_schema
from ...rules.statuses import Priority
from ...rules.times import MICROSECOND, rfc3339
from ...scheduling.transitions import Recipient
from ...storage.store import Transaction
from ..access import audit
from ..endpoints.tenants import ensure_tenants
from ..lookup import find_endpoint
from . import catalogue
from .fanout import MessageSummary, Subscriptions, add_deliveries
from .messages import digest, store_messages, summarise

MAX_BATCH = 1000
MAX_IDEMPOTENCY_KEY = 255
TEST_EVENT_TYPE = "webhook.test"


@dataclass(slots=True)
class NewMessage:
    tenant: str
    event_type: str
    payload: bytes
    idempotency_key: str | None = None


def publish(tx: Transaction, message: NewMessage) -> MessageSummary:
    return _publish(tx, [message], where=None)[0]


def publish_batch(tx: Transaction, messages: Sequence[NewMessage]) -> list[MessageSummary]:
    if len(messages) > MAX_BATCH:
        raise Invalid("messages", f"there are {len(messages):,}; a batch takes at most {MAX_BATCH:,}.")
    return _publish(tx, messages, where="messages[{}]".format) if messages else []


def send_test(
    tx: Transaction, tenant: str | None, endpoint_id: str, event_type: str | None = None, payload: bytes | None = None
) -> MessageSummary:
    """One attempt, to this endpoint alone, whatever it subscribes to and even if it is disabled."""
    endpoint = find_endpoint(tx, tenant, endpoint_id)
    event_type = clean_name((event_type or "").strip() or TEST_EVENT_TYPE, "event_type")
    if payload is None:
        payload = catalogue.example_of(tx, event_type)
    if payload is None:
        data = {"endpoint_id": endpoint.id}
        payload = msgspec.json.encode({"type": event_type, "timestamp": rfc3339(tx.now), "data": data})
    check_payload(payload, tx.settings.max_payload_bytes)
    audit.record(tx, "endpoint.tested", event_type, endpoint=endpoint)
    return publish_to(tx, [NewMessage(endpoint.tenant, event_type, payload)], [Recipient.of(endpoint)], Priority.TEST)[
        0
    ]


def publish_to(
    tx: Transaction, messages: Sequence[NewMessage], recipients: Sequence[Recipient], priority: Priority
) -> list[MessageSummary]:
    """For messages that need no checking and have no idempotency key."""
    summaries = _summaries(tx, messages)
    pairs = list(zip(messages, summaries, strict=True))
    store_messages(tx, [(summary, message.payload, None) for message, summary in pairs])
    add_deliveries(tx, [(summary, len(message.payload), recipients) for message, summary in pairs], priority)
    return summaries


def _publish(tx: Transaction, given: Sequence[NewMessage], where: Callable[[int], str] | None) -> list[MessageSummary]:
    messages: list[NewMessage] = []
    for index, message in enumerate(given):
        with _blaming(where, index):
            messages.append(_clean(tx, message))
    schemas = catalogue.register(tx, (message.event_type for message in messages))
    tenants = {message.tenant for message in messages}
    subscriptions = Subscriptions(tx, tenants)
    ensure_tenants(tx, tenants - subscriptions.tenants_with_endpoints)

    summaries = _summaries(tx, messages)
    pairs = list(zip(messages, summaries, strict=True))
    holders = store_messages(tx, [(summary, message.payload, message.idempotency_key) for message, summary in pairs])
    new, repeats = [], {}
    for index, (message, summary) in enumerate(pairs):
        holder = holders.get((message.tenant, message.idempotency_key))
        if holder is None or holder.id == summary.id:
            # A repeat is not checked again: the schema may have changed since its first call was accepted.
            if schema := schemas[message.event_type]:
                with _blaming(where, index):
                    check_against_schema(message.payload, schema, message.event_type)
            new.append((summary, len(message.payload), subscriptions.recipients(message.tenant, message.event_type)))
        elif (holder.event_type, holder.payload_digest) == (message.event_type, digest(message.payload)):
            repeats[index] = holder
        else:
            field = f"{where(index)}.idempotency_key" if where else "Idempotency-Key"
            key = quoted(message.idempotency_key or "")
            raise Conflict("idempotency_conflict", f"{field}: {key} was used for another event type or payload.")
    add_deliveries(tx, new)
    for index, summary in zip(repeats, summarise(tx, list(repeats.values())), strict=True):
        summaries[index] = summary
    return summaries


@contextmanager
def _blaming(where: Callable[[int], str] | None, index: int) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise (error.within(where(index)) if where else error) from None


def _clean(tx: Transaction, message: NewMessage) -> NewMessage:
    tenant = clean_name(message.tenant, "tenant")
    if tenant == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} is reserved for this installation's own alerts.")
    event_type = clean_name(message.event_type, "event_type")
    check_payload(message.payload, tx.settings.max_payload_bytes)
    key = message.idempotency_key and clean_text(message.idempotency_key, "idempotency_key", MAX_IDEMPOTENCY_KEY)
    return NewMessage(tenant, event_type, message.payload, key or None)


def _summaries(tx: Transaction, messages: Sequence[NewMessage]) -> list[MessageSummary]:
    # A microsecond apart, so that a batch's messages sort in their order.
    instants = (tx.now + MICROSECOND * index for index in range(len(messages)))
    return [
        MessageSummary(new_id("msg", at), message.tenant, message.event_type, at)
        for message, at in zip(messages, instants, strict=True)
    ]
