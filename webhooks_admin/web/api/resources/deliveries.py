"""The API's routes for deliveries and their attempts."""

from enum import StrEnum
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from ....db import models
from ....db.lookup import endpoint_by_uid, find
from ....endpoints import revisions
from ....errors import Invalid, quoted
from ....protocol.outcomes import ErrorCode
from ....publishing.labels import clean_tag
from ....recovery import redelivery
from ....reports import history
from ....reports.history import Filters
from ....values.ids import clean_id
from ....values.names import clean_name
from ....values.statuses import CancelReason, Status
from ..operations import TENANT, Call, Resource
from ..shapes import EventTypeName, Moment, NextCursor, Paging, Since, Tag, Until, one_of, shown

EnumT = TypeVar("EnumT", bound=StrEnum)

resource = Resource("Deliveries", "A delivery is one message for one endpoint, and an attempt is one try of it.")

DELIVERY = TENANT + "/deliveries/{id}"

Series = Annotated[
    int, Meta(description="The number of the series of attempts, from 1. Each redelivery starts a new series.")
]


class DeliveryFilters(Paging):
    endpoint_id: Annotated[str, Meta(description="An endpoint's id or `uid`.")] | None = None
    message_id: str | None = None
    tag: Tag | None = None
    status: Annotated[str, one_of("Status", Status)] | None = None
    event_type: EventTypeName | None = None
    error_code: Annotated[str, one_of("ErrorCode", ErrorCode)] | None = None
    since: Since | None = None
    until: Until | None = None


class Delivery(Struct):
    id: str
    message_id: str
    endpoint_id: str
    event_type: str
    status: Status
    series: Series
    attempts: Annotated[int, Meta(description="The number of attempts in the current series.")]
    next_attempt_at: Annotated[
        Moment | None,
        Meta(
            description="When a `pending` or `retrying` delivery is due. It may be null while the delivery waits for "
            "an earlier delivery with the same `ordering_key`."
        ),
    ]
    error_code: Annotated[ErrorCode | None, Meta(description="The error code of the last attempt.")]
    cancel_reason: CancelReason | None
    created_at: Moment


class Attempt(Struct):
    id: str
    number: Annotated[int, Meta(description="The attempt's number within its series, from 1.")]
    series: Series
    manual: Annotated[bool, Meta(description="True if the attempt is part of a redelivery.")]
    started_at: Moment
    duration_ms: int
    status_code: Annotated[int | None, Meta(description="The HTTP status of the reply, or null if no reply came.")]
    response_excerpt: Annotated[
        str | None,
        Meta(description="The start of the reply's body. A tenant's key gets null if the message is retracted."),
    ]
    response_truncated: bool
    retry_after: Annotated[int | None, Meta(description="The reply's Retry-After, in seconds.")]
    url: Annotated[
        str | None, Meta(description="The URL that was called, with its credentials masked. Null for a pull endpoint.")
    ]
    address: Annotated[str | None, Meta(description="The IP address that was connected to.")]
    error_code: Annotated[ErrorCode | None, Meta(description="Why the attempt failed, or null if it succeeded.")]
    error_message: Annotated[str | None, Meta(description="What went wrong and what to check.")]


class DeliveryPage(Struct):
    data: list[Delivery]
    next_cursor: NextCursor


class AttemptPage(Struct):
    data: list[Attempt]
    next_cursor: NextCursor


@resource.operation("GET", TENANT + "/deliveries")
def list_deliveries(call: Call, query: DeliveryFilters) -> DeliveryPage:
    """List deliveries"""
    filters = Filters(
        tenant=call.tenant,
        endpoint_id=_endpoint_id(call, query.endpoint_id),
        tag=query.tag and clean_tag(query.tag),
        message_id=_id(query.message_id, "message_id", "msg_"),
        status=_enum_member(query.status, "status", Status),
        event_type=query.event_type and clean_name(query.event_type, "event_type"),
        error_code=_enum_member(query.error_code, "error_code", ErrorCode),
        since=call.instant(query.since, "since"),
        until=call.instant(query.until, "until"),
    )
    with call.read() as tx:
        page = history.list_rows(tx, models.Delivery, filters, query.cursor, query.limit)
    return DeliveryPage(shown(page.items, list[Delivery]), page.next_cursor)


@resource.operation("GET", DELIVERY)
def get_delivery(call: Call) -> Delivery:
    """Get a delivery"""
    with call.read() as tx:
        return shown(find(tx, models.Delivery, call.tenant, call.id), Delivery)


@resource.operation("GET", DELIVERY + "/attempts")
def list_attempts(call: Call, query: Paging) -> AttemptPage:
    """List a delivery's attempts"""
    with call.read() as tx:
        filters = Filters(delivery_id=find(tx, models.Delivery, call.tenant, call.id).id)
        page = history.list_rows(tx, models.Attempt, filters, query.cursor, query.limit)
        outlines = revisions.outlines(tx, page.items)
    attempts = [
        {**vars(attempt), "manual": attempt.manual, "url": outlines[attempt.id].url or None} for attempt in page.items
    ]
    return AttemptPage(shown(attempts, list[Attempt]), page.next_cursor)


@resource.operation("POST", DELIVERY + "/cancel", conflicts=["delivery_in_progress"])
def cancel_delivery(call: Call) -> Delivery:
    """Cancel a delivery

    A delivery that has already succeeded, failed or been cancelled is not changed.
    """
    with call.write() as tx:
        return shown(redelivery.cancel(tx, call.tenant, call.id), Delivery)


def _endpoint_id(call: Call, text: str | None) -> str | None:
    if text and not clean_id(text).startswith("ep_"):
        with call.read() as tx:
            if endpoint := endpoint_by_uid(tx, call.tenant, text):
                return endpoint.id
    return _id(text, "endpoint_id", "ep_")


def _id(text: str | None, name: str, prefix: str) -> str | None:
    """Refuse a filter value that is not an id, because an empty list would wrongly suggest that nothing was sent."""
    if text and not clean_id(text).startswith(prefix):
        raise Invalid(name, f"{quoted(text)} is not such an id, which is {prefix} and 32 hex digits.")
    return text


def _enum_member(text: str | None, name: str, choices: type[EnumT]) -> EnumT | None:
    try:
        return choices(text.lower()) if text else None
    except ValueError:
        raise Invalid(name, f"{quoted(text or '')} is not one of {', '.join(choices)}.") from None
