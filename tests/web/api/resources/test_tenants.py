from datetime import datetime, timedelta

from tests.support.erasing import erase
from webhooks_admin.access import portal_links


def test_tenants_made_at_one_instant_are_each_listed_once(api):
    api.add_endpoint()
    names = ["b", "a.1", "B", "c:2", "a"]
    api.post("/messages/batch", {"messages": [{"tenant": n, "event_type": "a", "payload": 1} for n in names]}, 202)
    assert api.ids("/tenants") == ["c:2", "b", "a.1", "a", "B", "acme"]
    for cursor in ("acme", "1.%00", "9" * 30 + ".a"):
        assert api.get(f"/tenants?cursor={cursor}", 422)["field"] == "cursor"


def test_a_portal_link_holds_the_token_that_was_stored(make_api, clock):
    api = make_api(public_url="https://hooks.example.com/admin/")
    answer = api.post("portal-links", {"expires_in": 60, "read_only": True}, 201)
    assert datetime.fromisoformat(answer["expires_at"]) == clock.now + timedelta(seconds=60)
    page, _, token = answer["url"].partition("?token=")
    assert page == "https://hooks.example.com/admin/portal/enter"
    with api.store.read() as tx:
        link = portal_links.link_for(tx, token)
    assert (link.tenant, link.read_only) == ("acme", True)


def test_a_portal_link_defaults_to_an_hour_at_the_requests_origin(api, clock):
    answer = api.post("portal-links", status=201, headers={"Host": "hooks.internal:8080"})
    assert answer["url"].startswith("http://hooks.internal:8080/portal/enter?token=")
    assert datetime.fromisoformat(answer["expires_at"]) == clock.now + timedelta(hours=1)
    assert api.post("portal-links", {"expires_in": 10**18}, 422)["field"] == "expires_in"


def test_a_tenant_that_is_being_erased_says_so_and_refuses_only_its_own_messages(api):
    api.add_endpoint()
    assert api.get("/tenants/acme")["being_erased"] is False
    api.with_key("acme").call("DELETE", "/tenants/acme", status=403)
    api.call("DELETE", "/tenants/globex", status=404)
    api.call("DELETE", "/tenants/_system", status=422)

    for _ in range(2):
        assert api.call("DELETE", "/tenants/acme", status=202) == api.get("/tenants")["data"][0]
        assert api.get("/tenants/acme")["being_erased"] is True
        assert api.publish(status=409)["code"] == "tenant_being_erased"
    assert api.post("endpoints", {"url": "http://127.0.0.1/"}, 409)["code"] == "tenant_being_erased"
    batch = [{"tenant": tenant, "event_type": "a", "payload": 1} for tenant in ("globex", "acme")]
    refusal = api.post("/messages/batch", {"messages": batch}, 409)
    assert (refusal["code"], refusal["index"]) == ("tenant_being_erased", 1)
    assert api.ids("/tenants") == ["acme"]

    erase(api.store, "acme")
    api.get("/tenants/acme", 404)
    assert api.publish()["deliveries"] == []
    assert api.get("/tenants/acme")["being_erased"] is False


def test_an_erased_payload_is_gone_but_its_idempotency_key_still_holds(api):
    api.add_endpoint()
    path = f"messages/{api.publish(key='once')['id']}"
    for _ in range(2):
        api.call("DELETE", f"{path}/payload", status=204)
    assert api.get(f"{path}/payload", 409)["code"] == "payload_pruned"
    repeat = api.publish(key="once")
    assert (repeat, repeat["payload_pruned"], repeat["deliveries"][0]["status"]) == (api.get(path), True, "cancelled")
