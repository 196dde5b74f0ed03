import html
import re

import pytest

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
