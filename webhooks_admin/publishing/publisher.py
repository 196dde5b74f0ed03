"""Accepts messages from producers in two steps. They are checked without a lock, then added in one transaction."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import msgspec
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from ..access import audit
from ..db.lookup import find_endpoint
from ..db.models import Message
from ..db.store import Store, Transaction
from ..db.tally import PUBLISHED
from ..errors import Conflict, Invalid, Unavailable, quoted
from ..event_types import catalogue
from ..event_types.schema_check import check_against_schema
from ..queue.transitions import Recipient
from ..tenants.registry import ensure_tenants, refuse_if_being_erased, refuse_if_recently_seen_being_erased
from ..usage.counting import count_messages
from ..values.ids import NewIds
from ..values.names import SYSTEM_TENANT, clean_name, clean_text
from ..values.payloads import check_payload
from ..values.statuses import Priority
from ..values.times import MICROSECOND, rfc3339
from .allowances import Allowances, refusing_recent_overruns, was_outrun
from .fanout import FilterResults, MessageSummary, Subscriptions, add_deliveries
from .labels import clean_tags, clean_traceparent
from .messages import IdempotencyKey, NewRow, digest, store_messages, summarise, used_keys
from .spans import add_publish_spans
from .tags import index_tags

MAX_BATCH = 1000
MAX_IDEMPOTENCY_KEY = 255
MAX_ORDERING_KEY = 255
TEST_EVENT_TYPE = "webhook.test"


@dataclass(slots=True)
class NewMessage:
    tenant: str
    event_type: str
    payload: bytes
    idempotency_key: str | None = None
    ordering_key: str | None = None
    tags: Sequence[str] = ()
    traceparent: str | None = None


@dataclass(slots=True)
class CheckedMessage(NewMessage):
    """A message that has been validated and can be passed to `add_messages`."""

    place: str | None = None  # its position in a batch, such as `messages[3]`
    type_is_new: bool = False
    filter_results: FilterResults | None = None
    encrypted: bytes | None = None  # the stored form of the payload, if it was made before the transaction
    about_tenant: str | None = None  # the tenant that an alert is about


def check_message(store: Store, message: NewMessage) -> CheckedMessage:
    refuse_if_recently_seen_being_erased(store, message.tenant)
    return _check(store, [_clean(store, message, None)])[0]


def check_batch(store: Store, messages: Sequence[NewMessage]) -> list[CheckedMessage]:
    if len(messages) > MAX_BATCH:
        raise Invalid("messages", f"there are {len(messages):,}; a batch takes at most {MAX_BATCH:,}.")
    return _check(store, (_clean(store, message, f"messages[{index}]") for index, message in enumerate(messages)))


def commit_messages(
    write: Callable[[], AbstractContextManager[Transaction]], messages: Sequence[CheckedMessage]
) -> list[MessageSummary]:
    """Add the messages in a transaction from `write`. Any endpoint filters are checked first, outside a transaction."""
    tenants = {message.tenant for message in messages}
    while True:
        try:
            with write() as tx:
                allowances = Allowances(tx, tenants, one_call=True)
                subscriptions = Subscriptions(tx, tenants)
                for refusal in allowances.refusals(messages).values():
                    raise refusal
                if not any(map(subscriptions.awaits_filters, messages)):
                    return add_messages(tx, messages, subscriptions, allowances)
        except IntegrityError as error:
            if not was_outrun(error):
                raise
        else:
            subscriptions.check_filters(messages)


def add_messages(
    tx: Transaction,
    messages: Sequence[CheckedMessage],
    subscriptions: Subscriptions | None = None,
    allowances: Allowances | None = None,
) -> list[MessageSummary]:
    """Store the messages with their deliveries, and return their summaries in the same order.

    A message that repeats an idempotency key adds nothing, and gets the summary of the first message with that key.
    The other messages are charged to `allowances`, which must have admitted them.
    """
    if not messages:
        return []
    tenants = {message.tenant for message in messages}
    subscriptions = subscriptions or Subscriptions(tx, tenants)
    summaries = _summaries(tx, messages)
    pairs = list(zip(messages, summaries, strict=True))
    holders = store_messages(tx, [_row(tx, message, summary) for message, summary in pairs])
    new, repeats = [], {}
    for index, (message, summary) in enumerate(pairs):
        holder = holders.get((message.tenant, message.idempotency_key))
        if holder is None or holder.id == summary.id:
            new.append((summary, len(message.payload), subscriptions.recipients(message)))
        elif (holder.event_type, holder.payload_digest) == (message.event_type, digest(message.payload)):
            repeats[index] = holder.id
        else:
            field = f"{message.place}.idempotency_key" if message.place else "Idempotency-Key"
            key = quoted(message.idempotency_key or "")
            cause = f"{field}: {key} was used for another event type or payload."
            raise Conflict("idempotency_conflict", cause, field=field)
    index_tags(tx, (entry[0] for entry in new))
    add_deliveries(tx, new)
    count_messages(tx, ((summary.id, summary.tenant, summary.created_at, size) for summary, size, _ in new))
    if repeats:
        firsts = tx.session.scalars(select(Message).where(Message.id.in_(repeats.values()))).all()
        by_id = {summary.id: summary for summary in summarise(tx, firsts)}
        for index, message_id in repeats.items():
            if message_id not in by_id:
                raise Unavailable("The first message with this idempotency key was just being pruned; try again.")
            summaries[index] = by_id[message_id]
            summaries[index].is_repeat = True
    # New names come last, because on PostgreSQL any other transaction that adds the same name waits for this commit.
    catalogue.register(tx, (message.event_type for message in messages if message.type_is_new))
    if others := tenants - subscriptions.tenants_with_endpoints:  # these may be new or being erased
        ensure_tenants(tx, others, {message.tenant: message.place for message in reversed(messages)})
    if allowances:
        allowances.charge(summary.tenant for summary, _, _ in new)
    tx.follow_ups.append(partial(tx.store.tally.count, PUBLISHED, amount=len(new)))
    return summaries


def publish_batch(tx: Transaction, messages: Sequence[NewMessage]) -> list[MessageSummary]:
    """Check and add the messages inside `tx`. Checking may be slow, so use this only where nobody waits for `tx`."""
    return add_messages(tx, check_batch(tx.store, messages))


def send_test(
    tx: Transaction,
    tenant: str | None,
    endpoint_id: str,
    event_type: str | None = None,
    payload: bytes | None = None,
    *,
    by_customer: bool = False,
) -> MessageSummary:
    """Publish a test message to this endpoint alone, even if it is disabled or unsubscribed. It gets one attempt."""
    endpoint = find_endpoint(tx, tenant, endpoint_id)
    refuse_if_being_erased(tx, [endpoint.tenant])
    event_type = clean_name((event_type or "").strip() or TEST_EVENT_TYPE, "event_type")
    if payload is None:
        payload = catalogue.example_of(tx, event_type, only_described=by_customer)
    if payload is None:
        data = {"endpoint_id": endpoint.id}
        payload = msgspec.json.encode({"type": event_type, "timestamp": rfc3339(tx.now), "data": data})
    check_payload(payload, tx.settings.max_payload_bytes)
    audit.record(tx, "endpoint.tested", event_type, endpoint=endpoint)
    message = CheckedMessage(endpoint.tenant, event_type, payload)
    return publish_to(tx, [message], [Recipient.of(endpoint)], Priority.TEST)[0]


def publish_to(
    tx: Transaction, messages: Sequence[CheckedMessage], recipients: Sequence[Recipient], priority: Priority
) -> list[MessageSummary]:
    """Store messages that need no checking and have no idempotency key, with a delivery for each recipient."""
    summaries = _summaries(tx, messages)
    pairs = list(zip(messages, summaries, strict=True))
    store_messages(tx, [_row(tx, *pair)._replace(is_test=priority == Priority.TEST) for pair in pairs])
    add_deliveries(tx, [(summary, len(message.payload), recipients) for message, summary in pairs], priority)
    if tx.store.tracer:
        tx.follow_ups.append(partial(add_publish_spans, tx.store, summaries, tx.now))
    return summaries


def _row(tx: Transaction, message: CheckedMessage, summary: MessageSummary) -> NewRow:
    encrypted = message.encrypted or tx.vault.encrypt_payload(message.payload)
    return NewRow(summary, message.payload, encrypted, message.idempotency_key, message.about_tenant)


def _clean(store: Store, message: NewMessage, place: str | None) -> CheckedMessage:
    try:
        tenant = clean_name(message.tenant, "tenant")
        if tenant == SYSTEM_TENANT:
            raise Invalid("tenant", f"{SYSTEM_TENANT} is reserved for this installation's own alerts.")
        event_type = clean_name(message.event_type, "event_type")
        check_payload(message.payload, store.settings.max_payload_bytes)
        key = message.idempotency_key and clean_text(message.idempotency_key, "idempotency_key", MAX_IDEMPOTENCY_KEY)
        ordering_key = message.ordering_key and clean_text(message.ordering_key, "ordering_key", MAX_ORDERING_KEY)
        tags = message.tags and clean_tags(message.tags)
    except Invalid as error:
        raise _located(error, place) from None
    trace = clean_traceparent(message.traceparent) if message.traceparent else None
    checked = CheckedMessage(tenant, event_type, message.payload, key or None, ordering_key or None, tags, trace, place)
    checked.encrypted = store.vault.encrypt_payload(message.payload)
    return checked


def _check(store: Store, cleaned: Iterable[CheckedMessage]) -> list[CheckedMessage]:
    messages = list(refusing_recent_overruns(store, cleaned))
    schemas = catalogue.schemas_of(store, (message.event_type for message in messages))
    strict = store.settings.strict_event_types
    repeats: set[IdempotencyKey] | None = None
    for message in messages:
        unknown, schema = message.event_type not in schemas, schemas.get(message.event_type)
        message.type_is_new = unknown and not strict
        key = (message.tenant, message.idempotency_key)
        if not (schema or (unknown and strict)) or key in (repeats or ()):
            continue
        try:
            if not schema:
                raise catalogue.unknown_type(message.event_type)
            check_against_schema(message.payload, schema, message.event_type)
        except Invalid as error:
            # A repeated idempotency key is accepted anyway, because the catalogue may have changed since its first use.
            if repeats is None and message.idempotency_key:
                with store.read() as tx:
                    repeats = used_keys(tx, [(other.tenant, other.idempotency_key) for other in messages])
            if key not in (repeats or ()):
                raise _located(error, message.place) from None
    return messages


def _located(error: Invalid, place: str | None) -> Invalid:
    """Add the message's position in its batch to the field that the error names."""
    return error.within(place) if place else error


def _summaries(tx: Transaction, messages: Sequence[NewMessage]) -> list[MessageSummary]:
    # The creation times are a microsecond apart, so that the messages of a batch sort in their order.
    instants = (tx.now + MICROSECOND * index for index in range(len(messages)))
    ids = NewIds("msg", len(messages))
    return [
        MessageSummary(
            ids.take(at)[0],
            message.tenant,
            message.event_type,
            at,
            ordering_key=message.ordering_key,
            tags=message.tags or [],
            traceparent=message.traceparent,
        )
        for message, at in zip(messages, instants, strict=True)
    ]
