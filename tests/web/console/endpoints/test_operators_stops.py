"""Tests that a customer has no way to resume or enable an endpoint that an operator paused or disabled."""

import pytest

from tests.support.web.console import on_both_databases, press, words
from webhooks_admin.access import api_keys, audit_log
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.values.statuses import DisabledReason

both_stops = pytest.mark.parametrize(("stop", "undo"), [("pause", "resume"), ("disable", "enable")])


def caller(site, tenant):
    """Return a function that posts to the API with a new API key."""
    _, token = site.do(api_keys.create_key, f"key of {tenant}", tenant)
    program = site.stranger()
    program.authorization = ("Bearer", token)
    return lambda path, status=200, **body: program.post_json(f"/api/v1/{path}", body, status=status)


def is_stopped(engine, endpoint_id):
    endpoint = engine.endpoint(endpoint_id)
    return endpoint.paused or not endpoint.enabled


@on_both_databases
@both_stops
@pytest.mark.parametrize("order", [("provider",), ("customer", "provider"), ("provider", "customer")], ids="-".join)
def test_a_tenants_key_cannot_undo_it_whoever_else_stopped_the_endpoint(site, engine, stop, undo, order):
    keys = {"provider": caller(site, None), "customer": caller(site, "acme")}
    path = f"tenants/acme/endpoints/{(endpoint_id := engine.add_endpoint())}"
    for who in order:
        keys[who](f"{path}/{stop}")
    assert keys["customer"](f"{path}/{undo}", 403).json["code"] == "forbidden"
    assert is_stopped(engine, endpoint_id)
    entries = site.do(audit_log.list_entries, None, endpoint_id).items
    assert [entry.actor for entry in entries].count("key of None") == 1

    keys["provider"](f"{path}/{undo}")
    keys["customer"](f"{path}/{stop}")
    keys["customer"](f"{path}/{undo}")
    assert not is_stopped(engine, endpoint_id)


@pytest.mark.parametrize(("makers_tenant", "status"), [(None, 403), ("acme", 200)])
def test_creating_an_endpoint_disabled_is_a_stop_by_its_maker(site, makers_tenant, status):
    created = caller(site, makers_tenant)("tenants/acme/endpoints", 201, url="http://127.0.0.1/", enabled=False).json
    caller(site, "acme")(f"tenants/acme/endpoints/{created['id']}/enable", status)


def test_a_customer_enables_what_failures_disabled_and_that_leaves_an_operators_pause(site, engine):
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.disable, endpoint_id, DisabledReason.FAILURES)
    engine.do(lifecycle.pause, endpoint_id)
    answer = caller(site, "acme")(f"tenants/acme/endpoints/{endpoint_id}/enable").json
    assert (answer["enabled"], answer["paused"]) == (True, True)


@pytest.mark.parametrize("kept_disabled", [True, False])
def test_a_customers_recovery_leaves_alone_what_an_operator_keeps_disabled(site, engine, admin, kept_disabled):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    engine.do(lifecycle.disable, endpoint_id, DisabledReason.FAILURES)
    if kept_disabled:
        press(press(admin.get(f"/endpoints/{endpoint_id}"), "Keep disabled"), "Disable endpoint")
    caller(site, "acme")("recoveries", 202, since="1h")
    engine.run()
    assert is_stopped(engine, endpoint_id) == kept_disabled


@both_stops
def test_the_portal_explains_and_a_page_from_before_changes_nothing(site, engine, admin, stop, undo):
    endpoint_id, customer = engine.add_endpoint(), site.customer()
    path = f"/portal/endpoints/{endpoint_id}"
    customer.post(f"{path}/{stop}", {"csrf_token": customer.csrf_token}, status=303)
    before = customer.get(path)
    admin.post(f"/endpoints/{endpoint_id}/{stop}", {"csrf_token": admin.csrf_token}, status=303)

    assert f"only the provider can {undo} it" in words(press(before, undo.title(), status=403))
    for page in [customer.get(path), *[customer.get(f"{path}/redeliver")] * (stop == "disable")]:
        assert f"Ask them to {undo} it." in words(page)
        assert not page.html.select(f"form[action*='/{undo}']")
    press(admin.get(f"/endpoints/{endpoint_id}"), undo.title())
    assert not is_stopped(engine, endpoint_id)


@both_stops
def test_of_several_endpoints_only_the_customers_own_stops_are_undone(site, engine, admin, stop, undo):
    (own, taken_over), customer = engine.add_endpoints(["acme"] * 2), site.customer()

    def switch(visitor, prefix, name, *ids):
        form = {"csrf_token": visitor.csrf_token, "switch": name, "ids": " ".join(ids), "confirmed": "yes"}
        return visitor.post(prefix + site.app.routes_mapper.get_route("endpoints_switch").generate({"area": ""}), form)

    switch(customer, "/portal", stop, own, taken_over)
    switch(admin, "", stop, taken_over)
    assert "1 endpoint was left stopped" in words(switch(customer, "/portal", undo, own, taken_over).follow(), "body")
    assert [is_stopped(engine, endpoint_id) for endpoint_id in (own, taken_over)] == [False, True]
