"""Tests which pages may be embedded in an iframe, and the cookies that they need there."""

import pytest

from tests.support.web.console import press, words
from webhooks_admin.access import portal_links

ORIGINS = "https://app.acme.test https://*.acme.test"


def ancestors(page):
    return page.headers["Content-Security-Policy"].partition("frame-ancestors ")[2]


def kinds_of_cookies(*pages):
    lines = [line.split("; ") for page in pages for line in page.headers.getall("Set-Cookie")]
    return {(line[0].partition("=")[0], *(one for one in line if one.startswith(("Same", "Part")))) for line in lines}


def test_every_page_of_the_portal_may_be_framed_by_the_listed_sites_and_none_of_the_console(make_site):
    site = make_site(portal_frame_origins=ORIGINS)
    things, admin, customer = site.furnish(), site.operator(), site.customer()

    for visitor, area, expected in ((admin, "console", "'none'"), (customer, "portal", ORIGINS)):
        assert {ancestors(visitor.get(path, status="*")) for path in site.paths(area, things).values()} == {expected}
    assert ancestors(site.stranger().get("/login")) == "'none'"
    assert ancestors(site.stranger().get("/portal/enter", status=403)) == ORIGINS


def test_only_the_portals_cookies_are_partitioned_and_only_over_https(make_site):
    site = make_site(portal_frame_origins=ORIGINS)
    endpoint, (_, token) = site.engine.add_endpoint(), site.do(portal_links.create_link, "acme")
    browser, enter = site.stranger(), f"localhost/portal/enter?token={token}"

    entered = browser.get(f"https://{enter}")
    paused = press(browser.get(f"{entered.location}/{endpoint}"), "Pause")

    assert kinds_of_cookies(entered, paused) == {
        (name, "SameSite=None", "Partitioned") for name in ("webhooks_portal", "webhooks_notice")
    }
    assert kinds_of_cookies(site.stranger().get(f"http://{enter}"), browser.get("https://localhost/login")) == {
        (name, "SameSite=lax") for name in ("webhooks_portal", "webhooks_login")
    }


@pytest.mark.parametrize(
    ("scheme", "shown_in", "said", "not_said"),
    [
        ("https", "iframe", "keeps no cookie for the portal", "https"),
        ("http", "iframe", "needs https", "partitioned"),
        ("https", "document", "not in a new tab", "http"),
        ("http", "document", "not in a new tab", "http"),
        ("http", None, "Over plain http", "partitioned"),
    ],
)
def test_a_portal_page_without_its_cookie_names_the_cause(make_site, scheme, shown_in, said, not_said):
    site = make_site(portal_frame_origins=ORIGINS)
    address = f"{scheme}://localhost/portal/{site.customer().link.id}/endpoints"

    told = words(site.stranger().get(address, headers={"Sec-Fetch-Dest": shown_in} if shown_in else {}, status=403))

    assert said in told
    assert not_said not in told
    assert "not valid" not in told
