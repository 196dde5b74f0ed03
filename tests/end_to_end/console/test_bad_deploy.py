"""Tests, in Chromium, stopping a bad deploy: freezing, retracting and lifting."""

from playwright.sync_api import expect

from tests.support.network.receiver import respond
from tests.support.waiting import wait_for
from tests.support.web.browsing import Inspector, figure


def test_the_whole_incident_takes_under_ten_clicks(install, receiver, page):
    installation, inspector, clicks = install().start(), Inspector(page), []
    (name, password), api = installation.create_operator(), installation.api
    api.create_endpoint(receiver.script("/hook", respond(200)))
    escaped = api.publish(event_type="price.changed")["id"]
    wait_for(receiver.received, "the first wrong message")
    page.goto(installation.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")

    def click(control):
        clicks.append(control)
        control.click()

    def type_into(label, text):
        click(page.get_by_label(label))
        page.keyboard.type(text)

    click(page.get_by_role("link", name="Freeze sending"))
    inspector.look()
    click(page.get_by_role("button", name="Freeze now"))
    expect(page.get_by_role("heading", name="A freeze is in force")).to_be_visible()
    for _ in range(3):
        api.publish(event_type="price.changed")
    good = api.publish(event_type="invoice.paid")["id"]
    expect(page.locator("#freezes")).to_contain_text("4 deliveries wait.", timeout=15_000)
    inspector.look()

    click(page.get_by_role("link", name="Retract these…"))
    type_into("Event type", "price.*")
    expect(page.get_by_role("button", name="Retract 5 messages")).to_be_disabled()
    inspector.look()
    click(page.get_by_role("button", name="Update preview"))
    click(page.get_by_role("button", name="Retract 4 messages"))
    expect(page.get_by_role("heading", name="4 messages are retracted, but 1 delivery had already")).to_be_visible()
    expect(figure(page, "Cancelled")).to_have_text("3")
    expect(page.locator("#freezes")).to_contain_text("1 delivery waits.")
    inspector.look()

    click(page.get_by_role("link", name="Lift"))
    inspector.look()
    click(page.get_by_role("button", name="Lift and send"))
    expect(page.locator("#freezes")).to_be_hidden()

    wait_for(lambda: len(receiver.received()) > 1, "the good message")
    assert [request.headers["webhook-id"] for request in receiver.received()] == [escaped, good]
    assert len(clicks) < 10
    assert inspector.findings == []
