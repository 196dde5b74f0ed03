"""Tests framing and single sign-on in Chromium with third-party cookies blocked, behind nginx."""

import json
import re
from secrets import token_hex

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.fixtures import QUIET_CHROMIUM, or_skip
from tests.support.installation import Installation
from tests.support.network.nginx import start_nginx
from tests.support.network.openid import OpenIdProvider, tolerating_the_provider
from tests.support.network.receiver import Receiver, respond, tls_context
from tests.support.processes import free_port
from tests.support.servers import find_program
from tests.support.web.browsing import Inspector

pytestmark = tolerating_the_provider

LOGO = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 24"><text y="19" font-size="20">ACME</text></svg>'
# Chromium resolves only *.test, to loopback, so it cannot fetch the external stylesheet of the provider's page.
ONLY_LOOPBACK = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
BLOCK_THIRD_PARTY_COOKIES = {"profile": {"cookie_controls_mode": 1}}


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider() as running:
        yield running


@pytest.fixture(scope="module")
def others(authority):
    """Provide one server that answers for app.test, which may frame the portal, and for every other external site."""
    with Receiver(tls=tls_context(authority)) as running:
        yield running


@pytest.fixture(scope="module")
def site(tmp_path_factory, authority, provider, others):
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    (folder / "logo.svg").write_text(LOGO)
    settings = {
        "public_url": f"https://hooks.test:{port}",
        "portal_frame_origins": f"https://app.test:{others.port}",
        "logo": folder / "logo.svg",
        "accent_color": "#ffe600",
        "public_catalogue": True,
        "oidc_admins": "ada@acme.test",
    }
    with Installation(folder, **settings, **provider.settings) as site:
        nginx = start_nginx(site, folder, authority, port)
        site.cli("migrate")
        site.start_web("--workers", 1)
        nginx.wait_until((folder / "pid").exists, "nginx listens")
        site.public_url = settings["public_url"]
        yield site


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    folder, chromium = tmp_path_factory.mktemp("profile"), or_skip(lambda: find_program("chromium", "chromium"))
    (folder / "Default").mkdir()
    (folder / "Default/Preferences").write_text(json.dumps(BLOCK_THIRD_PARTY_COOKIES))
    options = {"args": [*QUIET_CHROMIUM, ONLY_LOOPBACK], "viewport": {"width": 1280, "height": 900}}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(
            folder, executable_path=chromium, ignore_https_errors=True, **options
        ) as context,
    ):
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture
def page(profile):
    profile.clear_cookies()
    with profile.new_page() as page:
        yield page


def open_page(page, others, host, html):
    path = f"/{token_hex(4)}"
    others.script(path, respond(200, html, {"Content-Type": "text/html"}))
    page.goto(f"https://{host}:{others.port}{path}")


def frame_of(page, others, host, address):
    open_page(page, others, host, f'<iframe src="{address}" width="1200" height="800"></iframe>')
    return page.frames[1]


def click(where, name, role="link"):
    where.get_by_role(role, name=re.compile(f"{name}$")).first.click()


def log_in(page, site, subject):
    """Log in at the OpenID provider, and return the callback URL that the provider redirected to."""
    page.goto(f"{site.public_url}/keys")
    click(page, "Log in with single sign-on")
    page.get_by_placeholder("sub").fill(subject)
    with page.expect_request(lambda request: request.url.startswith(f"{site.public_url}/login/oidc/callback")) as back:
        click(page, "Authorize", "button")
    return back.value.url


def test_a_listed_and_verified_address_logs_in_and_its_callback_cannot_be_replayed(page, site, provider):
    heading = page.get_by_role("heading", level=1)
    provider.add("unlisted", "eve@acme.test")
    provider.add("unverified", "ada@acme.test", verified=False)
    provider.add("ada", "ada@acme.test")

    for subject, reason in (("unlisted", "'eve@acme.test' is not among those"), ("unverified", "has not verified")):
        log_in(page, site, subject)
        expect(page.get_by_text(reason)).to_be_visible()
    callback = log_in(page, site, "ada")
    expect(heading).to_have_text("API keys")
    expect(page.get_by_role("link", name="Create")).to_be_visible()
    click(page, "Log out", "button")
    expect(heading).to_have_text("Log in")

    assert page.goto(callback).status == 403
    expect(heading).to_have_text("This login is out of date")
    page.goto(f"{site.public_url}/keys")
    expect(heading).to_have_text("Log in")


