"""Tests that a customer in the portal can reach their own tenant and nothing else."""

import hmac
import logging
import re
from datetime import timedelta

import pytest

from tests.support.engine import OK
from tests.support.event_types import save_event_type
from tests.support.web.console import fill, listed, marked, on_both_databases, press, words
from webhooks_admin.access import portal_links
from webhooks_admin.db.models import Endpoint, EventType, Message
from webhooks_admin.protocol.addresses import Refusal
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.sending.transport import failures

LISTS = ("endpoints", "messages", "deliveries", "attempts", "deliveries.csv", "attempts.csv", "redeliveries")


def all_that_is_shown(site, customer, things):
    return "\n".join(
        customer.get(path, status="*").text for path in site.paths("portal", things, customer.link).values()
    )


@on_both_databases
def test_every_route_answers_404_to_another_tenants_ids(site):
    own, theirs = site.paths("portal", site.furnish("acme")), site.paths("portal", site.furnish("globex"))
    customer = site.customer("acme")
    with_ids = [name for name in own if own[name] != theirs[name]]
    form, before = (
        {"csrf_token": customer.csrf_token, "url": "http://127.0.0.1/", "since": "1h"},
        site.everything_stored(),
    )

    assert len(with_ids) >= 20
    for name in with_ids:
        for method in customer.put(own[name], status=405).allow:
            answer = (
                customer.post(theirs[name], form, status="*")
                if method == "POST"
                else customer.get(theirs[name], status="*")
            )
            assert answer.status_code == 404, f"{method} {name}"
    assert site.everything_stored() == before
    # The same requests succeed for the customer's own records. Delete last, because it hides the endpoint.
    for name in sorted(with_ids, key=lambda name: "delete" in name):
        assert customer.get(own[name], status="*").status_code in (200, 303, 405), name
        assert customer.post(own[name], form, status="*").status_code in (200, 303, 405, 409), name


def test_a_read_only_link_is_refused_on_every_changing_route(site):
    paths, customer = site.paths("portal", site.furnish()), site.customer(read_only=True)
    # A read-only visitor sees no form, so compute a valid CSRF token. Otherwise the 403 could come from the CSRF check.
    token = hmac.new(site.store.vault.derive("csrf").encode(), customer.token.encode(), "sha256").hexdigest()
    before = site.everything_stored()

    changing = [path for path in paths.values() if "POST" in customer.put(path, status=405).allow]
    assert len(changing) >= 15
    for path in changing:
        assert "You have read-only access" in customer.post(path, {"csrf_token": token}, status=403)
        customer.get(path, status=(403, 405))
    assert site.everything_stored() == before


def test_a_link_opens_no_console_page_and_a_session_no_portal_page(site, admin):
    things, customer = site.furnish(), site.customer()

    for path in site.paths("console", things).values():
        assert "/login" in customer.get(path, status=303).location
    for path in site.paths("portal", things, customer.link).values():
        assert "cookie is missing" in admin.get(path, status=403)


@on_both_databases
def test_no_filter_or_search_reaches_another_tenant(site):
    own, theirs, customer = site.furnish("acme"), site.furnish("globex"), site.customer("acme")
    query = {"tenant": "globex"}, {"endpoint_id": theirs.endpoints}, {"message_id": theirs.messages}
    query += {"delivery_id": theirs.deliveries}, {"idempotency_key": "globex-key"}, {"q": "globex"}

    def foreign(page, asked):
        traces = {*vars(theirs).values(), "127.0.0.1/globex"} - set(asked.values())
        return [trace for trace in traces if trace in page.text]

    for name in LISTS:
        assert any(known in customer.get(f"/portal/{name}") for known in vars(own).values())
        for asked in ({}, *query):
            assert not foreign(customer.get(f"/portal/{name}", asked, status=(200, 404)), asked), (name, asked)
    for text in (*vars(theirs).values(), "globex", "globex-key"):
        assert "Nothing was found" in customer.get("/portal/search", {"q": text}, status=200)
    assert not customer.get(f"/portal/endpoints/{own.endpoints}", {"test": theirs.deliveries}).html.select(
        "#test-result"
    )


def test_an_endpoint_is_added_to_the_links_tenant_whatever_the_form_says(site, engine):
    customer = site.customer("acme")
    form = {"csrf_token": customer.csrf_token, "url": "http://127.0.0.1/", "tenant": "_system"}

    customer.post("/portal/endpoints/new?tenant=_system", form, status=303)

    assert [endpoint.tenant for endpoint in engine.rows(Endpoint)] == ["acme"]


