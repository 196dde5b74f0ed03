"""The API's routes for resending a delivery, a message, or an endpoint's deliveries in a time range."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from ....db import models
from ....db.lookup import find
from ....errors import Invalid
from ....recovery import bulk_redelivery, redelivery, selection
from ....values.statuses import RedeliveryStatus
from ..operations import TENANT, Call, Resource
from ..reading import Input
from ..shapes import Since, Until, shown
from .deliveries import DELIVERY, Delivery
from .endpoints import ENDPOINT

resource = Resource("Redelivery", "A finished delivery can be sent again, with the same `webhook-id`.")

_REFUSALS = ["message_retracted", "endpoint_not_accepting", "delivery_in_progress", "payload_pruned"]

Queued = Annotated[int, Meta(description="The number of deliveries that are queued to be sent again.")]
SkippedPruned = Annotated[int, Meta(description="The number of deliveries skipped because their payload was removed.")]
Status = Annotated[
    RedeliveryStatus, Meta(description="It is `finished` once every delivery is queued, even if unsent.")
]
Arrived = Annotated[int, Meta(description="How many of its deliveries have succeeded.")]
Waiting = Annotated[int, Meta(description="How many of its deliveries are pending, sending or retrying.")]
MissedAgain = Annotated[int, Meta(description="How many of its deliveries have failed or been cancelled.")]
TakenBack = Annotated[int, Meta(description="How many of the queued deliveries were restored by cancelling the job.")]
Capped = Annotated[bool, Meta(description="Present only if counting stopped early, so the real numbers may be higher.")]


class Range(Input):
    since: Since
    until: Until | None = None
    dry_run: Annotated[bool, Meta(description="Count what would be sent, without sending it.")] = False

    def instants(self, call: Call) -> tuple[datetime, datetime | None]:
        if not (since := call.instant(self.since, "since")):
            raise Invalid("since", "is required.")
        return since, call.instant(self.until, "until")


class Selection(Range):
    include_cancelled: Annotated[
        bool, Meta(description="Include deliveries that were cancelled as `endpoint_disabled`.")
    ] = False


class Replay(Range):
    include_succeeded: Annotated[bool, Meta(description="Include messages that the endpoint has already received.")] = (
        False
    )


class Redelivery(Struct):
    id: str
    endpoint_id: str
    status: Status
    queued: Queued
    skipped_pruned: SkippedPruned
    arrived: Arrived
    waiting: Waiting
    missed_again: MissedAgain
    taken_back: TakenBack


class DryRun(Struct, omit_defaults=True):
    queued: Queued
    skipped_pruned: SkippedPruned
    capped: Capped = False
    unwanted: Annotated[
        int,
        Meta(
            description="How many of a replay's `queued` no longer match the endpoint. Present only if there are any."
        ),
    ] = 0


class SkippedDelivery(Struct):
    id: str
    code: Annotated[str, Meta(description="The code of the 409 error that redelivering only this delivery would give.")]
    detail: str


class MessageRedelivery(Struct):
    queued: list[Delivery]
    skipped: list[SkippedDelivery]


@resource.operation("POST", DELIVERY + "/redeliver", 202, once=True, conflicts=_REFUSALS)
def redeliver_delivery(call: Call) -> Delivery:
    """Redeliver a delivery"""
    with call.write() as tx:
        return shown(redelivery.redeliver(tx, call.tenant, call.id), Delivery)


@resource.operation("POST", TENANT + "/messages/{id}/redeliver", 202, once=True, conflicts=_REFUSALS)
def redeliver_message(call: Call) -> MessageRedelivery:
    """Redeliver a message

    This resends each of the message's deliveries that can be redelivered. If none can, the answer is 409.
    """
    with call.write() as tx:
        result = redelivery.redeliver_message(tx, call.tenant, call.id)
    skipped = [SkippedDelivery(id, refusal.code, refusal.detail) for id, refusal in result.refused.items()]
    return MessageRedelivery(shown(result.queued, list[Delivery]), skipped)


@resource.operation(
    "POST",
    ENDPOINT + "/redeliver-failed",
    202,
    once=True,
    other_answers={DryRun: 200},
    conflicts=["endpoint_not_accepting"],
)
def redeliver_failed(call: Call, body: Selection) -> Redelivery | DryRun:
    """Redeliver what an endpoint missed

    This resends every `failed` delivery in the range, except tests. It runs in the background and keeps to the
    endpoint's rate limit.
    """
    return _run(call, selection.Selection(*body.instants(call), body.include_cancelled), body.dry_run)


@resource.operation(
    "POST", ENDPOINT + "/replay", 202, once=True, other_answers={DryRun: 200}, conflicts=["endpoint_not_accepting"]
)
def replay(call: Call, body: Replay) -> Redelivery | DryRun:
    """Replay messages to an endpoint

    This resends the deliveries that the endpoint missed in the range, even those that its event types or filter no
    longer match. It also sends the tenant's messages that the endpoint subscribes to but never had a delivery for.
    Nothing is sent to other endpoints.
    """
    return _run(call, selection.Selection.for_replay(*body.instants(call), body.include_succeeded), body.dry_run)


@resource.operation("GET", TENANT + "/redeliveries/{id}")
def get_redelivery(call: Call) -> Redelivery:
    """Get a redelivery's progress"""
    with call.read() as tx:
        return shown(find(tx, models.Redelivery, call.tenant, call.id), Redelivery)


@resource.operation("POST", TENANT + "/redeliveries/{id}/stop")
def stop_redelivery(call: Call) -> Redelivery:
    """Stop a redelivery

    No more deliveries are queued. The deliveries that are already queued are still sent.
    """
    with call.write() as tx:
        return shown(bulk_redelivery.stop(tx, call.tenant, call.id), Redelivery)


@resource.operation("POST", TENANT + "/redeliveries/{id}/cancel")
def cancel_redelivery(call: Call) -> Redelivery:
    """Cancel a redelivery

    This stops the redelivery, and restores the queued deliveries that had no attempt yet to their earlier state. For a
    large redelivery this continues in the background, so `taken_back` keeps rising after the answer.
    """
    with call.write() as tx:
        return shown(bulk_redelivery.cancel(tx, call.tenant, call.id), Redelivery)


def _run(call: Call, asked: selection.Selection, dry_run: bool) -> Redelivery | DryRun:
    if dry_run:
        with call.read() as tx:
            return shown(bulk_redelivery.preview(tx, call.tenant, call.id, asked), DryRun)
    with call.write() as tx:
        return shown(bulk_redelivery.start(tx, call.tenant, call.id, asked), Redelivery)
