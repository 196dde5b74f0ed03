"""Tests the event type catalogue as customers and anonymous visitors see it."""

from tests.support.event_types import save_event_type
from tests.support.web.console import press, words

DESCRIPTION = """An **invoice** was `paid`.

# When
<script>alert(1)</script> [run](javascript:alert(1)) ![pixel](https://a.test/p.png) [guide](https://a.test/guide)

| a |
| -: |
| b |
"""
SCHEMA = b'{"required": ["id"], "properties": {"id": {"type": "integer", "description": "*Ours.* <b>"}, "<i>": {}}}'


def describe(site):
    site.do(save_event_type, "invoice.paid", DESCRIPTION, b'{"id": 42}', SCHEMA)
    site.do(save_event_type, "draft.feature", "", b'{"plan": "unannounced"}', None)


def test_a_customer_reads_the_description_the_fields_and_the_example_and_html_stays_text(site):
    describe(site)
    listing = site.customer().get("/portal/event-types")

    page = press(listing, "invoice.paid")

    assert words(listing, "tbody") == "invoice.paid An invoice was paid. Example Schema"
    assert [words(page, f"#description {tag}") for tag in ("strong", "code", "h2")] == ["invoice", "paid", "When"]
    assert "<script>alert(1)</script>" in words(page)
    assert not page.html.select("main :is(script, img, b, [style], [href^=javascript])")
    assert page.html.find("a", string="guide")["rel"] == ["noopener", "noreferrer"]
    assert words(page, "#fields tbody") == "id Required integer Ours. <b> <i>"
    assert "42" in words(page, "[aria-label=Example]")
    assert "webhook-signature" in press(page, "How to verify it")


def test_the_public_catalogue_shows_anyone_the_described_types_and_leads_nowhere_else(make_site):
    site = make_site(public_catalogue=True)
    describe(site)

    for browser in (site.stranger(), site.operator()):
        pages, ahead = {}, ["/catalogue"]
        while ahead:
            path = ahead.pop()
            pages[path] = page = browser.get(path, status=200)
            ahead += {link["href"] for link in page.html.select("a[href^='/']")} - pages.keys()
        assert sorted(pages) == ["/catalogue", "/catalogue/show?name=invoice.paid", "/catalogue/verifying"]
        assert not any("draft.feature" in page or "Set-Cookie" in page.headers for page in pages.values())
        hidden, unknown = (browser.get("/catalogue/show", {"name": x}, status=404) for x in ("draft.feature", "x.y"))
        assert hidden.text.replace("draft.feature", "x.y") == unknown.text


def test_the_catalogue_is_not_public_by_default(site):
    describe(site)
    for path in ("/catalogue", "/catalogue/show?name=invoice.paid", "/catalogue/verifying"):
        site.stranger().get(path, status=404)
