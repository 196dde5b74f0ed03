"""The views that enable, disable, pause, resume or delete one endpoint, or retry its deliveries now."""

from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find_endpoint
from ....endpoints import lifecycle
from ....presentation.quantities import counted
from ....queue.missed import count_missed
from ....reports.withheld import is_wholly_frozen
from ...request import Request
from ..layout.answers import Context, next_page, question, redirect


@view_config(route_name="endpoint_enable", request_method="POST", permission="change")
def enable(request: Request) -> Response:
    with request.write() as tx:
        endpoint = lifecycle.enable(tx, request.tenant, request.matchdict["id"])
        missed = count_missed(tx, endpoint.id, cap=1)
    if missed:
        notice = "The endpoint is enabled. What it missed is not resent until you redeliver it."
        return redirect(request, next_page(request, "endpoint_redeliver", endpoint.id), notice)
    return redirect(request, next_page(request, "endpoint", endpoint.id), "The endpoint is enabled.")


@view_config(route_name="endpoint_disable", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_disable(request: Request) -> Context:
    consequence = (
        "Its waiting deliveries are cancelled, and so are new ones until it is enabled. "
        "They can be redelivered later. To hold them without cancelling, pause it instead."
    )
    return _question(request, "Disable", consequence)


@view_config(route_name="endpoint_disable", request_method="POST", permission="change")
def disable(request: Request) -> Response:
    with request.write() as tx:
        endpoint = lifecycle.disable(tx, request.tenant, request.matchdict["id"])
    return redirect(request, request.path_to("endpoint", endpoint.id), "The endpoint is disabled.")


@view_config(route_name="endpoint_pause", request_method="POST", permission="change")
def pause(request: Request) -> Response:
    with request.write() as tx:
        endpoint = lifecycle.pause(tx, request.tenant, request.matchdict["id"])
    return redirect(request, request.path_to("endpoint", endpoint.id), "The endpoint is paused.")


@view_config(route_name="endpoint_resume", request_method="POST", permission="change")
def resume(request: Request) -> Response:
    with request.write() as tx:
        endpoint = lifecycle.resume(tx, request.tenant, request.matchdict["id"])
    return redirect(request, next_page(request, "endpoint", endpoint.id), "The endpoint is resumed.")


@view_config(route_name="endpoint_retry_now", request_method="POST", permission="change")
def retry_now(request: Request) -> Response:
    with request.write() as tx:
        count = lifecycle.retry_now(tx, request.tenant, request.matchdict["id"])
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        frozen = is_wholly_frozen(tx, endpoint)
    if not count:
        notice = "No delivery awaits a retry."
    elif frozen or endpoint.paused:
        when = "the freeze is lifted" if frozen else "the endpoint is resumed"
        notice = f"{counted(count, 'delivery goes', 'deliveries go')} when {when}."
    else:
        notice = f"{counted(count, 'delivery is', 'deliveries are')} due now."
    return redirect(request, next_page(request, "endpoint", endpoint.id), notice)


@view_config(route_name="endpoint_delete", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_delete(request: Request) -> Context:
    consequence = "Its waiting deliveries are cancelled and its secret is erased, for good. Its history is kept."
    return _question(request, "Delete", consequence)


@view_config(route_name="endpoint_delete", request_method="POST", permission="change")
def delete(request: Request) -> Response:
    with request.write() as tx:
        endpoint = lifecycle.delete(tx, request.tenant, request.matchdict["id"])
    tenant = None if request.in_portal else endpoint.tenant
    return redirect(request, request.path_to("endpoints", tenant=tenant), "The endpoint was deleted.")


def _question(request: Request, verb: str, consequence: str) -> Context:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
    back = request.path_to("endpoint", endpoint.id)
    return question(f"{verb} this endpoint?", consequence, f"{verb} endpoint", back, endpoint.label)
