"""The search box."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.view import view_config

from ....rules.names import clean_text
from ....rules.urls import MAX_URL_LENGTH
from ....services.reports import charts, search
from ....storage.models import Attempt
from ...request import Request
from ..layout.answers import Answer


@view_config(route_name="search", request_method="GET", permission="view", renderer="search.jinja2")
def find(request: Request) -> Answer:
    text = search_text(request)
    if not text:
        return {"text": text, "results": None}
    with request.store.read() as tx:
        found = search.by_id(tx, request.tenant, text)
        if isinstance(found, Attempt):
            return HTTPSeeOther(f"{request.path_to('delivery', found.delivery_id)}#{found.id}")
        if found:
            return HTTPSeeOther(request.path_to(type(found).__name__.lower(), found.id))
        results = search.by_text(tx, request.tenant, text)
        tallies = charts.day_tallies(tx, [endpoint.id for endpoint in results.endpoints.items])
    return {"text": text, "results": results, "tallies": tallies}


def search_text(request: Request) -> str:
    return clean_text(request.query("q"), "search", MAX_URL_LENGTH)


def name_cursor(request: Request) -> str:
    return clean_text(request.query("cursor"), "cursor", 128)
