"""The page that lists all endpoints with missed deliveries, of which the overview shows only the first few."""

from pyramid.view import view_config

from ....reports import attention
from ...request import Request
from ..layout.answers import Context


@view_config(route_name="missed", request_method="GET", permission="view", renderer="missed.jinja2")
def list_missed(request: Request) -> Context:
    with request.store.read() as tx:
        return {"page": attention.list_not_resent(tx, request.query("cursor")), "cap": attention.MOST_DELIVERIES}
