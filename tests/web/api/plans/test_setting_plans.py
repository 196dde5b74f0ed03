import pytest

from webhooks_admin.access import audit_log

ACME = "/tenants/acme"
NO_PLAN = dict.fromkeys(("publish_limit_per_minute", "rate_limit_per_minute", "max_endpoints", "payload_retention"))


def changes(api):
    with api.store.read() as tx:
        entries = audit_log.list_entries(tx, "acme", action="tenant.updated").items
    return [(entry.actor, entry.detail) for entry in reversed(entries)]


def test_the_given_fields_change_the_others_are_kept_and_null_clears(api):
    new = api.call("PUT", ACME, {})
    assert new.items() >= {"id": "acme", "name": None, "contact_emails": [], **NO_PLAN}.items()

    plan = {"publish_limit_per_minute": 0, "rate_limit_per_minute": 10, "max_endpoints": 2, "payload_retention": 3600}
    assert api.call("PUT", ACME, plan) == new | plan
    details = {"name": "Acme", "contact_emails": ["ops@acme.example"]}
    for _ in range(2):
        assert api.call("PUT", ACME, details) == new | plan | details
    assert api.with_key("acme").get(ACME) == api.get("/tenants")["data"][0] == new | plan | details
    assert api.call("PUT", ACME, dict.fromkeys(plan | details)) == new

    first, second, _ = changes(api)
    assert first[1].endswith("max_endpoints from the default to 2, payload_retention from the default to 3600 s")
    assert second == ("billing", "name, contact_emails")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_wrong_field_is_named_and_nothing_is_stored(api):
    wrong = [
        ("name", "Acme\nBcc: x"),
        ("contact_emails", "ops@acme.example"),
        ("contact_emails", [f"{number}@acme.example" for number in range(6)]),
        ("publish_limit_per_minute", -1),
        ("rate_limit_per_minute", 10**12),
        ("max_endpoints", 0),
        ("payload_retention", 3599),
        ("payload_retention", 90 * 86400 + 1),
        ("payload_retention", 10**18),
        ("plan", "gold"),
    ]
    for field, value in wrong:
        assert api.call("PUT", ACME, {"name": "Acme", field: value}, 422)["field"] == field
    assert api.call("PUT", "/tenants/_system", {"name": "Alerts"}, 422)["field"] == "tenant"
    assert api.ids("/tenants") == []


def test_neither_a_tenants_own_key_nor_anybody_during_its_erasure_can_change_it(api):
    api.call("PUT", ACME, {"max_endpoints": 1})
    api.with_key("acme").call("PUT", ACME, {"max_endpoints": 9}, 403)
    api.call("DELETE", ACME, status=202)
    assert api.call("PUT", ACME, {"max_endpoints": 9}, 409)["code"] == "tenant_being_erased"
    assert api.get(ACME)["max_endpoints"] == 1


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_publish_over_the_limit_is_answered_with_429_and_the_time_to_wait(api):
    api.call("PUT", ACME, {"publish_limit_per_minute": 1})
    api.publish()
    single = api.send("POST", "messages", {"event_type": "a", "payload": 1})
    batch = [{"tenant": tenant, "event_type": "a", "payload": 1} for tenant in ("globex", "acme")]
    several = api.send("POST", "/messages/batch", {"messages": batch})
    for answer in (single, several):
        assert (answer.status_code, answer.json["code"], answer.headers["Retry-After"]) == (429, "rate_limited", "60")
    assert (several.json["index"], "index" in single.json, api.ids("/tenants")) == (1, False, ["acme"])
