"""The read-only pages of the catalogue: the list of event types, one event type, and how to verify a signature."""

from pyramid.view import view_config

from ....errors import NotFound, quoted
from ....event_types import catalogue
from ....event_types.schema_fields import field_table
from ...request import Request
from ..history.search import name_cursor, search_text
from ..layout.answers import Context
from .visibility import is_for_customers, visible_type


@view_config(route_name="event_types", request_method="GET", permission="view", renderer="event_types.jinja2")
def list_event_types(request: Request) -> Context:
    text, after = search_text(request), name_cursor(request)
    with request.store.read() as tx:
        page = catalogue.find_event_types(tx, text, after, described=is_for_customers(request))
    return {"page": page, **_audience(request)}


@view_config(route_name="event_type", request_method="GET", permission="view", renderer="event_type.jinja2")
def show(request: Request) -> Context:
    with request.store.read() as tx:
        event_type = visible_type(request, tx, request.query("name"))
    if event_type is None:
        raise NotFound(f"There is no event type {quoted(request.query('name'))}.")
    table = field_table(event_type.schema) if event_type.schema else None
    return {"event_type": event_type, "table": table, **_audience(request)}


@view_config(route_name="verifying", request_method="GET", permission="view", renderer="verifying.jinja2")
def verifying(request: Request) -> Context:
    return _audience(request)


def _audience(request: Request) -> Context:
    """Return the template variables that differ between the console, the portal and the public catalogue.

    `routes` is the prefix that a template adds to a route's name when it links to another page of the catalogue.
    """
    return {"for_customers": is_for_customers(request), "routes": "public_" if request.in_public_catalogue else ""}
