"""The overview."""

from datetime import timedelta

from pyramid.view import view_config

from ....rules.outcomes import OUR_FAULT
from ....services.endpoints import listing
from ....services.endpoints.states import NEEDING_ATTENTION
from ....services.reports import charts, diagnosis
from ....storage.models import EVERY_ENDPOINT
from ...request import Request
from ..layout.answers import Context

_SHOWN = 8
_RECENT = timedelta(minutes=15)


@view_config(route_name="overview", request_method="GET", permission="view", renderer="overview.jinja2")
def overview(request: Request) -> Context:
    with request.store.read() as tx:
        health = diagnosis.system_health(tx)
        activity = charts.activity(tx, EVERY_ENDPOINT, chosen_span(request))
        troubled = listing.most_troubled(tx, _SHOWN)
        troubled_count = listing.count_endpoints(tx, NEEDING_ATTENTION, cap=diagnosis.CAP)
        has_endpoints = bool(listing.count_endpoints(tx, cap=1))
    return {
        "health": health,
        "activity": activity,
        "troubled": troubled,
        "troubled_count": troubled_count,
        "late": [late for late in health.late if late.endpoint not in troubled][:_SHOWN],
        "our_faults": [f for f in activity.failures if f.error_code in OUR_FAULT and tx.now - f.last_at < _RECENT],
        "has_endpoints": has_endpoints,
    }


def chosen_span(request: Request) -> charts.Span:
    return charts.WEEK if request.query("span").lower() == "7d" else charts.DAY
