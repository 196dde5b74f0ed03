import json

import pytest

from webhooks_admin.db.models import Endpoint

FIFTY = {f"key{number}": 1 for number in range(50)}


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("POST", "endpoints", None),
        ("POST", "endpoints", {"Idempotency-Key": "once"}),
        ("PUT", "endpoints/new", None),
        ("PUT", "endpoints/old", None),
        ("PATCH", "endpoints/old", None),
    ],
)
def test_a_tenants_key_gets_a_422_that_names_the_limit(api, engine, method, path, headers):
    engine.add_endpoints(["acme"] * 10, filter=json.dumps(FIFTY))
    engine.add_endpoint(uid="old")
    body = {"url": "http://127.0.0.1/hook", "filter": {"one": "more"}}

    problem = api.with_key("acme").call(method, path, body, 422, headers)

    assert problem["detail"].startswith("filter: ")
    assert "more than 500 conditions" in problem["detail"]
    assert len(engine.rows(Endpoint, Endpoint.filter.is_not(None))) == 10
    assert api.send(method, path, body).status_code in (200, 201)
