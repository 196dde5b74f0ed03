"""The API's routes for freezes and retractions, which stop events that should never have been published."""

from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import select

from ....db import models
from ....db.paging import NewestId, fetch_page
from ....errors import Invalid
from ....incidents import freezes, retractions
from ....incidents.selector import Selector
from ....protocol.outcomes import ErrorCode
from ....values.statuses import RetractionStatus, Status
from ..operations import Call, Resource
from ..reading import Input
from ..shapes import NAME_RULE, Moment, NextCursor, Paging, shown
from .redeliveries import Capped

resource = Resource(
    "Freezes and retractions",
    "A freeze holds messages until it is lifted, and a retraction cancels them. Neither affects tests or alerts. "
    "These routes need a key that is not tied to a tenant.",
    all_tenants=True,
)

_RETRACTION = "/retractions/{id}"

Tenant = Annotated[
    str, Meta(description="Select only this tenant's messages.", examples=["acme"], extra_json_schema=NAME_RULE)
]
Pattern = Annotated[
    str, Meta(description="Select only this event type, or the types that match a pattern.", examples=["invoice.*"])
]
Tag = Annotated[str, Meta(description="Select only messages with this tag. Letter case counts.")]
Reason = Annotated[str, Meta(description="Why sending is frozen. Operators see the reason, and customers do not.")]
CreatedBy = Annotated[str, Meta(description="The operator, API key or command-line user who asked for it.")]
_A_TIME = "A date, or an age such as `2h`, works too."


class _Selecting(Input):
    tenant: Tenant | None = None
    event_type: Pattern | None = None
    tag: Tag | None = None

    def selector(self) -> Selector:
        return Selector(self.tenant, self.event_type, self.tag)


class NewFreeze(_Selecting):
    reason: Reason | None = None


class NewRetraction(_Selecting, kw_only=True):
    since: Annotated[str, Meta(description=f"Select messages published from this time. {_A_TIME}", examples=["2h"])]
    until: Annotated[str, Meta(description="Select messages published before this time, or before now.")] | None = None
    dry_run: Annotated[bool, Meta(description="Count the messages, without retracting them.", examples=[True])] = False


class _Incident(Struct):
    id: str
    tenant: Tenant | None
    event_type: Pattern | None
    tag: Tag | None
    created_at: Moment
    created_by: CreatedBy


class Freeze(_Incident):
    reason: Reason


class FreezePage(Struct):
    data: list[Freeze]
    next_cursor: NextCursor


Messages = Annotated[int, Meta(description="The number of messages that are retracted.")]
Cancelled = Annotated[int, Meta(description="The number of unfinished deliveries that are cancelled.")]
AlreadySent = Annotated[
    int, Meta(description="The number of deliveries that had had an attempt, so that the receiver may have the event.")
]


class RetractionDryRun(Struct, omit_defaults=True):
    messages: Messages
    cancelled: Cancelled
    already_sent: AlreadySent
    capped: Capped = False


class Retraction(_Incident):
    since: Moment
    until: Moment
    status: RetractionStatus
    ended_at: Annotated[
        Moment | None,
        Meta(description="Null while a worker is cancelling deliveries or, after an undo, queueing them."),
    ]
    messages: Messages
    cancelled: Cancelled
    already_sent: AlreadySent
    redelivered: Annotated[int, Meta(description="The number of cancelled deliveries that an undo queued again.")]
    skipped: Annotated[int, Meta(description="The number of cancelled deliveries that an undo could not queue again.")]


class RetractionPage(Struct):
    data: list[Retraction]
    next_cursor: NextCursor


class AffectedTenant(Struct):
    tenant: str
    already_sent: AlreadySent


class AffectedTenantPage(Struct):
    data: list[AffectedTenant]
    next_cursor: NextCursor


class SentDelivery(Struct):
    id: str
    message_id: str
    endpoint_id: str
    status: Status
    status_code: Annotated[int | None, Meta(description="The HTTP status of the last attempt's reply.")]
    error_code: Annotated[ErrorCode | None, Meta(description="The error code of the last attempt.")]


class SentDeliveryPage(Struct):
    data: list[SentDelivery]
    next_cursor: NextCursor


