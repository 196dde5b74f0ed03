"""The API routes that publish messages and read them."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Raw, Struct

from ....db import models
from ....db.lookup import find
from ....errors import Invalid
from ....publishing import publisher
from ....publishing.fanout import MessageSummary
from ....publishing.labels import MAX_TAG_LENGTH, MAX_TAGS, clean_tag
from ....publishing.messages import payload_of, summarise
from ....publishing.spans import traced_publish
from ....reports import history
from ....reports.history import Filters
from ....retention import payload_erasure
from ....values.names import clean_name, clean_text
from ....values.statuses import Status
from ..idempotency import idempotency_key
from ..operations import TENANT, Call, Resource
from ..reading import Input
from ..shapes import EventTypeName, Moment, NextCursor, Paging, Payload, Since, Tag, TenantId, Until

MAX_BATCH_BYTES = 32 << 20

resource = Resource("Messages", "A message is one published event. Its id is the `webhook-id` that receivers see.")

_IDEMPOTENCY = "A repeat with this key answers with the first message and creates nothing."
_TRACE = "Your W3C trace context. It is shown on the message and logged with its attempts; a malformed one is dropped."
_HEADERS = {"traceparent": _TRACE}
Tags = Annotated[
    Sequence[str], Meta(description=f"Up to {MAX_TAGS} texts of up to {MAX_TAG_LENGTH} characters to find it by.")
]
Traceparent = Annotated[str | None, Meta(description=_TRACE)]
OrderingKey = Annotated[
    str | None,
    Meta(description="An `ordered` endpoint gets messages with the same key in order. No key counts as one key."),
]


class NewMessage(Input):
    event_type: EventTypeName
    payload: Payload
    tags: Tags | None = None
    ordering_key: OrderingKey = None


class BatchEntry(Input):
    tenant: TenantId
    event_type: EventTypeName
    payload: Payload
    idempotency_key: Annotated[str | None, Meta(description=_IDEMPOTENCY)] = None
    tags: Tags | None = None
    ordering_key: OrderingKey = None
    traceparent: Traceparent = None


class Batch(Input):
    messages: Annotated[list[BatchEntry], Meta(max_length=publisher.MAX_BATCH)]


class MessageFilters(Paging):
    event_type: EventTypeName | None = None
    idempotency_key: Annotated[str | None, Meta(description="The key that it was published with.")] = None
    tag: Tag | None = None
    since: Since | None = None
    until: Until | None = None


class MessageDelivery(Struct):
    id: str
    endpoint_id: str
    status: Status


class Message(Struct):
    id: str
    tenant: str
    event_type: str
    tags: Tags
    ordering_key: OrderingKey
    traceparent: Traceparent
    created_at: Moment
    payload_pruned: Annotated[bool, Meta(description="The payload was removed after `payload_retention`, or erased.")]
    retracted: Annotated[bool, Meta(description="The message was retracted, so it is never sent again.")]
    deliveries: Annotated[list[MessageDelivery], Meta(description="One for each endpoint that wanted the event.")]


class PublishedBatch(Struct):
    data: Annotated[list[Message], Meta(description="In the order of the request.")]


class MessagePage(Struct):
    data: list[Message]
    next_cursor: NextCursor


def show_message(summary: MessageSummary) -> Message:
    deliveries = [MessageDelivery(id, endpoint, Status(status)) for id, endpoint, status in summary.deliveries]
    return Message(
        id=summary.id,
        tenant=summary.tenant,
        event_type=summary.event_type,
        tags=summary.tags,
        ordering_key=summary.ordering_key,
        traceparent=summary.traceparent,
        created_at=summary.created_at,
        payload_pruned=summary.payload_pruned,
        retracted=summary.retracted,
        deliveries=deliveries,
    )


@resource.operation(
    "POST",
    TENANT + "/messages",
    202,
    permission="api_publish",
    conflicts=["idempotency_conflict", "tenant_being_erased"],
    slots="publish",
    headers={"Idempotency-Key": _IDEMPOTENCY, **_HEADERS},
)
def publish_message(call: Call, body: NewMessage) -> Message:
    """Publish an event

    A 202 means that the message is committed, with a delivery for each endpoint that wants it.
    """
    message = publisher.NewMessage(
        call.tenant,
        body.event_type,
        bytes(body.payload),
        idempotency_key(call.request),
        body.ordering_key,
        body.tags or (),
        _traceparent(call),
    )
    registry = call.request.registry
    if (store := registry.runtime.store).tracer:
        return show_message(traced_publish(store, message.traceparent, partial(registry.group_commit.publish, message)))
    return show_message(registry.group_commit.publish(message))


@resource.operation(
    "POST",
    "/messages/batch",
    202,
    permission="api_publish",
    conflicts=["idempotency_conflict", "tenant_being_erased"],
    slots="batch",
    headers=_HEADERS,
    body_limit=MAX_BATCH_BYTES,
)
def publish_batch(call: Call, body: Batch) -> PublishedBatch:
    """Publish many events

    The messages may belong to different tenants. Either all of them are committed, or none is.
    """
    if idempotency_key(call.request):
        # Ignoring the header would let the caller believe that a repeat is safe.
        raise Invalid("Idempotency-Key", "does not cover a batch; give each message its own idempotency_key.")
    if call.caller.tenant is not None:
        for index, entry in enumerate(body.messages):
            call.require_sight_of(entry.tenant, f"messages[{index}].tenant")
    messages = [
        publisher.NewMessage(
            entry.tenant,
            entry.event_type,
            bytes(entry.payload),
            entry.idempotency_key,
            entry.ordering_key,
            entry.tags or (),
            entry.traceparent or _traceparent(call),
        )
        for entry in body.messages
    ]
    store = call.request.store

    def publish() -> list[MessageSummary]:
        return publisher.commit_messages(call.write, publisher.check_batch(store, messages))

    summaries = traced_publish(store, _traceparent(call), publish) if store.tracer else publish()
    return PublishedBatch([show_message(summary) for summary in summaries])


@resource.operation("GET", TENANT + "/messages")
def list_messages(call: Call, query: MessageFilters) -> MessagePage:
    """List messages"""
    key = query.idempotency_key
    filters = Filters(
        tenant=call.tenant,
        event_type=query.event_type and clean_name(query.event_type, "event_type"),
        idempotency_key=key and clean_text(key, "idempotency_key", publisher.MAX_IDEMPOTENCY_KEY),
        tag=query.tag and clean_tag(query.tag),
        since=call.instant(query.since, "since"),
        until=call.instant(query.until, "until"),
    )
    with call.read() as tx:
        page = history.list_rows(tx, models.Message, filters, query.cursor, query.limit)
        return MessagePage([show_message(summary) for summary in summarise(tx, page.items)], page.next_cursor)


@resource.operation("GET", TENANT + "/messages/{id}")
def get_message(call: Call) -> Message:
    """Get a message"""
    with call.read() as tx:
        return show_message(summarise(tx, [find(tx, models.Message, call.tenant, call.id)])[0])


@resource.operation("GET", TENANT + "/messages/{id}/payload", conflicts=["payload_pruned", "message_retracted"])
def get_payload(call: Call) -> Raw:
    """Get a message's payload

    The answer has exactly the bytes that were published. A key that is tied to a tenant cannot read the payload of a
    retracted message.
    """
    with call.read() as tx:
        return Raw(payload_of(tx, call.tenant, call.id))


@resource.operation("DELETE", TENANT + "/messages/{id}/payload", 204)
def erase_payload(call: Call) -> None:
    """Erase a message's payload

    The payload and the stored excerpts of receivers' replies are deleted permanently. The message's unfinished
    deliveries are cancelled.
    """
    payload_erasure.erase_payload(call.request.store, call.caller.actor, call.tenant, call.id)


def _traceparent(call: Call) -> str | None:
    return call.request.environ.get("HTTP_TRACEPARENT")