def test_no_page_names_an_operator_or_a_command(site):
    things, operator = site.furnish(), site.operator("night-shift")
    endpoint = f"/endpoints/{things.endpoints}"
    operator.post(f"{endpoint}/redeliver", {"csrf_token": operator.csrf_token, "since": "1h"}, status=303)
    press(press(operator.get(endpoint), "Disable"), "Disable endpoint")
    customer = site.customer()
    [things.redeliveries, _] = listed(customer.get("/portal/redeliveries"), "rdl")

    shown = all_that_is_shown(site, customer, things)
    shown += customer.post(f"/portal{endpoint}/retry-now", {"csrf_token": customer.csrf_token}, status=409).text

    assert "night-shift" in operator.get(endpoint)
    assert "Endpoint disabled" in shown
    for internal in ("night-shift", "webhooks-admin enable", "huey_consumer", "no worker"):
        assert internal not in shown


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome(ErrorCode.BLOCKED, failures.blocked("db.test", "10.1.2.3", Refusal.PRIVATE_ADDRESS).message),
        Outcome(ErrorCode.CONNECTION, "db.test (10.1.2.3) refused the connection.", address="10.1.2.3"),
        Outcome(status_code=200, address="10.1.2.3"),
    ],
    ids=["blocked", "connection", "success"],
)
def test_no_page_names_a_private_address(site, engine, admin, outcome):
    things, customer = site.furnish(), site.customer()
    things.deliveries = engine.send_test(things.endpoints)
    engine.run(outcome)

    shown = all_that_is_shown(site, customer, things)
    shown += customer.get(f"/portal/endpoints/{things.endpoints}", {"test": things.deliveries}).text

    assert "10.1.2.3" in admin.get(f"/deliveries/{things.deliveries}")
    assert [trace for trace in ("10.1.2.3", "allowed_networks") if trace in shown] == []


def test_refusals_name_no_setting_of_the_installation(make_site):
    site = make_site(max_endpoints_per_tenant=1, max_payload_bytes=1024)
    endpoint, customer = f"/portal/endpoints/{site.engine.add_endpoint()}", site.customer()

    refusals = [
        fill(customer.get(f"{endpoint}/edit"), status=422, url="http://10.1.2.3/"),
        fill(customer.get("/portal/endpoints/new"), status=422, url="http://127.0.0.1/second"),
        fill(customer.get(f"{endpoint}/test"), status=422, payload=f'"{"x" * 2000}"'),
    ]

    messages = [words(page, ".error") for page in refusals]
    assert all(messages)
    assert [message for message in messages if "_" in message] == []


def test_an_event_type_without_a_description_stays_hidden(site, engine):
    things, customer = site.furnish(), site.customer()
    site.publish("globex", "globex.merged")
    site.do(save_event_type, "draft.feature", "", b'{"plan": "unannounced"}', None)

    shown = all_that_is_shown(site, customer, things)
    assert "An invoice was paid." in shown
    assert [name for name in ("globex.merged", "draft.feature") if name in shown] == []
    customer.get("/portal/event-types/show?name=draft.feature", status=404)

    for event_type in ("customers.own", "draft.feature"):
        fill(customer.get(f"/portal/endpoints/{things.endpoints}/test"), event_type=event_type)
    assert "unannounced" not in customer.get(f"/portal/messages/{engine.rows(Message)[-1].id}/payload").text
    assert not engine.rows(EventType, EventType.name == "customers.own")


@pytest.mark.parametrize(
    ("stored", "refused", "taken"),
    [(None, ["61", "0"], "60"), (10, ["11", "0", ""], "9"), (600, ["601", "0"], "600"), (0, [], "100000")],
)
def test_a_customer_can_lower_a_rate_limit_but_not_raise_it(make_site, stored, refused, taken):
    site = make_site(rate_limit_per_minute=60)
    endpoint_id = site.engine.add_endpoint(rate_limit_per_minute=stored)
    form = site.customer().get(f"/portal/endpoints/{endpoint_id}/edit")

    for limit in refused:
        assert (
            "cannot be raised" in marked(fill(form, status=422, rate_limit_per_minute=limit))["rate_limit_per_minute"]
        )
    assert site.engine.endpoint(endpoint_id).rate_limit_per_minute == stored
    fill(form, rate_limit_per_minute=taken)
    assert site.engine.endpoint(endpoint_id).rate_limit_per_minute == int(taken)


def test_a_new_endpoint_gets_no_more_than_the_default_rate_limit(make_site):
    form = make_site(rate_limit_per_minute=60).customer().get("/portal/endpoints/new")

    for limit in ("61", "0"):
        page = fill(form, status=422, url="http://127.0.0.1/", rate_limit_per_minute=limit)
        assert list(marked(page)) == ["rate_limit_per_minute"]


def test_a_customer_reveals_their_secret_and_redelivers(site, engine):
    endpoint_id, customer = engine.add_endpoint(), site.customer()
    [delivery_id] = engine.fail_many(1)

    assert words(press(customer.get(f"/portal/endpoints/{endpoint_id}"), "Reveal secret"), "#value").startswith(
        "whsec_"
    )
    press(customer.get(f"/portal/deliveries/{delivery_id}"), "Redeliver")
    engine.run(OK)

    assert "It arrived" in customer.get(f"/portal/deliveries/{delivery_id}")


