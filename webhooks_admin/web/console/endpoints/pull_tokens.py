"""The pages that replace a pull endpoint's token and show the new one."""

from pyramid.renderers import render_to_response
from pyramid.response import Response
from pyramid.view import view_config

from ....access import pull_tokens
from ....db.lookup import find_endpoint
from ....db.models import Endpoint
from ...request import Request
from ..layout.answers import Answer, question, redirect


@view_config(route_name="endpoint_pull_token", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_rotate(request: Request) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
    back = request.path_to("endpoint", endpoint.id)
    if not endpoint.is_pull:
        return redirect(request, back, "This endpoint has a URL, so it has no pull token.")
    consequence = "The token is shown once."
    if endpoint.pull_token_hash:
        consequence = "The current token ends at once, and deliveries wait until the consumer has the new one."
    return question("Make a new pull token?", consequence, "Make token", back, endpoint.label)


def token_is_live(request: Request, token: str) -> bool:
    return pull_tokens.authenticate(request.store, token) is not None


@view_config(route_name="endpoint_pull_token", request_method="POST", permission="change", secret_is_live=token_is_live)
def rotate(request: Request) -> Response:
    with request.write() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        token = pull_tokens.rotate(tx, request.tenant, endpoint.id)
    return token_page(request, endpoint, token)


def token_page(request: Request, endpoint: Endpoint, token: str) -> Response:
    request.shown_secret = token
    return render_to_response("pull_token.jinja2", {"endpoint": endpoint, "token": token}, request)
