"""The search box."""

from pyramid.response import Response

from ...rules.names import clean_text
from ...rules.urls import MAX_URL_LENGTH
from ...services.reports import charts, search
from ...storage.models import Attempt
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("search", "/search", portal=True)
def find(visit: Visit) -> Response:
    text = search_text(visit)
    if not text:
        return visit.render("search", text=text, results=None)
    with visit.read() as tx:
        found = search.by_id(tx, visit.tenant, text)
        if isinstance(found, Attempt):
            return visit.redirect(f"{visit.url('delivery', found.delivery_id)}#{found.id}")
        if found:
            return visit.redirect(visit.url(type(found).__name__.lower(), found.id))
        results = search.by_text(tx, visit.tenant, text)
        tallies = charts.day_tallies(tx, [endpoint.id for endpoint in results.endpoints.items])
    return visit.render("search", text=text, results=results, tallies=tallies)


def search_text(visit: Visit) -> str:
    return clean_text(visit.query("q"), "search", MAX_URL_LENGTH)


def name_cursor(visit: Visit) -> str:
    return clean_text(visit.query("cursor"), "cursor", 128)
