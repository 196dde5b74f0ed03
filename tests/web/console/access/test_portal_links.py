"""Tests listing and ending portal links, and a link's user, maker and return URL."""

from datetime import timedelta

import pytest

from tests.support.web.console import fill, on_both_databases, press, words
from webhooks_admin.access import api_keys, portal_links
from webhooks_admin.db.models import Endpoint

LINKS = "/api/v1/tenants/acme/portal-links"


def bearer(site, name="shop", tenant=None):
    return {"Authorization": f"Bearer {site.do(api_keys.create_key, name, tenant)[1]}"}


def visit(site, key, **fields):
    """Create a portal link with this API key, and return a browser that has opened the link."""
    browser = site.stranger()
    browser.link = browser.post_json(LINKS, fields, headers=key, status=201).json
    browser.page = browser.get(browser.link["url"]).follow(status=200)
    return browser


def in_portal(browser, path):
    link_id = browser.link["id"] if isinstance(browser.link, dict) else browser.link.id
    return f"/portal/{link_id}{path}"


def is_in(browser):
    return browser.get(in_portal(browser, "/endpoints"), status=(200, 403)).status_code == 200


def rows(page):
    return [" ".join(row.get_text(" ").split()) for row in page.html.select("#portal-links tbody tr")]


@on_both_databases
def test_the_tenants_page_lists_its_live_links_and_ends_one(site, engine, admin, clock):
    site.customer(lifetime=timedelta(seconds=1)), site.customer("globex")
    kept = visit(site, bearer(site), read_only=True)
    clock.advance(seconds=1)
    ended = visit(site, bearer(site, "support"), user="ada@acme.test")
    form = press(ended.page, "Add endpoint")

    page = admin.get("/endpoints?tenant=acme")
    newest, older = rows(page)
    after = press(page, "End")

    assert all(part in newest for part in ("ada@acme.test", "support (api)", "Full", "in 1 h"))
    assert all(part in older for part in ("Not named", "shop (api)", "Read-only"))
    assert (rows(after), is_in(kept)) == ([older], True)
    assert "This link has been ended" in fill(form, status=403, url="http://127.0.0.1/")
    assert "This link has been ended" in site.stranger().get(ended.link["url"], status=403)
    assert engine.rows(Endpoint) == []


def test_ending_a_link_from_a_second_tab_changes_nothing_more(site, admin):
    site.customer()
    for tab in [admin.get("/endpoints?tenant=acme") for _ in range(2)]:
        assert "The link is ended" in press(tab, "End")

    assert len(admin.get("/audit?action=link ended").html.select("tbody tr")) == 1


@on_both_databases
def test_all_of_one_tenants_links_are_ended_at_once_and_stay_so_if_the_clock_goes_back(site, admin, clock):
    ours, theirs = [site.customer() for _ in range(7)], site.customer("globex")
    everything = press(admin.get("/endpoints?tenant=acme"), "See them all")
    assert len(rows(everything)) == 7

    assert "Ended 7 links" in press(press(everything, "End all"), "End all links")

    clock.advance(minutes=-1)
    assert [is_in(customer) for customer in (*ours, theirs, site.customer())] == [False] * 7 + [True, True]


@on_both_databases
def test_the_api_ends_one_link_or_all_but_none_of_another_tenant(site):
    key, other = bearer(site, tenant="acme"), site.customer("globex")
    first, second, api = visit(site, key), visit(site, key), site.stranger()

    api.delete(f"{LINKS}/{other.link.id}", headers=key, status=404)
    for _ in range(2):
        api.delete(f"{LINKS}/{first.link['id']}", headers=key, status=204)
    assert [is_in(one) for one in (first, second)] == [False, True]
    for _ in range(2):
        api.delete(LINKS, headers=key, status=204)
    assert [is_in(one) for one in (second, other)] == [False, True]


@on_both_databases
def test_revoking_a_key_ends_its_links_even_one_that_it_makes_a_moment_later(site, admin):
    key, token = site.do(api_keys.create_key, "shop")
    its_own, namesakes = visit(site, {"Authorization": f"Bearer {token}"}), visit(site, bearer(site, "shop"))
    caller = api_keys.authenticate(site.store, token)

    site.do(api_keys.revoke_key, key.id)
    with site.store.write(caller.actor) as tx:
        _, late = portal_links.create_link(tx, "acme")

    assert [is_in(its_own), is_in(namesakes)] == [False, True]
    assert "This link has been ended" in site.stranger().get("/portal/enter", {"token": late}, status=403)
    assert len(rows(admin.get("/endpoints?tenant=acme"))) == 1


@on_both_databases
def test_the_audit_log_names_a_links_user_to_operators_alone(site, engine, admin):
    path, key = f"/endpoints/{engine.add_endpoint()}", bearer(site)
    ada, other = visit(site, key, user=" Ada\n<b>Ops</b> "), visit(site, key)
    press(ada.get(in_portal(ada, path)), "Reveal secret")
    press(other.get(in_portal(other, path)), "Reveal secret")

    [entry] = admin.get("/audit", {"who": "ada"}).html.select("tbody tr")

    assert "Secret revealed" in entry.text
    assert "Ada <b>Ops</b> (portal" in entry.text
    assert "Ada" not in other.get(in_portal(other, path))


def test_the_portal_leads_back_to_the_return_url_also_once_the_link_has_expired(site, clock):
    back = 'https://app.acme.test/settings?tab="hooks"#top'
    browser = visit(site, bearer(site), return_url=f" {back} ")
    clock.advance(hours=1)

    for page in (browser.page, browser.get(browser.page.request.path, status=403)):
        assert (words(page, "a.back"), page.html.select_one("a.back")["href"]) == ("Back to app.acme.test", back)
    assert not visit(site, bearer(site)).page.html.select("a.back")


@pytest.mark.parametrize(
    "fields",
    [{"return_url": url} for url in ("javascript:alert(1)", "//app.test", "https://", "https://me:pw@app.test")]
    + [{"user": "a\x00b"}, {"user": "a" * 201}],
)
def test_a_wrong_return_url_or_user_is_refused_by_name(site, fields):
    answer = site.stranger().post_json(LINKS, fields, headers=bearer(site), status=422)

    assert [answer.json["field"]] == list(fields)


def test_an_ended_link_keeps_the_expiry_that_it_was_given(site):
    link, token = site.do(portal_links.create_link, "acme")

    site.do(portal_links.end_link, "acme", link.id)

    stored = site.do(portal_links.link_for, token)
    assert (stored.ended, stored.expires_at) == (True, link.expires_at)
    assert site.do(portal_links.live_link_for, token) is None
