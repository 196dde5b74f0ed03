"""Sending again: one delivery, one message, or all that an endpoint missed."""

from typing import Annotated

from msgspec import Meta, Struct

from ...errors import Invalid
from ...rules.statuses import RedeliveryStatus
from ...services.lookup import find
from ...services.recovery import bulk_redelivery, redelivery, selection
from ...storage import models
from .deliveries import DELIVERY, Delivery
from .endpoints import ENDPOINT
from .operations import TENANT, Call, Resource
from .reading import Input
from .shapes import Since, Until, shown

resource = Resource("Redelivery", "A finished delivery can be sent again, with the same `webhook-id`.")

_REFUSALS = ["endpoint_not_accepting", "delivery_in_progress", "payload_pruned"]

Queued = Annotated[int, Meta(description="Deliveries that are sent again.")]
SkippedPruned = Annotated[int, Meta(description="Deliveries that are left out, because their payload is gone.")]


class Selection(Input):
    since: Since
    until: Until | None = None
    include_cancelled: Annotated[bool, Meta(description="Also those cancelled as `endpoint_disabled`.")] = False
    dry_run: Annotated[bool, Meta(description="Only count.")] = False


class Redelivery(Struct):
    id: str
    endpoint_id: str
    status: Annotated[RedeliveryStatus, Meta(description="`finished` once everything is queued.")]
    queued: Queued
    skipped_pruned: SkippedPruned


class DryRun(Struct):
    queued: Queued
    skipped_pruned: SkippedPruned


class SkippedDelivery(Struct):
    id: str
    code: Annotated[str, Meta(description="The 409 that redelivering it alone would give.")]
    detail: str


class MessageRedelivery(Struct):
    queued: list[Delivery]
    skipped: list[SkippedDelivery]


@resource.operation("POST", DELIVERY + "/redeliver", 202, conflicts=_REFUSALS)
def redeliver_delivery(call: Call) -> Delivery:
    """Redeliver a delivery"""
    with call.write() as tx:
        return shown(redelivery.redeliver(tx, call.tenant, call.id), Delivery)


@resource.operation("POST", TENANT + "/messages/{id}/redeliver", 202, conflicts=_REFUSALS)
def redeliver_message(call: Call) -> MessageRedelivery:
    """Redeliver a message

    Every delivery of it that can be redelivered. If none can, the answer is a 409.
    """
    with call.write() as tx:
        result = redelivery.redeliver_message(tx, call.tenant, call.id)
    skipped = [SkippedDelivery(id, refusal.code, refusal.detail) for id, refusal in result.refused.items()]
    return MessageRedelivery(shown(result.queued, list[Delivery]), skipped)


@resource.operation(
    "POST", ENDPOINT + "/redeliver-failed", 202, other_answers={DryRun: 200}, conflicts=["endpoint_not_accepting"]
)
def redeliver_failed(call: Call, body: Selection) -> Redelivery | DryRun:
    """Redeliver what an endpoint missed

    Every `failed` delivery in the range, in the background and within the endpoint's rate limit.
    """
    if not (since := call.instant(body.since, "since")):
        raise Invalid("since", "is required.")
    asked = selection.Selection(since, call.instant(body.until, "until"), body.include_cancelled)
    if body.dry_run:
        with call.read() as tx:
            return shown(bulk_redelivery.preview(tx, call.tenant, call.id, asked), DryRun)
    with call.write() as tx:
        return shown(bulk_redelivery.start(tx, call.tenant, call.id, asked), Redelivery)


@resource.operation("GET", TENANT + "/redeliveries/{id}")
def get_redelivery(call: Call) -> Redelivery:
    """Get a redelivery's progress"""
    with call.read() as tx:
        return shown(find(tx, models.Redelivery, call.tenant, call.id), Redelivery)


@resource.operation("POST", TENANT + "/redeliveries/{id}/stop")
def stop_redelivery(call: Call) -> Redelivery:
    """Stop a redelivery

    What it has queued stays queued.
    """
    with call.write() as tx:
        return shown(bulk_redelivery.stop(tx, call.tenant, call.id), Redelivery)
