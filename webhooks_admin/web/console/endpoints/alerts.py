"""The page that lists alert endpoints, which are the endpoints of the tenant `_system`."""

from pyramid.view import view_config

from ....endpoints import listing
from ....reports import charts
from ....values.names import SYSTEM_TENANT
from ...request import Request
from ..layout.answers import Context


@view_config(route_name="alerts", request_method="GET", permission="view", renderer="alerts.jinja2")
def alerts(request: Request) -> Context:
    with request.store.read() as tx:
        page = listing.find_endpoints(tx, SYSTEM_TENANT, cursor=request.query("cursor"))
        tallies = charts.day_tallies(tx, [endpoint.id for endpoint in page.items])
    return {"page": page, "tallies": tallies}
