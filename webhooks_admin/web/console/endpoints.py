"""The list of endpoints, an endpoint's page, and its tests."""

import msgspec
from pyramid.response import Response

from ...errors import NotFound
from ...rules.names import clean_name
from ...services.access import audit
from ...services.endpoints import listing
from ...services.endpoints.states import NEEDING_ATTENTION, State
from ...services.lookup import find, find_endpoint
from ...services.publishing import catalogue, publisher
from ...services.recovery import bulk_redelivery
from ...services.reports import charts, diagnosis, history
from ...services.reports.history import Filters
from ...storage.models import Delivery, Endpoint
from ...storage.store import Transaction
from . import event_types
from .forms import Form, Values, choice, lines, text
from .overview import chosen_span
from .routing import Pages
from .search import search_text
from .visit import Visit

pages = Pages()

_STATES = {
    "": "Any",
    "attention": "Needs attention",
    **{state.value: state.replace("_", " ").capitalize() for state in reversed(State)},
}
_RECENT = 8


@pages.show("endpoints", "/endpoints", portal=True)
def list_endpoints(visit: Visit) -> Response:
    form = Form(
        text("q", "URL or description"),
        *([] if visit.portal else [text("tenant", "Tenant")]),
        choice("state", "State", _STATES),
    )

    def show(values: Values) -> Response:
        tenant = visit.tenant or (clean_name(values["tenant"], "tenant") if values["tenant"] else None)
        states = NEEDING_ATTENTION if values["state"] == "attention" else [s for s in State if s == values["state"]]
        with visit.read() as tx:
            page = listing.find_endpoints(tx, tenant, search_text(visit), states, visit.query("cursor"))
            tallies = charts.day_tallies(tx, [endpoint.id for endpoint in page.items])
        return visit.render("endpoints", form=form, tenant=tenant, page=page, tallies=tallies)

    return form.take(visit, visit.request.GET, show) or visit.render(
        "endpoints", 422, form=form, tenant=None, page=None
    )


@pages.show("endpoint", "/endpoints/{id}", portal=True)
def show_endpoint(visit: Visit) -> Response:
    with visit.read() as tx:
        endpoint = find(tx, Endpoint, visit.tenant, visit.id)
        recent = history.scan(tx, Delivery, Filters(endpoint_id=endpoint.id), limit=_RECENT).items
        test = _test_named_in_query(visit, tx, endpoint)
        values = {
            "activity": charts.activity(tx, endpoint.id, chosen_span(visit)),
            "last_success": charts.last_success(tx, endpoint.id),
            "outstanding": diagnosis.outstanding(tx, endpoint),
            "last_attempts": diagnosis.last_attempts(tx, [*recent, test] if test else recent),
            "changes": audit.list_entries(tx, None, endpoint.id, limit=6).items,
            "runs": bulk_redelivery.list_redeliveries(tx, None, endpoint.id, limit=3).items,
        }
    return visit.render("endpoint", 200, endpoint=endpoint, deliveries=recent, test=test, **values)


@pages.form("endpoint_test", "/endpoints/{id}/test", portal=True)
def send_test(visit: Visit) -> Response:
    with visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
        suggestions = [event_type.name for event_type in event_types.offered(visit, tx)]
    form = Form(
        text("event_type", "Event type", placeholder=publisher.TEST_EVENT_TYPE, list="suggestions"),
        lines("payload", "Payload", "JSON. Leave blank to send the type's example.", rows="8", spellcheck="false"),
    )

    def send(values: Values) -> Response:
        payload = values["payload"].encode() or None
        with visit.write() as tx:
            name = clean_name(values["event_type"] or publisher.TEST_EVENT_TYPE, "event_type")
            if payload is None and not event_types.visible(visit, tx, name) and catalogue.example_of(tx, name):
                payload = msgspec.json.encode({"type": name})  # in place of an example that is not for customers
            message = publisher.send_test(tx, visit.tenant, endpoint.id, name, payload)
        return visit.redirect(visit.url("endpoint", endpoint.id, test=message.deliveries[0].id))

    lead = f"One signed request goes to {endpoint.url}, even while the endpoint is disabled. It is not retried."
    back = visit.url("endpoint", endpoint.id)
    return form.submit(visit, send) or form.render_page(
        visit, "Send a test", lead, "Send test", back, suggestions=suggestions
    )


def _test_named_in_query(visit: Visit, tx: Transaction, endpoint: Endpoint) -> Delivery | None:
    try:
        test = find(tx, Delivery, endpoint.tenant, visit.query("test")) if visit.query("test") else None
    except NotFound:
        return None
    return test if test and test.endpoint_id == endpoint.id else None
