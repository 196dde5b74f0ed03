import pytest

from webhooks_admin.access.api_keys import KeyScope
from webhooks_admin.web.api import RESOURCES
from webhooks_admin.web.api.operations import BASE

OPERATIONS = [operation for resource in RESOURCES for operation in resource.operations if operation.base == BASE]
BODIES = {"redeliver_failed": {"since": "1d"}, "replay": {"since": "1d"}}


def test_every_operation_needs_a_key(api):
    for header in ("", "Bearer", "Bearer whk_wrong", "Bearer \xff", f"Basic {api.key}", api.key):
        for operation in OPERATIONS:
            path = operation.path.format(tenant="acme", id="1", name="a")
            response = api.send(operation.method, path, headers={"Authorization": header})
            assert (response.json["code"], response.headers["WWW-Authenticate"]) == ("unauthorized", "Bearer")


def test_a_key_may_be_pasted_with_spaces_and_any_letter_case_of_bearer(api):
    assert api.call("GET", "endpoints", headers={"Authorization": f"bearer  {api.key} "})["data"] == []


@pytest.mark.parametrize("tenant_in_path", ["acme", "globex"])
def test_no_operation_reaches_another_tenants_things(api, engine, tenant_in_path):
    endpoint_id = api.add_endpoint()["id"]
    ids = {
        "endpoints": endpoint_id,
        "deliveries": engine.fail_many(1)[0],
        "messages": api.ids("messages")[0],
        "redeliveries": api.post(f"endpoints/{endpoint_id}/redeliver-failed", {"since": "1d"}, 202)["id"],
    }
    globex = api.with_key("globex")
    for operation in OPERATIONS:
        if "{tenant}/" in operation.path:
            path = operation.path.format(tenant=tenant_in_path, id=ids.get(operation.path.split("/")[3]))
            if tenant_in_path == "acme" or "{id}" in operation.path:
                globex.call(operation.method, path, BODIES.get(operation.handler.__name__, b""), 404)
            elif operation.method == "GET":
                assert globex.ids(path) == []
    globex.get("/tenants/acme", 404)
    assert globex.ids(f"/tenants/globex/deliveries?endpoint_id={endpoint_id}") == []


def test_a_tenants_key_publishes_and_lists_for_that_tenant_alone(api):
    api.publish()
    globex = api.with_key("globex")
    own, foreign = ({"tenant": tenant, "event_type": "a", "payload": 1} for tenant in ("globex", "acme"))
    assert globex.post("/messages/batch", {"messages": [own, foreign]}, 404)["detail"].startswith("messages[1].tenant")
    globex.post("/messages/batch", {"messages": [own]}, 202)
    assert len(globex.ids("/tenants/globex/messages")) == 1
    assert globex.ids("/tenants") == ["globex"]


def test_a_tenants_key_reads_the_catalogue_but_cannot_change_it(api):
    api.publish()
    acme = api.with_key("acme")
    for method in ("PUT", "DELETE"):
        assert acme.call(method, "/event-types/invoice.paid", status=403)["code"] == "forbidden"
    assert acme.ids("/event-types", "name") == ["invoice.paid"]


def test_a_tenants_key_sees_the_described_event_types_and_its_own(api):
    for tenant, event_type in (("acme", "acme.own"), ("globex", "globex.merged")):
        api.post(f"/tenants/{tenant}/messages", {"event_type": event_type, "payload": 1}, 202)
    api.call("PUT", "/event-types/globex.merged", {"example": {"with": "initech"}})
    api.call("PUT", "/event-types/invoice.paid", {"description": "An invoice was paid."})
    acme = api.with_key("acme")

    assert sorted(acme.ids("/event-types", "name")) == ["acme.own", "invoice.paid"]
    assert acme.call("GET", "/event-types/acme.own")["name"] == "acme.own"
    acme.call("GET", "/event-types/globex.merged", status=404)
    assert len(api.ids("/event-types", "name")) == 3


def test_a_scope_narrows_a_key_and_the_refusal_names_it(api):
    endpoint, message = f"endpoints/{api.add_endpoint()['id']}", {"event_type": "a", "payload": 1}
    calls = [
        ("POST", "messages", message),
        ("POST", "/messages/batch", {"messages": [{"tenant": "acme", **message}]}),
        ("GET", endpoint, b""),
        ("GET", f"{endpoint}/secret", b""),
        ("POST", f"{endpoint}/test", b""),
    ]
    keys = {scope.value: api.with_key(scope=scope) for scope in KeyScope}
    assert {scope: [key.send(*call).status_code for call in calls] for scope, key in keys.items()} == {
        "publish": [202, 202, 403, 403, 403],
        "read": [403, 403, 200, 403, 403],
        "metrics": [403] * 5,
    }
    assert "the scope publish, so it may only publish" in keys["publish"].get(endpoint, 403)["detail"]
