"""The page that lists endpoints, and the page that shows one endpoint."""

from pyramid.view import view_config

from ....access import audit_log, portal_links
from ....db.lookup import find
from ....db.models import Delivery, Endpoint
from ....endpoints import listing
from ....endpoints.states import NEEDING_ATTENTION, State
from ....installation import workers
from ....protocol.certificates import Summary, summarize
from ....protocol.urls import MAX_URL_LENGTH
from ....recovery import bulk_redelivery
from ....reports import charts, diagnosis, history, ordering_groups
from ....reports.history import Filters
from ....values.names import clean_text
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..history.deliveries import related_rows
from ..history.filters import TenantFilter
from ..layout.answers import Answer, Context
from ..overview.pages import chosen_span
from .sending_tests import named_test
from .tenant_erasure import erasure_page

_STATES = {
    "": "Any",
    "attention": "Needs attention",
    **{state.value: state.replace("_", " ").capitalize() for state in reversed(State)},
}
_RECENT = 8


class EndpointFilters(Schema):
    q = nodes.Text(title="URL or description", validator=nodes.checked_by(clean_text, MAX_URL_LENGTH))
    tenant = TenantFilter()
    state = nodes.Choice(options=_STATES)

    def after_bind(self, schema: Schema, bindings: Values) -> None:
        if self.request.in_portal:
            del self["tenant"]


@view_config(route_name="endpoints", request_method="GET", permission="view", renderer="endpoints.jinja2")
def list_endpoints(request: Request) -> Answer:
    if erasure := erasure_page(request):
        return erasure
    form = Form(EndpointFilters(), request)

    def show(values: Values) -> Context:
        tenant = request.tenant or values["tenant"] or None
        states = NEEDING_ATTENTION if values["state"] == "attention" else [s for s in State if s == values["state"]]
        stuck = {"attention": True, State.HEALTHY: False}.get(values["state"])
        with request.store.read() as tx:
            page = listing.find_endpoints(tx, tenant, values["q"], states, request.query("cursor"), stuck=stuck)
            tallies = charts.day_tallies(tx, [endpoint.id for endpoint in page.items])
            links = portal_links.list_live_links(tx, tenant, limit=5) if tenant and not request.in_portal else None
        return {"form": form, "tenant": tenant, "page": page, "tallies": tallies, "links": links}

    return form.read(request.GET.items(), show) or {"form": form, "tenant": None, "page": None}


@view_config(route_name="endpoint", request_method="GET", permission="view", renderer="endpoint.jinja2")
def show_endpoint(request: Request) -> Context:
    with request.store.read() as tx:
        endpoint = find(tx, Endpoint, request.tenant, request.matchdict["id"])
        recent = history.scan(tx, Delivery, Filters(endpoint_id=endpoint.id), limit=_RECENT).items
        test = named_test(request, tx, endpoint)
        values = {
            "activity": charts.activity(tx, endpoint.id, chosen_span(request)),
            "stats": charts.stats(tx, endpoint.id, chosen_span(request).start(tx.now)),
            "last_success": charts.last_success(tx, endpoint.id),
            "outstanding": diagnosis.outstanding(tx, endpoint),
            "stuck_groups": ordering_groups.stuck_groups(tx, endpoint),
            "no_worker": not (endpoint.is_pull or workers.live_workers(tx)),
            **related_rows(tx, [*recent, test] if test else recent),
            "changes": audit_log.list_entries(tx, None, endpoint.id, limit=6).items,
            "runs": bulk_redelivery.list_redeliveries(tx, None, endpoint.id, limit=3).items,
        }
    return {"endpoint": endpoint, "deliveries": recent, "test": test, "certificates": _certificates(endpoint), **values}


def _certificates(endpoint: Endpoint) -> dict[str, Summary]:
    """Summarise the endpoint's client certificate, without its chain, and the CA certificate that expires last."""
    own, authorities = (summarize((endpoint.tls or {}).get(part)) for part in ("certificate", "ca"))
    found = {"Client certificate": own[:1], "Authority": sorted(authorities, key=lambda one: one.expires_at)[-1:]}
    return {title: certificate for title, chosen in found.items() for certificate in chosen}
