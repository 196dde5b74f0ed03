"""The views that dismiss missed deliveries, which removes them from the overview without sending them."""

from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find_endpoint
from ....endpoints import dismissal
from ...request import Request
from ..layout.answers import Context, question, redirect


@view_config(route_name="dismiss", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_dismiss(request: Request) -> Context:
    with request.store.read() as tx:
        only = request.query("endpoint_id")
        subject = find_endpoint(tx, None, only).label if only else "Every endpoint"
    consequence = (
        "They leave the overview, and nothing is sent. They stay in the history, and can be redelivered while their "
        "payloads are kept. What is missed later is listed again."
    )
    return question("Dismiss the missed deliveries?", consequence, "Dismiss", request.path_to("overview"), subject)


@view_config(route_name="dismiss", request_method="POST", permission="change")
def dismiss(request: Request) -> Response:
    with request.write() as tx:
        dismissal.dismiss(tx, request.query("endpoint_id") or None)
    return redirect(request, request.path_to("overview"), "The missed deliveries are dismissed.")