def test_a_customer_uses_the_portal_in_a_frame_where_an_ordinary_cookie_is_blocked(page, site, others):
    others.script("/set", respond(302, headers={"Location": "/get", "Set-Cookie": "a=1; SameSite=None; Secure"}))
    frame_of(page, others, "app.test", f"https://tracker.test:{others.port}/set")
    assert "cookie" not in others.received("/get")[0].headers
    back = f"https://app.test:{others.port}/settings"
    link = site.api.call("POST", "/tenants/acme/portal-links", {"return_url": back})

    portal = frame_of(page, others, "app.test", link["url"])
    click(portal, "Add endpoint")
    portal.get_by_label("URL", exact=True).fill("http://127.0.0.1:9/mine")
    click(portal, "Add endpoint", "button")
    expect(portal.get_by_role("status")).to_be_visible()
    click(portal, "Reveal secret", "button")
    expect(portal.locator("#value")).to_contain_text("whsec_")
    with page.context.new_page() as new_tab:
        new_tab.goto(portal.url)
        expect(new_tab.get_by_text("works only there, and not in a new tab")).to_be_visible()

    # The page around the frame can post into it, with the cookie, but has no CSRF token.
    [endpoint] = site.api.call("GET", "/tenants/acme/endpoints")["data"]
    action = f"{site.public_url}/portal/{link['id']}/endpoints/{endpoint['id']}/pause"
    forged = f'<iframe name="f"></iframe><form method="post" target="f" action="{action}"><button name="a">Go</button>'
    open_page(page, others, "app.test", forged)
    click(page, "Go", "button")
    portal = page.frame_locator("iframe")
    expect(portal.get_by_role("heading", level=1)).to_have_text("This form is out of date")
    expect(portal.locator(".who strong")).to_have_text("acme")
    assert not site.api.call("GET", f"/tenants/acme/endpoints/{endpoint['id']}")["paused"]

    site.api.call("DELETE", "/tenants/acme/portal-links")
    click(portal, "Deliveries")
    expect(portal.get_by_role("heading", level=1)).to_have_text("This link has been ended")
    click(portal, "Back to app.test")
    expect(page).to_have_url(back)


def test_no_other_site_can_frame_the_portal_and_none_the_console(page, site, others):
    link = site.api.call("POST", "/tenants/acme/portal-links", {})["url"]

    for host, address in (("unlisted.test", link), ("app.test", f"{site.public_url}/login")):
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            frame = frame_of(page, others, host, address)
        assert not frame.locator(".brand").count()


def test_the_branded_catalogue_is_readable_in_light_and_dark(page, site):
    schema = {"required": ["id"], "properties": {"id": {"type": "integer", "minimum": 1, "description": "`Ours`."}}}
    description = "Paid; see [the guide](https://app.test/guide).\n\n| a |\n| -: |\n| b |"
    site.api.call("PUT", "/event-types/paid", {"description": description, "example": {"id": 1}, "schema": schema})
    inspector, logged = Inspector(page), []
    page.on("console", lambda message: logged.append(message.text))

    for path in ("/catalogue/show?name=paid", "/catalogue/verifying", "/login"):
        page.goto(site.public_url + path)
        inspector.look()

    assert page.locator(".logo").evaluate("image => image.naturalWidth") > 0
    expect(page.locator(".primary")).to_have_css("color", "rgb(0, 0, 0)")
    assert (inspector.findings, logged) == ([], [])


def test_the_api_reference_may_load_the_logo_and_the_colour(page, site):
    page.goto(f"{site.public_url}/login")
    link_colour = "getComputedStyle(document.documentElement).getPropertyValue('--link')"
    branded = page.evaluate(link_colour)

    page.goto(f"{site.public_url}/api/v1/docs")

    assert page.locator(".logo").evaluate("image => image.naturalWidth") > 0
    assert page.evaluate(link_colour) == branded


def test_with_a_logo_the_header_leaves_most_of_a_phones_screen_to_the_page(page, site, provider):
    provider.add("ada", "ada@acme.test")
    log_in(page, site, "ada")
    page.set_viewport_size({"width": 375, "height": 700})

    for address in (site.public_url, site.api.call("POST", "/tenants/acme/portal-links", {})["url"]):
        page.goto(address)
        assert page.locator("main").bounding_box()["y"] < 700 / 4
