"""Tests the console and the portal in Chromium, with a real web process, worker and receiver."""

import re

from playwright.sync_api import expect

from tests.support.network.receiver import respond
from tests.support.waiting import wait_for
from tests.support.web.browsing import Inspector, figure

MAIN_PAGES = [
    *("Tenants", "Endpoints", "Messages", "Deliveries", "Attempts", "Redeliveries"),
    *("Event types", "Alerts", "API keys", "Operators", "Audit log"),
]


def click(page, name, role="link"):
    page.get_by_role(role, name=re.compile(f"{name}$")).first.click()


def test_an_operator_notices_an_outage_finds_its_cause_and_resends_everything(install, receiver, page):
    installation = install(max_attempts=1, disable_after=3).start()
    name, password = installation.create_operator()
    api, inspector = installation.api, Inspector(page)
    path = "/hooks/" + "long" * 60
    endpoint = api.create_endpoint(receiver.script(path, respond(503, "upstream is down " + "x" * 500)))
    missed = api.publish_many(3)
    wait_for(lambda: not api.call("GET", f"/tenants/acme/endpoints/{endpoint['id']}")["enabled"], "the disabling")
    missed += api.publish_many(2)

    page.goto(installation.url)
    inspector.look()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    trouble = page.get_by_role("row").filter(has_text="Deliveries kept failing: HTTP 503")
    expect(trouble).to_be_visible()
    expect(page.get_by_role("heading", name="1 endpoint needs attention")).to_be_visible()
    inspector.look()

    trouble.get_by_role("link").click()
    expect(page.get_by_text("It is down or overloaded.")).to_be_visible()
    inspector.look()
    page.get_by_role("row").filter(has_text="upstream is down").first.get_by_role("link").click()
    expect(page.get_by_role("group", name="Reply")).to_contain_text("upstream is down")
    inspector.look()
    click(page, "enable the endpoint")

    receiver.script(path, respond(200))
    click(page, "Test now", "button")
    expect(page.locator("#test-result")).to_contain_text("The test succeeded")
    click(page, "Enable", "button")
    expect(figure(page, "To be queued")).to_have_text("5")
    inspector.look()

    page.get_by_label("Include cancelled").uncheck()
    expect(page.get_by_role("button", name="Redeliver 5 deliveries")).to_be_disabled()
    page.get_by_label("Include cancelled").check()
    with page.expect_navigation():
        click(page, "Update preview", "button")
    click(page, "Redeliver 5 deliveries", "button")
    expect(page.get_by_role("heading", name="Everything has been resent")).to_be_visible()
    for label, count in (("Queued", "5"), ("Skipped, pruned", "0"), ("Arrived", "5"), ("Missed again", "0")):
        expect(figure(page, label)).to_have_text(count)
    resent = [request.headers["webhook-id"] for request in receiver.received(path)[4:]]
    assert sorted(resent) == sorted(message["id"] for message in missed)
    inspector.look()

    page.keyboard.press("/")
    page.keyboard.insert_text(missed[0]["id"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Where it went")).to_be_visible()
    inspector.look()
    for title in MAIN_PAGES:
        page.get_by_role("navigation", name="Main").get_by_role("link", name=title).filter(has_text=title).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        inspector.look()
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="All is well")).to_be_visible()
    assert inspector.findings == []


def test_a_customer_opens_a_link_adds_and_edits_an_endpoint_and_reads_a_tests_attempt(installation, receiver, page):
    inspector = Inspector(page)
    link = installation.api.call("POST", "/tenants/acme/portal-links", {})["url"]
    token, requests = link.partition("token=")[2], []
    page.on("request", lambda request: requests.append(request))

    page.goto(link)
    inspector.look()
    click(page, "Add endpoint")
    page.get_by_label("URL", exact=True).fill(receiver.script("/mine", respond(200, "<b>thanks</b>")))
    inspector.look()
    click(page, "Add endpoint", "button")
    click(page, "Reveal secret", "button")
    secret = page.locator("#value").inner_text()
    inspector.look()
    click(page, "Back to the endpoint")
    page.locator("#manage summary").click()
    click(page, "Edit")
    inspector.look()
    page.get_by_label("Headers").fill("X-Shop: 7")
    click(page, "Save endpoint", "button")
    click(page, "Send test")
    page.get_by_label("Payload").fill('{"id": 1152921506151679042}')
    click(page, "Send test", "button")
    click(page, "See the attempt")

    expect(page.get_by_role("heading", name="It arrived")).to_be_visible()
    expect(page.get_by_role("group", name="Reply")).to_have_text("<b>thanks</b>")
    expect(page.get_by_role("group", name="Payload")).to_contain_text("1152921506151679042")
    [received] = receiver.received("/mine")
    assert received.headers["x-shop"] == "7"
    click(page, "Verifying")
    exec(page.locator("#python").inner_text(), as_shown := {})
    assert as_shown["receive"](secret, dict(received.headers), received.body) == {"id": 1152921506151679042}
    assert [request.url for request in requests if token in request.url + request.headers.get("referer", "")] == [link]
    assert not any(token in process.log for process in installation.processes)
    assert inspector.findings == []
