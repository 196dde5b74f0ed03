"""Tests that the old values that Chromium puts into a form after Back do not undo a colleague's change."""

import pytest
from playwright.sync_api import expect

from tests.end_to_end.console.test_second_clicks import log_in
from tests.support.waiting import wait_for


def save(page, button):
    """Submit the form, and return the HTTP status of the resulting page."""
    with page.expect_event("load"):
        page.get_by_role("button", name=button).click()
    return page.evaluate("performance.getEntriesByType('navigation')[0].responseStatus")


@pytest.mark.parametrize(("backend", "javascript"), [("sqlite", True), ("sqlite", False), ("postgresql", True)])
def test_saving_after_back_undoes_nobodys_change(install, backend, browser, receiver, javascript):
    """With JavaScript, the old values return and are refused as stale. Without it, the form shows the stored values."""
    installation = install(backend).start(workers=1)
    api = installation.api
    path = "/endpoints/" + api.call("POST", "/tenants/acme/endpoints", {"url": receiver.url()})["id"]
    api.call("PUT", "/event-types/invoice.paid", {"description": "First"})
    with browser.new_context(java_script_enabled=javascript) as context:
        page = context.new_page()
        log_in(page, f"{installation.url}{path}/edit", *installation.create_operator())

        page.get_by_label("Headers").fill("X-Token: old")
        assert save(page, "Save endpoint") == 200
        api.call("PATCH", f"/tenants/acme{path}", {"headers": {"X-Token": "theirs"}, "ordered": True})
        page.go_back()
        page.get_by_label("Rate limit").fill("600")
        assert save(page, "Save endpoint") == (409 if javascript else 200)
        if javascript:
            expect(page.locator("#field-headers-error")).to_contain_text("You changed this too")
            page.get_by_label("Headers").fill("X-Token: ***")
            assert save(page, "Save endpoint") == 200

        page.goto(f"{installation.url}/event-types/edit?name=invoice.paid")
        page.get_by_label("Description").fill("Mine")
        assert save(page, "Save event type") == 200
        api.call("PUT", "/event-types/invoice.paid", {"description": "Theirs"})
        page.go_back()
        page.get_by_label("Example").fill('{"id": 1}')
        assert save(page, "Save event type") == (409 if javascript else 200)

    assert api.call("GET", "/event-types/invoice.paid")["description"] == "Theirs"
    endpoint = api.call("GET", f"/tenants/acme{path}")
    assert (endpoint["rate_limit_per_minute"], endpoint["ordered"]) == (600, True)
    api.call("POST", f"/tenants/acme{path}/test", {})
    wait_for(lambda: receiver.requests, "the test message arrives")
    assert receiver.requests[0].headers["x-token"] == "theirs"


def test_what_was_typed_and_not_saved_is_still_there_after_back_and_can_be_saved(install, page):
    installation = install().start(workers=0)
    installation.api.call("PUT", "/event-types/invoice.paid", {"description": "First"})
    log_in(page, f"{installation.url}/event-types/edit?name=invoice.paid", *installation.create_operator())
    page.get_by_label("Description").fill("A long text")

    for _ in range(2):
        page.get_by_role("link", name="Cancel").click()
        page.go_back()
        expect(page.get_by_label("Description")).to_have_value("A long text")

    assert save(page, "Save event type") == 200
    assert installation.api.call("GET", "/event-types/invoice.paid")["description"] == "A long text"
