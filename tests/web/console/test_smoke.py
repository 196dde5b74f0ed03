"""Every page that a link leads to renders, in the console and in the portal."""

import re

import pytest
from webtest import TestApp as Browser

from tests.support.event_types import save_event_type
from tests.support.publishing import publish_message
from webhooks_admin.access import api_keys, operators, portal_links
from webhooks_admin.endpoints import creating, lifecycle
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.settings.admission import Role
from webhooks_admin.web import make_app

PASSWORD = "a long password"


@pytest.fixture
def runtime(make_runtime):
    runtime = make_runtime()
    hashed = operators.hash_password(PASSWORD)
    with runtime.store.write() as tx:
        operators.create_operator(tx, "admin", hashed)
        operators.create_operator(tx, "viewer", hashed, Role.READ_ONLY)
        api_keys.create_key(tx, "billing")
        save_event_type(tx, "invoice.paid", "An invoice was paid.", b'{"id": 1}', b'{"type": "object"}')
        made = [creating.create_endpoint(tx, "acme", url=f"http://127.0.0.1:9/{n}") for n in range(3)]
        lifecycle.disable(tx, None, made[0].id)
        lifecycle.pause(tx, None, made[1].id)
    with runtime.store.write() as tx:
        publish_message(tx, publisher.NewMessage("acme", "invoice.paid", b'{"id": 1152921506151679042}', "first"))
        bulk_redelivery.start(tx, None, made[2].id, bulk_redelivery.Selection(tx.now))
    return runtime


def routes_reached(browser, start):
    routes = browser.app.routes_mapper
    reached, seen, ahead = set(), {start}, [start]
    while ahead:
        path = ahead.pop()
        is_refused = path.startswith("/retractions/new") and re.search("(endpoint_id|message_id|status)=", path)
        page = browser.get(path, status=422 if is_refused else (200, 303))
        area = "portal" if page.request.path.startswith("/portal") else "console"
        reached.add(f"{area}.{routes(page.request)['route'].name}")
        if page.content_type == "text/html":
            links = {link["href"] for link in page.html.select("a[href^='/']:not([href^='/api'])")} - seen
            seen |= links
            ahead += links
    return reached


def test_every_link_in_the_console_leads_to_a_page(runtime):
    browser = Browser(make_app(runtime))
    form = browser.get("/").follow().forms["form"]
    form["name"], form["password"] = "admin", PASSWORD
    form.submit(status=303)

    reached = routes_reached(browser, "/")

    pages = ("endpoint", "endpoint_redeliver", "delivery", "message", "redelivery", "event_type_edit", "attempts_csv")
    assert {f"console.{name}" for name in pages} <= reached


def test_no_link_in_the_portal_leads_out_of_it(runtime):
    with runtime.store.write() as tx:
        _, token = portal_links.create_link(tx, "acme")
    browser = Browser(make_app(runtime))

    reached = routes_reached(browser, browser.get("/portal/enter", {"token": token}).location)

    assert {"portal.endpoint", "portal.delivery", "portal.message", "portal.redelivery"} <= reached
    assert all(name.startswith("portal.") for name in reached)
