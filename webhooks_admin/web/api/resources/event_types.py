"""The API's routes for the catalogue of event types."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from ....db import models
from ....event_types import catalogue
from ..operations import Call, Resource
from ..reading import Input
from ..shapes import Moment, NextCursor, Paging

resource = Resource(
    "Event types",
    "All tenants share one catalogue. A type is added when it is first published, unless `strict_event_types` is on.",
)

EVENT_TYPE = "/event-types/{name}"

_NULL = b"null"

Example = Annotated[Raw, Meta(description="An example payload for test messages, or null.", examples=[{"id": 42}])]
Schema = Annotated[
    Raw, Meta(description="A JSON Schema that payloads must match, or null.", examples=[{"required": ["id"]}])
]


class EventTypeDetails(Input):
    description: str | None = None
    example: Example = field(default_factory=Raw)
    schema: Schema = field(default_factory=Raw)


class EventType(Struct):
    name: str
    description: str
    example: Example
    schema: Schema
    created_at: Moment


class EventTypePage(Struct):
    data: list[EventType]
    next_cursor: NextCursor


@resource.operation("GET", "/event-types")
def list_event_types(call: Call, query: Paging) -> EventTypePage:
    """List event types

    A key that is tied to a tenant sees the types that have a description. It also sees the names, without details, of
    the types among that tenant's latest 10,000 messages.
    """
    with call.read() as tx:
        page = catalogue.page_of_event_types(tx, query.cursor, query.limit, tenant=call.caller.tenant)
    return EventTypePage([_show(call, event_type) for event_type in page.items], page.next_cursor)


@resource.operation("GET", EVENT_TYPE)
def get_event_type(call: Call) -> EventType:
    """Get an event type"""
    with call.read() as tx:
        return _show(call, catalogue.find_event_type(tx, call.request.matchdict["name"], tenant=call.caller.tenant))


@resource.operation("PUT", EVENT_TYPE, permission="api_all_tenants")
def save_event_type(call: Call, body: EventTypeDetails) -> EventType:
    """Describe an event type

    This creates the catalogue entry or replaces it completely, so an omitted field is cleared.
    """
    name, example, schema = call.request.matchdict["name"], bytes(body.example), bytes(body.schema)
    checked = catalogue.check_event_type(call.request.store.settings, name, body.description or "", example, schema)
    with call.write() as tx:
        return _show(call, catalogue.put_event_type(tx, checked))


@resource.operation("DELETE", EVENT_TYPE, 204, permission="api_all_tenants")
def delete_event_type(call: Call) -> None:
    """Delete an event type

    Messages and subscriptions are not changed. Publishing the type adds it again, unless `strict_event_types` is on.
    """
    with call.write() as tx:
        catalogue.delete_event_type(tx, call.request.matchdict["name"])


def _show(call: Call, row: models.EventType) -> EventType:
    # A tenant must not get the example and schema of an undescribed type just by publishing that type.
    if call.caller.tenant and not row.description:
        return EventType(row.name, "", Raw(_NULL), Raw(_NULL), row.created_at)
    return EventType(row.name, row.description, Raw(row.example or _NULL), Raw(row.schema or _NULL), row.created_at)
