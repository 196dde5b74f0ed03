"""The pages that list, export and show deliveries, and the views that redeliver, retry or cancel one delivery."""

from pyramid.response import Response
from pyramid.view import view_config

from ....db.disclosure import secrets_are_visible
from ....db.lookup import find
from ....db.models import Delivery, Endpoint, Message
from ....db.store import Transaction
from ....endpoints import listing, revisions
from ....incidents import freezes
from ....installation import workers
from ....queue.gate import Gate
from ....recovery import redelivery
from ....reports import diagnosis, history, ordering_groups, withheld
from ....reports.history import Filters
from ....shaping import previews
from ....values.statuses import Priority, Status
from ...request import Request
from ..forms import Form, Values
from ..layout.answers import Answer, Context, next_page, question, redirect
from .exports import export
from .filters import filtered
from .payloads import record_look, visible_payload

_FILTERS = "tenant endpoint_id message_id status error_code status_code event_type tag since until"
_COLUMNS = (
    *("id", "created_at", "tenant", "endpoint_id", "url", "message_id", "event_type", "status", "series", "attempts"),
    *("next_attempt_at", "status_code", "error_code", "cancel_reason", "response_excerpt"),
)
_MOST_ATTEMPTS = 50


@view_config(route_name="deliveries", request_method="GET", permission="view", renderer="deliveries.jinja2")
def list_deliveries(request: Request) -> Context:
    def show(form: Form, filters: Filters) -> Context:
        with request.store.read() as tx:
            page = history.scan(tx, Delivery, filters, request.query("cursor"))
            return {"form": form, "page": page, **related_rows(tx, page.items)}

    return filtered(request, _FILTERS, show)


@view_config(route_name="deliveries_csv", request_method="GET", permission="view", renderer="deliveries.jinja2")
def export_deliveries(request: Request) -> Answer:
    return filtered(request, _FILTERS, lambda _, filters: export(request, Delivery, filters, _COLUMNS, _rows))


@view_config(route_name="delivery", request_method="GET", permission="view", renderer="delivery.jinja2")
def show_delivery(request: Request) -> Context:
    with request.store.read() as tx:
        delivery = find(tx, Delivery, request.tenant, request.matchdict["id"])
        endpoint = find(tx, Endpoint, request.tenant, delivery.endpoint_id)
        message = find(tx, Message, request.tenant, delivery.message_id)
        attempts = diagnosis.latest_attempts(tx, delivery.id, _MOST_ATTEMPTS + 1)
        payload, erased_at = visible_payload(message), diagnosis.erased_at(tx, message)
        values = {
            "payload": payload,
            "erased_at": erased_at,
            "freeze": freezes.holding(tx, delivery),
            "attempts": attempts[:_MOST_ATTEMPTS],
            "requests": revisions.outlines_with_message_headers(tx, attempts, message.id),
            "more_attempts": len(attempts) > _MOST_ATTEMPTS,
            "ahead": diagnosis.ahead_of(tx, delivery),
            "position": ordering_groups.position_of(tx, delivery),
            "throttle": Gate(endpoint, tx.settings).throttle,
            "hold": diagnosis.why_waiting(tx, endpoint, test=delivery.priority == Priority.TEST),
            "no_worker": not (endpoint.is_pull or workers.live_workers(tx)),
            "not_retried": diagnosis.is_never_retried(tx, delivery),
            "cancels": diagnosis.cancels_of(delivery, erased_at),
        }
    if payload is not None:
        record_look(request, message.tenant, message.id)
    may_see_body = payload is not None and secrets_are_visible()
    templated = previews.preview_of_delivery(request.store, endpoint, message) if may_see_body else None
    return {"delivery": delivery, "endpoint": endpoint, "message": message, "templated": templated, **values}


@view_config(route_name="delivery_redeliver", request_method="POST", permission="change")
def redeliver(request: Request) -> Response:
    with request.write() as tx:
        delivery = redelivery.redeliver(tx, request.tenant, request.matchdict["id"])
    return redirect(request, request.path_to("delivery", delivery.id), "The delivery is queued again.")


@view_config(route_name="delivery_retry_now", request_method="POST", permission="change")
def retry_now(request: Request) -> Response:
    with request.write() as tx:
        delivery = redelivery.retry_now(tx, request.tenant, request.matchdict["id"])
        paused = find(tx, Endpoint, request.tenant, delivery.endpoint_id).paused
        frozen = freezes.holding(tx, delivery)
    if delivery.status != Status.RETRYING:
        notice = f"The delivery awaits no retry: its status is {delivery.status}."
    elif frozen:
        notice = "The delivery goes when the freeze is lifted."
    else:
        notice = "The delivery goes when the endpoint is resumed." if paused else "The delivery is due now."
    return redirect(request, next_page(request, "delivery", delivery.id), notice)


@view_config(route_name="delivery_cancel", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_cancel(request: Request) -> Context:
    with request.store.read() as tx:
        delivery = find(tx, Delivery, request.tenant, request.matchdict["id"])
        position = ordering_groups.position_of(tx, delivery)
    consequence = "No further attempt is made. It can be redelivered later, while its payload is kept."
    if position:
        consequence += " Its ordering group continues without it, and a redelivery joins the end of the group."
    back = next_page(request, "delivery", delivery.id)
    return question("Cancel this delivery?", consequence, "Cancel delivery", back, delivery.id)


@view_config(route_name="delivery_cancel", request_method="POST", permission="change")
def cancel(request: Request) -> Response:
    with request.write() as tx:
        delivery = redelivery.cancel(tx, request.tenant, request.matchdict["id"])
    cancelled = delivery.status == Status.CANCELLED
    notice = "The delivery is cancelled." if cancelled else f"The delivery had already {delivery.status}."
    return redirect(request, next_page(request, "delivery", delivery.id), notice)


def related_rows(tx: Transaction, deliveries: list[Delivery]) -> Values:
    """Load what a table of these deliveries displays besides the deliveries themselves, as template variables."""
    return {
        "endpoints": listing.endpoints_by_id(tx, [delivery.endpoint_id for delivery in deliveries]),
        "last_attempts": diagnosis.last_attempts(tx, deliveries),
        "frozen_deliveries": withheld.frozen_among(tx, deliveries),
        "retracted_messages": withheld.retracted_among(tx, deliveries),
    }


def _rows(tx: Transaction, deliveries: list[Delivery]) -> list[Values]:
    endpoints = listing.endpoints_by_id(tx, [delivery.endpoint_id for delivery in deliveries])
    excerpts = {key: attempt.response_excerpt for key, attempt in diagnosis.last_attempts(tx, deliveries).items()}
    return [
        {
            **vars(delivery),
            "url": endpoints[delivery.endpoint_id].url,
            "next_attempt_at": delivery.next_attempt_at,
            "response_excerpt": excerpts.get(delivery.id),
        }
        for delivery in deliveries
    ]
