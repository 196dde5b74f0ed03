"""Tests, in Chromium, recovering from an outage that affected every endpoint."""

import re

from playwright.sync_api import expect

from tests.support.browsing import Inspector, figure
from tests.support.network.receiver import respond
from tests.support.waiting import wait_for

TENANTS = [f"tenant-{number}" for number in range(6)]


def test_a_whole_installation_is_recovered_within_three_clicks_of_the_overview(install, receiver, page):
    installation, inspector, clicks = install(max_attempts=1, disable_after=2).start(), Inspector(page), []
    (name, password), api = installation.create_operator(), installation.api
    for tenant in TENANTS:
        api.create_endpoint(receiver.script("/hook", respond(503)), tenant)
    missed = [message["id"] for tenant in TENANTS for message in api.publish_many(2, tenant=tenant)]
    wait_for(lambda: len(api.every("/endpoints", state="disabled")) == len(TENANTS), "the outage")
    missed += [api.publish(tenant=tenant)["id"] for tenant in TENANTS]
    receiver.script("/hook", respond(200))
    refused = len(receiver.received())
    page.goto(installation.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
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

    # Pressing Enable keeps a time range that has been typed but not yet previewed.
    [endpoint, *_] = api.every("/endpoints")
    api.call("POST", f"/tenants/{endpoint['tenant']}/endpoints/{endpoint['id']}/disable")
    page.goto(f"{installation.url}/endpoints/{endpoint['id']}/redeliver")
    page.get_by_label("Created since").fill("2020-01-02 03:04+01:00")
    page.get_by_role("button", name="Enable").click()
    expect(page.get_by_text("from 2020-01-02 02:04:00 UTC")).to_be_visible()
