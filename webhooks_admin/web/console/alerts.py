"""Alerts, which are the endpoints of the tenant `_system`."""

from pyramid.response import Response

from ...rules.names import SYSTEM_TENANT
from ...services.endpoints import listing
from ...services.reports import charts
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("alerts", "/alerts")
def alerts(visit: Visit) -> Response:
    with visit.read() as tx:
        page = listing.find_endpoints(tx, SYSTEM_TENANT, cursor=visit.query("cursor"))
        tallies = charts.day_tallies(tx, [endpoint.id for endpoint in page.items])
    return visit.render("alerts", page=page, tallies=tallies)
