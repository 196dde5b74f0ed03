"""The page that sends a test message to an endpoint."""

from urllib.parse import parse_qsl, urlencode

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find, find_endpoint
from ....db.models import Delivery, Endpoint
from ....db.store import Transaction
from ....errors import NotFound
from ....publishing import publisher
from ....values.names import clean_name
from ....values.payloads import check_payload
from ...request import Request
from ..event_types.visibility import offered_types
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer, next_page


def _check_payload(node: nodes.Json, payload: bytes) -> None:
    check_payload(payload, node.bindings["request"].store.settings.max_payload_bytes)


class TestMessage(Schema):
    event_type = nodes.Text(
        title="Event type",
        missing=publisher.TEST_EVENT_TYPE,
        validator=nodes.checked_by(clean_name),
        attributes={"placeholder": publisher.TEST_EVENT_TYPE, "list": "suggestions"},
    )
    payload = nodes.Json(description="JSON. Leave blank to send the type's example.", validator=_check_payload)


@view_config(route_name="endpoint_test", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def send_test(request: Request) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        suggestions = [event_type.name for event_type in offered_types(request, tx)]
    form = Form(TestMessage(), request)

    def send(values: Values) -> Response:
        name, payload = values["event_type"], values["payload"]
        with request.write() as tx:
            message = publisher.send_test(tx, request.tenant, endpoint.id, name, payload, by_customer=request.in_portal)
        path, _, query = next_page(request, "endpoint", endpoint.id).partition("?")
        kept = [pair for pair in parse_qsl(query, keep_blank_values=True) if pair[0] != "test"]
        return HTTPSeeOther(f"{path}?{urlencode([*kept, ('test', message.deliveries[0].id)])}")

    what = (
        "The consumer can pull one signed message" if endpoint.is_pull else f"One signed request goes to {endpoint.url}"
    )
    lead = f"{what}, even while the endpoint is disabled. It is not retried."
    page = form.page("Send a test", "Send test", request.path_to("endpoint", endpoint.id), lead)
    return form.submit(send) or {**page, "suggestions": suggestions}


def named_test(request: Request, tx: Transaction, endpoint: Endpoint) -> Delivery | None:
    """Return the endpoint's delivery that the query parameter `test` names, which `send_test` adds to a page's URL."""
    try:
        test = find(tx, Delivery, endpoint.tenant, request.query("test")) if request.query("test") else None
    except NotFound:
        return None
    return test if test and test.endpoint_id == endpoint.id else None
