from datetime import datetime, timedelta

from webhooks_admin.services.access import portal_links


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
