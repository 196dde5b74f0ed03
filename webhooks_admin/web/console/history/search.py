"""The page that shows the results of the console's search box."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.view import view_config

from ....db.models import Attempt
from ....protocol.urls import MAX_URL_LENGTH
from ....reports import charts, diagnosis, search
from ....values.names import clean_text
from ...request import Request
from ..layout.answers import Answer


@view_config(route_name="search", request_method="GET", permission="view", renderer="search.jinja2")
def find(request: Request) -> Answer:
    text = search_text(request)
    if not text:
        return {"text": text, "results": None}
    with request.store.read() as tx:
        results = search.search(tx, request.tenant, text)
        if results.only:
            return HTTPSeeOther(_path_of(request, results.only))
        tallies = charts.day_tallies(tx, [endpoint.id for endpoint in results.endpoints.items])
        messages = {message.id: message for page in results.messages.values() for message in page.items}
        statuses = diagnosis.statuses_of(tx, list(messages.values()))
    named = [(type(record).__name__, record.id, _path_of(request, record)) for record in results.named]
    return {"text": text, "results": results, "named": named, "tallies": tallies, "statuses": statuses}


def _path_of(request: Request, record: search.Record) -> str:
    if isinstance(record, Attempt):
        return f"{request.path_to('delivery', record.delivery_id)}#{record.id}"
    return request.path_to(type(record).__name__.lower(), record.id)


def search_text(request: Request) -> str:
    return clean_text(request.query("q"), "search", MAX_URL_LENGTH)


def name_cursor(request: Request) -> str:
    return clean_text(request.query("cursor"), "cursor", 128)
