"""Tests, in Chromium, recovering from an outage that affected every endpoint."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.network.receiver import respond
from tests.support.waiting import wait_for
from tests.support.web.browsing import Inspector, figure

TENANTS = [f"tenant-{number}" for number in range(6)]


def log_in(page, installation):
    name, password = installation.create_operator()
    page.goto(installation.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_a_whole_installation_is_recovered_within_three_clicks_of_the_overview(install, backend, receiver, page):
    installation, inspector, clicks = install(backend, max_attempts=1, disable_after=2).start(), Inspector(page), []
    api = installation.api
    for tenant in TENANTS:
        api.create_endpoint(receiver.script("/hook", respond(503)), tenant)
    missed = [message["id"] for tenant in TENANTS for message in api.publish_many(2, tenant=tenant)]
    wait_for(lambda: len(api.every("/endpoints", state="disabled")) == len(TENANTS), "the outage")
    missed += [api.publish(tenant=tenant)["id"] for tenant in TENANTS]
    receiver.script("/hook", respond(200))
    refused = len(receiver.received())
    log_in(page, installation)
    expect(page.get_by_role("heading", name="6 endpoints began to fail together")).to_be_visible()

    def click(control):
        clicks.append(control)
        control.click()

    click(page.locator(".banner").get_by_role("link", name="Redeliver failed since…"))
    expect(page.get_by_role("link", name="Start of this outage")).to_have_attribute("aria-current", "true")
    expect(figure(page, "To be enabled")).to_have_text("6")
    inspector.look()
    click(page.get_by_role("button", name="Recover 6 endpoints"))

    expect(page.get_by_role("heading", name="Everything has been resent")).to_be_visible()
    assert len(clicks) <= 3
    expect(figure(page, "Arrived")).to_have_text("18")
    assert sorted(request.headers["webhook-id"] for request in receiver.received()[refused:]) == sorted(missed)
    inspector.look()

    page.goto(f"{installation.url}/endpoints")
    page.get_by_label("All on this page").check()
    page.get_by_label(re.compile("^Select ")).first.uncheck()
    page.get_by_role("button", name="Pause selected").click()
    expect(page.get_by_role("status")).to_contain_text("5 endpoints were paused.")
    assert inspector.findings == []

    # "Test now" and Enable keep a time range that has been typed but not yet previewed.
    api.call(
        "POST",
        f"/tenants/{(endpoint := api.create_endpoint(receiver.url()))['tenant']}/endpoints/{endpoint['id']}/disable",
    )
    page.goto(f"{installation.url}/endpoints/{endpoint['id']}/redeliver")
    page.get_by_label("Created since").fill("2020-01-02 03:04+01:00")
    page.get_by_role("button", name="Test now").click()
    expect(page.get_by_role("heading", name="The test succeeded")).to_be_visible()
    expect(page.get_by_text("from 2020-01-02 02:04:00 UTC")).to_be_visible()
    page.get_by_label("Created since").fill("2021-01-02 03:04+01:00")
    page.get_by_role("button", name="Enable").click()
    expect(page.get_by_text("from 2021-01-02 02:04:00 UTC")).to_be_visible()


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_recovery_of_what_a_breaker_holds_is_green_only_once_it_has_arrived(install, backend, receiver, page):
    settings = {"breaker_after": 1, "retry_schedule": "2, 3600", "probe_interval": "1h", "rate_limit_per_minute": 0}
    installation, inspector = install(backend, **settings).start(), Inspector(page)
    api = installation.api
    for tenant in ("acme", "other"):
        api.create_endpoint(receiver.script(f"/{tenant}", respond(503)), tenant)
        api.publish(tenant=tenant)
    log_in(page, installation)
    wait_for(lambda: all(endpoint["breaker_open"] for endpoint in api.every("/endpoints")), "open breakers")
    api.publish_many(20)

    page.goto(f"{installation.url}/recoveries/new")
    expect(figure(page, "To be retried now")).to_have_text("22")
    page.get_by_label("Tenant").fill("acme")
    page.get_by_role("link", name="Last 7 days").click()
    expect(page.get_by_label("Tenant")).to_have_value("acme")
    expect(figure(page, "To be retried now")).to_have_text("21")
    page.get_by_role("button", name="Recover 1 endpoint").click()
    expect(page.get_by_role("heading", name="21 deliveries wait for receivers that still fail")).to_be_visible()
    expect(page.locator("h1 .badge")).to_have_text("Still failing")
    inspector.look()

    def nothing_is_sent():
        return all(one["breaker_open"] for one in api.every("/endpoints")) and not api.every(
            "/tenants/acme/deliveries", status="sending"
        )

    wait_for(nothing_is_sent, "the breaker to open again")
    receiver.script("/acme", respond(200))
    page.get_by_role("link", name="Recover again").click()
    page.get_by_role("button", name="Recover 1 endpoint").click()
    expect(page.locator("h1 .badge.good")).to_have_text("Finished")
    expect(figure(page, "Arrived")).to_have_text("21")
    page.get_by_role("table").get_by_role("link").click()
    expect(page).to_have_url(re.compile("/redeliveries/"))
    expect(page.get_by_role("heading", name="Everything has been resent")).to_be_visible()
    assert inspector.findings == []
