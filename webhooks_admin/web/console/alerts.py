"""Alerts, which are the endpoints of the tenant `_system`."""

from pyramid.response import Response

from ...rules.names import SYSTEM_TENANT
from ...services import directory, figures
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("alerts", "/alerts")
def alerts(visit: Visit) -> Response:
    with visit.read() as tx:
        page = directory.find_endpoints(tx, SYSTEM_TENANT, cursor=visit.query("cursor"))
        tallies = figures.day_tallies(tx, [endpoint.id for endpoint in page.items])
    return visit.render("alerts", page=page, tallies=tallies)
