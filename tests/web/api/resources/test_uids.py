import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import creating

HOOK = {"url": "http://127.0.0.1/hook"}
SECRET = "whsec_" + "a" * 32

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def put(api, status=200, uid="billing", **fields):
    return api.call("PUT", f"endpoints/{uid}", fields, status)


def test_put_makes_an_endpoint_and_then_changes_only_what_it_is_given(api):
    made = put(api, 201, **HOOK, description="Billing")
    secret = made.pop("secret")
    assert made["uid"] == "billing"
    assert put(api, event_types=["a"]) == made | {"event_types": ["a"]}
    assert api.get("endpoints/billing/secret") == {"secret": secret}
    assert put(api, uid=made["id"], event_types=None) == made


@on_sqlite
def test_put_refuses_what_is_no_uid_or_no_endpoint(api):
    for uid in ("ep_1", "EP_1", "a%20b", "a%00", "%20", "x" * 129):
        assert put(api, 422, uid, **HOOK)["field"] == "uid"
    assert api.post("endpoints", {**HOOK, "uid": ".."}, 422)["field"] == "uid"
    assert api.call("PUT", "endpoints/billing", {**HOOK, "uid": "sales"}, 422)["field"] == "uid"
    assert put(api, 422, description="No URL")["field"] == "url"
    put(api, 404, f"ep_{'0' * 32}", **HOOK)
    assert api.ids("endpoints") == []


@on_sqlite
def test_another_secret_is_a_rotation_unless_the_scheme_cannot_use_the_old_one(api, engine):
    def keys():
        [endpoint] = engine.rows(Endpoint)
        secrets = api.store.vault.unseal(endpoint.id, endpoint.sealed)
        return secrets.key, secrets.previous_key, endpoint.grace_ends_at is not None

    put(api, 201, **HOOK)
    old = keys()[0]
    for _ in range(2):
        put(api, signing="svix", secret=SECRET)
        assert keys()[1:] == (old, True)
    assert api.get("endpoints/billing/secret") == {"secret": SECRET}
    put(api, signing="github", secret="any text at all")
    assert keys() == (b"any text at all", None, False)


def test_a_uid_serves_in_every_path_of_its_own_tenant(api):
    made = api.add_endpoint(uid=" billing ")
    assert api.get("endpoints/billing")["id"] == made["id"]
    assert api.call("PATCH", "endpoints/billing", {"description": "a"})["id"] == made["id"]
    for action in ("test", "rotate-secret", "pause", "resume", "retry-now", "disable", "enable"):
        assert api.send("POST", f"endpoints/billing/{action}").status_code < 300, action
    for action in ("replay", "redeliver-failed"):
        assert api.post(f"endpoints/billing/{action}", {"since": "1d"}, 202)["endpoint_id"] == made["id"]
    assert api.ids("deliveries?endpoint_id=billing", "endpoint_id") == [made["id"]]
    for path in ("/tenants/globex/endpoints/billing", "endpoints/Billing", "endpoints/a%00"):
        api.get(path, 404)


def test_a_uid_is_unique_among_a_tenants_endpoints_until_its_own_is_deleted(api):
    first, other = api.add_endpoint(uid="billing"), api.add_endpoint(uid="")
    assert other["uid"] is None
    assert api.post("endpoints", {**HOOK, "uid": "billing"}, 422)["field"] == "uid"
    assert api.call("PATCH", f"endpoints/{other['id']}", {"uid": "billing"}, 422)["field"] == "uid"
    api.post("/tenants/globex/endpoints", {**HOOK, "uid": "billing"}, 201)

    api.call("DELETE", "endpoints/billing", status=204)
    api.get("endpoints/billing", 404)
    assert put(api, 201, **HOOK)["id"] != first["id"]
    assert api.call("PATCH", "endpoints/billing", {"uid": None})["uid"] is None


@pytest.mark.parametrize("backend", ["postgresql"])
def test_puts_that_race_make_one_endpoint(api, make_api, monkeypatch):
    processes = [api, make_api(), make_api()]  # one web process runs only two requests of a tenant at a time
    together, create = threading.Barrier(3), creating.create_endpoint

    def create_together(*arguments, **fields):
        together.wait(60)
        return create(*arguments, **fields)

    monkeypatch.setattr(creating, "create_endpoint", create_together)
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda each: each.send("PUT", "endpoints/billing", HOOK), processes))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 201]
    assert len(api.ids("endpoints")) == 1


@on_sqlite
def test_enabled_counts_at_creation_only_and_raises_no_alert(api):
    api.post("/tenants/_system/endpoints", HOOK, 201)
    made = [api.add_endpoint(enabled=False), put(api, 201, **HOOK, enabled=False), put(api, enabled=True)]
    assert {(endpoint["enabled"], endpoint["disabled_reason"]) for endpoint in made} == {(False, "manual")}
    assert [delivery["status"] for delivery in api.publish()["deliveries"]] == ["cancelled"] * 2
    assert api.call("PATCH", "endpoints/billing", {"enabled": True}, 422)["field"] == "enabled"
    assert api.ids("/tenants/_system/messages") == []


def test_alerts_carry_the_uid(api):
    api.post("/tenants/_system/endpoints", HOOK, 201)
    for uid in (None, "billing"):
        api.post(f"endpoints/{api.add_endpoint(uid=uid)['id']}/disable")
        newest = api.ids("/tenants/_system/messages")[0]
        assert api.get(f"/tenants/_system/messages/{newest}/payload")["data"].get("uid") == uid
