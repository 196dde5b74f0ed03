"""The page that lists tenants."""

from pyramid.view import view_config

from ....reports.tenants import find_tenants
from ...request import Request
from ..history.search import name_cursor, search_text
from ..layout.answers import Context


@view_config(route_name="tenants", request_method="GET", permission="view", renderer="tenants.jinja2")
def list_tenants(request: Request) -> Context:
    with request.store.read() as tx:
        return {"page": find_tenants(tx, search_text(request), name_cursor(request))}
