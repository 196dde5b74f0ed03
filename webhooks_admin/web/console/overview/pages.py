"""The view that renders the overview."""

from pyramid.view import view_config

from ....access import api_keys
from ....endpoints import listing
from ....reports import attention, charts
from ....reports.situation import SHOWN, read_situation
from ....reports.verdict import verdict
from ....values.names import SYSTEM_TENANT
from ...request import Request
from ..layout.answers import Context


@view_config(route_name="overview", request_method="GET", permission="view", renderer="overview.jinja2")
def overview(request: Request) -> Context:
    queue = request.registry.queue_probe.state()
    with request.store.read() as tx:
        situation = read_situation(tx, chosen_span(request))
        newest = [] if situation.routed else listing.find_endpoints(tx, None, limit=SHOWN).items
        restricted_keys, expiring_keys = api_keys.restricted_keys(tx), api_keys.expiring_keys(tx)
    facts = situation.facts(queue)
    return {
        "situation": situation,
        "facts": facts,
        "findings": verdict(facts),
        "late": situation.late[:SHOWN],
        "first_tenant": next((endpoint.tenant for endpoint in newest if endpoint.tenant != SYSTEM_TENANT), None),
        "caps": attention,
        "restricted_keys": restricted_keys,
        "expiring_keys": expiring_keys,
    }


def chosen_span(request: Request) -> charts.Span:
    return charts.WEEK if request.query("span").lower() == "7d" else charts.DAY