def test_an_expired_link_says_so_on_entering_and_on_every_page(site, clock):
    paths, customer = site.paths("portal", site.furnish()), site.customer(lifetime=timedelta(minutes=5))
    assert "Link ends in 5 min" in customer.get("/portal/endpoints")
    form = {"csrf_token": customer.csrf_token}
    clock.advance(minutes=5)

    assert "This link has expired" in site.stranger().get("/portal/enter", {"token": customer.token}, status=403)
    for path in paths.values():
        assert "This link has expired" in customer.post(path, form, status=403)
    assert "This link is not valid" in site.stranger().get("/portal/enter", {"token": customer.token[:-1]}, status=403)


def test_the_token_moves_into_a_cookie_and_stands_in_no_page_log_or_row(site, admin, caplog):
    caplog.set_level(logging.DEBUG)
    things, customer = site.furnish(), site.stranger()
    form = press(admin.get("/endpoints?tenant=acme"), "Portal link")
    link = words(fill(form, status=200, expires_in="1d"), "#value")
    token = link.partition("?token=")[2]

    entered = customer.get(link, status=303)

    assert re.fullmatch("http://localhost/portal/lnk_[0-9a-f]{32}/endpoints", entered.location)
    assert entered.headers["Referrer-Policy"] == "no-referrer"
    prefix = entered.location.removeprefix("http://localhost").removesuffix("/endpoints")
    [cookie] = entered.headers.getall("Set-Cookie")
    assert {f"webhooks_portal={token}", f"Path={prefix}", "HttpOnly"} < set(cookie.split("; "))
    assert "Link ends in 1 d" in entered.follow()
    customer.link = site.do(portal_links.link_for, token)
    assert token not in all_that_is_shown(site, customer, things) + caplog.text + repr(site.everything_stored())


def test_the_console_makes_read_only_links_and_none_for_the_alerts_tenant(site, admin):
    form, customer = admin.get("/tenants/portal-link"), site.stranger()

    assert list(marked(fill(form, status=422, tenant="_system"))) == ["tenant"]
    link = words(fill(form, status=200, tenant="acme", new_tenant=True, read_only=True), "#value")
    endpoints = customer.get(link, status=303).location
    assert "You have read-only access" in customer.get(f"{endpoints}/new", status=403)


def test_each_of_two_links_in_one_browser_keeps_its_tenant_and_its_rights(site, engine):
    staging, production = site.furnish("staging"), site.furnish("production")
    browser, tabs = site.stranger(), {}
    for name, tenant, read_only in (
        ("full", "staging", False),
        ("looking", "staging", True),
        ("last", "production", False),
    ):
        token = site.do(portal_links.create_link, tenant, read_only=read_only)[1]
        tabs[name] = browser.get("/portal/enter", {"token": token}).follow()

    fill(press(tabs["full"], "Add endpoint"), url="http://127.0.0.1/new")
    export = press(press(tabs["full"], "Deliveries"), "Export CSV")
    looked_at = press(tabs["looking"], "http://127.0.0.1")

    assert engine.rows(Endpoint)[-1].tenant == "staging"
    assert (staging.deliveries in export, production.deliveries in export) == (True, False)
    assert "Reveal secret" not in looked_at
    browser.get(f"{looked_at.request.path}/secret", status=403)


def test_every_page_of_a_link_leads_only_to_pages_of_that_link(site):
    things, customer = site.furnish(), site.customer()

    for path in site.paths("portal", things, customer.link).values():
        page = customer.get(path, status=(200, 303, 405))
        if page.content_type == "text/html":
            targets = [found.get("href") or found["action"] for found in page.html.select("a[href^='/'], [action]")]
            assert [one for one in targets if not one.startswith(f"/portal/{customer.link.id}/")] == [], path


def test_a_links_address_opens_nothing_for_the_holder_of_another_link(site):
    things, theirs = site.furnish(), site.customer()
    cookie = {"Cookie": f"webhooks_portal={site.customer('globex').token}"}

    for path in site.paths("portal", things, theirs.link).values():
        assert "This link is not valid" in site.stranger().get(path, headers=cookie, status=403)


def test_a_links_own_address_leads_to_its_endpoints(site):
    customer = site.customer()

    for home in (f"/portal/{customer.link.id}", f"/portal/{customer.link.id}/"):
        assert customer.get(home).location == f"http://localhost/portal/{customer.link.id}/endpoints"


@pytest.mark.parametrize("path", ["/portal", "/portal/", "/portal/endpoints"])
def test_an_address_without_a_links_id_opens_nothing_and_says_what_to_do(site, path):
    page = site.stranger().get(path, headers={"Cookie": f"webhooks_portal={site.customer().token}"}, status=404)

    assert "Open the portal with the link that you were given." in page
    assert not page.html.select("main a")