@resource.operation("POST", "/freezes", 201, once=True, conflicts=["tenant_being_erased"])
def freeze(call: Call, body: NewFreeze) -> Freeze:
    """Freeze sending

    Within a second, the deliveries of the selected messages stop being sent, including those of messages that are
    published later. They wait without using attempts. Without `tenant`, `event_type` and `tag`, every message is
    selected. A blank value is refused.
    """
    with call.write() as tx:
        return shown(freezes.freeze(tx, body.selector(), body.reason or ""), Freeze)


@resource.operation("GET", "/freezes")
def list_freezes(call: Call, query: Paging) -> FreezePage:
    """List the freezes in force"""
    with call.read() as tx:
        page = fetch_page(tx, select(models.Freeze), NewestId(models.Freeze.id), query.cursor, query.limit)
    return FreezePage(shown(page.items, list[Freeze]), page.next_cursor)


@resource.operation("DELETE", "/freezes/{id}", 204)
def lift_freeze(call: Call) -> None:
    """Lift a freeze

    The deliveries that waited are sent, unless they are retracted or another freeze selects them.
    """
    with call.write() as tx:
        freezes.lift(tx, call.id)


@resource.operation(
    "POST", "/retractions", 202, once=True, conflicts=["tenant_being_erased"], other_answers={RetractionDryRun: 200}
)
def retract(call: Call, body: NewRetraction) -> Retraction | RetractionDryRun:
    """Retract messages

    Within a second, the selected messages of the range stop being sent, and they cannot be redelivered. A worker then
    cancels their unfinished deliveries and fills in the counts. Without `tenant`, `event_type` and `tag`, every message
    in the range is selected. A blank value is refused.
    """
    if not (since := call.instant(body.since, "since")):
        raise Invalid("since", "is required.")
    until = call.instant(body.until, "until")
    if until is None and body.until is not None:
        raise Invalid("until", "is blank. To end the range now, leave it out.")
    if body.dry_run:
        with call.read() as tx:
            return shown(retractions.preview(tx, body.selector(), since, until), RetractionDryRun)
    with call.write() as tx:
        started = retractions.retract(tx, body.selector(), since, until)
        tx.session.flush()  # This gives the counts their default of 0.
        return shown(started, Retraction)


@resource.operation("GET", "/retractions")
def list_retractions(call: Call, query: Paging) -> RetractionPage:
    """List retractions"""
    with call.read() as tx:
        page = retractions.list_retractions(tx, query.cursor, query.limit)
    return RetractionPage(shown(page.items, list[Retraction]), page.next_cursor)


@resource.operation("GET", _RETRACTION)
def get_retraction(call: Call) -> Retraction:
    """Get a retraction's progress"""
    with call.read() as tx:
        return shown(retractions.find_retraction(tx, call.id), Retraction)


@resource.operation("GET", _RETRACTION + "/already-sent")
def list_affected_tenants(call: Call, query: Paging) -> AffectedTenantPage:
    """List the tenants that were already sent retracted messages

    The list is ordered by tenant id, and is complete once the retraction is `finished`.
    """
    with call.read() as tx:
        page = retractions.tenants_sent_to(tx, retractions.find_retraction(tx, call.id), query.cursor, query.limit)
    return AffectedTenantPage(shown(page.items, list[AffectedTenant]), page.next_cursor)


@resource.operation("GET", _RETRACTION + "/already-sent/{tenant}")
def list_already_sent(call: Call, query: Paging) -> SentDeliveryPage:
    """List the retracted deliveries that one tenant was already sent

    The list has every delivery that had an attempt, oldest first. A page may have fewer items than `limit`, or up to
    twice as many.
    """
    with call.read() as tx:
        retraction = retractions.find_retraction(tx, call.id)
        page = retractions.sent_to(tx, retraction, call.tenant, query.cursor or "", query.limit)
    return SentDeliveryPage(shown([each._asdict() for each in page.items], list[SentDelivery]), page.next_cursor)


@resource.operation("POST", _RETRACTION + "/undo", 202)
def undo_retraction(call: Call) -> Retraction:
    """Undo a retraction

    Its messages become ordinary again, unless another retraction selects them. A worker then redelivers the deliveries
    that it cancelled. Repeating the call changes nothing.
    """
    with call.write() as tx:
        return shown(retractions.undo(tx, call.id), Retraction)
