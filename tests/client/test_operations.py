"""Keeps the client in step with the OpenAPI document.

A route or a field that is added to the API belongs in client/webhooks_admin_client too: `operations.py` for what is
sent, `inputs.py` for an endpoint's fields, and `models.py` for answers.
"""

import dataclasses
import inspect
import json
import re
from collections import defaultdict
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints
from urllib.parse import unquote

import httpx
import pytest

from webhooks_admin_client import NewMessage, inputs
from webhooks_admin_client.calls import PAGE_SIZE, Listing
from webhooks_admin_client.encoding import join_object
from webhooks_admin_client.operations import Operations
from webhooks_admin_client.outbox.relay import MAX_BATCH

# The client has another way to say each of these.
NOT_SENT = {("PUT /tenants/{}/endpoints/{}", "body uid"), ("POST /messages/batch", "header traceparent")}
JSON_TYPES = {
    str: "string",
    datetime: "date-time",
    date: "date",
    int: "integer",
    float: "number",
    bool: "boolean",
    dict: "object",
}


def with_every_argument(method):
    """Return the `Call` or `Listing` that a client method builds when it is given all its arguments."""
    arguments = {}
    for name, parameter in inspect.signature(method.describe).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= dict.fromkeys(get_type_hints(get_args(parameter.annotation)[0]), "{}")
        else:
            arguments[name] = "{}"
    if "tags" in arguments:
        arguments["tags"] = ["{}"]
    if "messages" in arguments:
        arguments["messages"] = [NewMessage("", "", 1, tags=["a"], **dict.fromkeys(inputs.OPTIONAL_TEXTS, "a"))]
    return method.describe(**arguments)


@pytest.fixture(scope="module")
def calls():
    """By route, each call that the client makes to it, with the type that it answers with."""
    found = defaultdict(list)
    for name, method in vars(Operations).items():
        if not name.startswith("_"):
            made = with_every_argument(method)
            call, answer = (made.page("a"), list[made.item]) if isinstance(made, Listing) else (made, made.answer)
            found[f"{call.method} /{unquote(call.path)}"].append((call, answer))
    return found


@pytest.fixture(scope="module")
def document(service):
    return httpx.get(f"{service.url}/api/v1/openapi.json", verify=False, trust_env=False).json()


@pytest.fixture(scope="module")
def schemas(document):
    return document["components"]["schemas"]


@pytest.fixture(scope="module")
def routes(document):
    return {
        f"{method.upper()} {re.sub(r'{[a-z_]+}', '{}', path.removeprefix('/api/v1'))}": operation
        for path, methods in document["paths"].items()
        if path.startswith("/api/")  # A consumer calls the others, with a pull token.
        for method, operation in methods.items()
    }


def schema_of(part):
    return part["content"]["application/json"]["schema"] if "content" in part else None


def resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def documented(schema, schemas):
    """Summarise an OpenAPI schema: an object with fields as a dict, an array as a list, and other types by name."""
    schema = resolved(schema, schemas)
    if "anyOf" in schema:
        [inner] = [each for each in schema["anyOf"] if each.get("type") != "null"]
        return documented(inner, schemas), None
    if schema.get("type") == ["object", "null"]:
        return "object", None
    if "properties" in schema:
        return {name: documented(each, schemas) for name, each in schema["properties"].items()}
    if schema.get("type") == "array":
        return [documented(schema["items"], schemas)]
    return schema.get("format", "string") if schema.get("type") == "string" else schema.get("type", "any")


def annotated(hint):
    """Summarise a Python type in the same form as `documented` does."""
    if get_origin(hint) is UnionType:
        return annotated(get_args(hint)[0]), None
    if dataclasses.is_dataclass(hint):
        fields = {name: annotated(each) for name, each in get_type_hints(hint).items()}
        # The API leaves out those of these that do not apply.
        return fields | {name: "string" for name in ("secret", "public_key", "pull_token") if name in fields}
    if get_origin(hint) is list:
        return [annotated(get_args(hint)[0])]
    return "any" if hint in (Any, bytes) else JSON_TYPES[get_origin(hint) or hint]


def test_the_client_has_every_route_and_no_other(calls, routes):
    assert set(calls) == set(routes)


def test_it_can_send_every_field_parameter_and_header_and_no_other(calls, routes, schemas):
    taken, sent = set(), set()
    for route, operation in routes.items():
        taken |= {(route, f"{each['in']} {each['name']}") for each in operation["parameters"] if each["in"] != "path"}
        if body := schema_of(operation.get("requestBody", {})):
            taken |= {(route, f"body {name}") for name in resolved(body, schemas)["properties"]}
        for call, _ in calls.get(route, ()):
            places = {"query": call.query, "header": call.headers, "body": call.body or {}}
            sent |= {(route, f"{place} {name}") for place, names in places.items() for name in names}
    assert sent == taken - NOT_SENT


def test_the_objects_inside_a_request_have_the_apis_fields(calls, schemas):
    [(batch, _)] = calls["POST /messages/batch"]
    assert set(json.loads(join_object(batch.body))["messages"][0]) == set(schemas["BatchEntry"]["properties"])
    assert set(get_type_hints(inputs.TlsFields)) == set(schemas["TlsInput"]["properties"])
    assert set(get_type_hints(inputs.OAuthFields)) == set(schemas["OAuthInput"]["properties"])


def test_every_call_that_can_take_an_idempotency_key_has_one_unless_it_is_a_dry_run(calls, routes):
    for route, operation in routes.items():
        if any(each["name"] == "Idempotency-Key" for each in operation["parameters"]):
            assert all(call.headers.get("Idempotency-Key") or "dry_run" in call.body for call, _ in calls[route]), route


def test_each_answer_has_the_documented_fields_and_types(calls, routes, schemas):
    for route, made in calls.items():
        answers = [schema_of(each) for status, each in routes[route]["responses"].items() if status < "300"]
        outlines = [None if each is None else documented(each, schemas) for each in answers]
        for _, answer in made:
            if get_origin(answer) is list:
                assert annotated(answer) == outlines[0]["data"], route
            elif answer is NoneType:
                # A delete that is repeated finds nothing, so none can promise an answer.
                assert route.startswith("DELETE"), route
            else:
                assert annotated(answer) in outlines, route


def test_pages_and_batches_are_as_large_as_the_api_allows(routes, schemas):
    [limit] = [each for each in routes["GET /tenants"]["parameters"] if each["name"] == "limit"]
    assert limit["schema"]["maximum"] == PAGE_SIZE
    assert schemas["Batch"]["properties"]["messages"]["maxItems"] == MAX_BATCH
