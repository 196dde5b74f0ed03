import html
import json
import re

import msgspec
import pytest

from webhooks_admin.web.api.schemas import Schemas

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def description(api):
    return api.app.get("/api/v1/openapi.json").json


def test_the_description_has_every_route_of_the_api(api, description):
    routes = {route["introspectable"]["pattern"] for route in api.app.app.registry.introspector.get_category("routes")}
    served = {route.removesuffix("{slash:/?}") for route in routes if route.startswith(("/api", "/pull"))}
    assert served - set(description["paths"]) == {"/api/v1/openapi.json", "/api/v1/docs"}


def test_the_description_states_what_validation_enforces(description):
    message = description["components"]["schemas"]["NewMessage"]
    assert (message["required"], message["additionalProperties"]) == (["event_type", "payload"], False)
    parameters = description["paths"]["/api/v1/tenants"]["get"]["parameters"]
    assert {parameter["name"]: parameter["schema"] for parameter in parameters} == {
        "limit": {"type": "integer", "minimum": 1, "maximum": 250, "default": 50},
        "cursor": {"type": "string"},
    }


def test_a_default_is_named_in_words_because_a_generator_would_require_the_field(description):
    fields = description["components"]["schemas"]["NewPortalLink"]["properties"]
    assert fields["expires_in"]["description"].endswith(" Default: `3600`.")
    assert '"default":' not in json.dumps(description["components"])


def test_a_filter_and_an_answer_share_the_type_of_an_enum(description):
    parameters = description["paths"]["/api/v1/tenants/{tenant}/deliveries"]["get"]["parameters"]
    [status] = [parameter["schema"] for parameter in parameters if parameter["name"] == "status"]
    schemas = description["components"]["schemas"]
    assert status == schemas["Delivery"]["properties"]["status"] == {"$ref": "#/components/schemas/Status"}
    assert schemas["Status"]["type"] == "string"


def test_two_types_cannot_share_a_name(backend):
    schemas = Schemas()
    schemas.of(msgspec.defstruct("Page", [("size", int)]))
    with pytest.raises(TypeError, match="are named Page"):
        schemas.of(msgspec.defstruct("Page", [("title", str)]))


def test_the_page_shows_every_operation_and_no_link_on_it_is_dead(api, description):
    page = api.app.get("/api/v1/docs").text
    anchors = set(re.findall(r' id="([^"]+)"', page))
    assert {op["operationId"] for methods in description["paths"].values() for op in methods.values()} <= anchors
    assert set(re.findall(r'href="#([^"]+)"', page)) <= anchors


def test_every_example_on_the_page_is_accepted(api):
    page = html.unescape(api.app.get("/api/v1/docs").text)
    examples = re.findall(r"curl -X (\w+) http://localhost/api/v1(\S+) \\\n.*\\\n  -H .*json. -d '(.*)'", page)
    assert len(examples) == 15
    endpoint_id = api.add_endpoint()["id"]
    for method, path, body in examples:
        response = api.send(method, path.replace("$ID", endpoint_id), body.encode())
        assert response.status_code < 300, response.text
