"""The pages that list and show messages, and the views that download, redeliver or erase a message's payload."""

from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find
from ....db.models import Delivery, Message
from ....presentation.quantities import counted
from ....publishing.messages import message_retracted, payload_of
from ....recovery import redelivery
from ....reports import diagnosis, history
from ....reports.history import Filters
from ....retention.payload_erasure import erase_payload
from ...request import Request
from ..forms import Form
from ..layout.answers import Context, question, redirect
from .deliveries import related_rows
from .filters import filtered
from .payloads import record_look, visible_payload

_SHOWN = 100


@view_config(route_name="messages", request_method="GET", permission="view", renderer="messages.jinja2")
def list_messages(request: Request) -> Context:
    def show(form: Form, filters: Filters) -> Context:
        with request.store.read() as tx:
            page = history.scan(tx, Message, filters, request.query("cursor"))
            statuses = diagnosis.statuses_of(tx, page.items)
        return {"form": form, "page": page, "statuses": statuses}

    return filtered(request, "tenant event_type tag idempotency_key ordering_key since until", show)


@view_config(route_name="message", request_method="GET", permission="view", renderer="message.jinja2")
def show_message(request: Request) -> Context:
    with request.store.read() as tx:
        message = find(tx, Message, request.tenant, request.matchdict["id"])
        page = history.scan(tx, Delivery, Filters(message_id=message.id), limit=_SHOWN)
        others = diagnosis.endpoints_without_delivery(tx, message, _SHOWN + 1)
        values = {
            "payload": visible_payload(message),
            "erased_at": diagnosis.erased_at(tx, message),
            "others": others[:_SHOWN],
            **related_rows(tx, page.items),
        }
    if values["payload"] is not None:
        record_look(request, message.tenant, message.id)
    return {"message": message, "page": page, "more_others": len(others) > _SHOWN, **values}


@view_config(route_name="message_payload", request_method="GET", permission="view_payloads")
def download_payload(request: Request) -> Response:
    with request.store.read() as tx:
        message = find(tx, Message, request.tenant, request.matchdict["id"])
        payload = payload_of(tx, request.tenant, message.id)
    record_look(request, message.tenant, message.id)
    disposition = f'attachment; filename="{message.id}.json"'
    return Response(payload, content_type="application/json", content_disposition=disposition)


@view_config(route_name="message_redeliver", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_redeliver(request: Request) -> Context:
    with request.store.read() as tx:
        message = find(tx, Message, request.tenant, request.matchdict["id"])
    if message.retracted:
        raise message_retracted(message.id)
    consequence = "Every finished delivery is sent again, also to the endpoints that got it already."
    back = request.path_to("message", message.id)
    return question("Redeliver this message?", consequence, "Redeliver to all", back, message.id)


@view_config(route_name="message_redeliver", request_method="POST", permission="change")
def redeliver(request: Request) -> Response:
    with request.write() as tx:
        result = redelivery.redeliver_message(tx, request.tenant, request.matchdict["id"])
    notice = f"{counted(len(result.queued), 'delivery is', 'deliveries are')} queued again."
    if result.refused:
        notice += f" {len(result.refused):,} could not be: still under way, or the endpoint is disabled or deleted."
    return redirect(request, request.path_to("message", result.queued[0].message_id), notice)


@view_config(route_name="message_erase", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_erase(request: Request) -> Context:
    with request.store.read() as tx:
        message = find(tx, Message, request.tenant, request.matchdict["id"])
    consequence = (
        "The payload and the receivers' replies to it are removed, and its unfinished deliveries are cancelled. "
        "It can never be sent again. The message's tags and history stay. This cannot be undone."
    )
    back = request.path_to("message", message.id)
    which = f"{message.event_type} for {message.tenant}, {message.id}"
    return question("Erase this message's payload?", consequence, "Erase payload", back, which)


@view_config(route_name="message_erase", request_method="POST", permission="change")
def erase(request: Request) -> Response:
    message = erase_payload(request.store, request.identity.actor, request.tenant, request.matchdict["id"])
    return redirect(request, request.path_to("message", message.id), "The payload is erased.")
