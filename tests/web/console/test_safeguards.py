"""Tests the protections that apply to every console page, on every route."""

from urllib.parse import parse_qs, urlsplit

from pyramid.exceptions import BadCSRFToken
from pyramid.httpexceptions import HTTPForbidden
from pyramid.security import NO_PERMISSION_REQUIRED

from tests.support.web.console import PUBLIC_ROUTES, areas_of, words
from webhooks_admin.access import api_keys
from webhooks_admin.endpoints import editing, signing_keys
from webhooks_admin.errors import Unavailable

OWN_BUSINESS = {"console.logout", "console.password"}


def test_every_view_is_public_only_where_these_tests_expect_it(site):
    introspector = site.app.registry.introspector
    public = introspector.related(introspector.get("permissions", NO_PERMISSION_REQUIRED))

    names = {view["route_name"] for view in public if view["context"] not in (BadCSRFToken, HTTPForbidden)} - {None}

    assert {name for name in names if areas_of(site.app.routes_mapper.get_route(name))} == PUBLIC_ROUTES
    assert {name for name in names if name.startswith("api:")} == {"api:/openapi.json", "api:/docs"}


def test_every_route_sends_a_stranger_to_the_login(site):
    paths, stranger = site.paths("console", site.furnish()), site.stranger()
    stranger.set_cookie("webhooks_session", site.customer().token)
    before = site.everything_stored()

    for path in paths.values():
        location = urlsplit(stranger.get(path, status=303).location)
        assert (location.path, parse_qs(location.query).get("next", ["/"])) == ("/login", [path])
        assert stranger.post(path, status=303).location.endswith("/login")
    assert site.everything_stored() == before


def test_no_route_takes_a_post_without_the_visitors_own_csrf_token(site, admin):
    things, customer = site.furnish(), site.customer()
    anothers = site.operator("another").csrf_token
    before = site.everything_stored()

    for visitor, area in ((admin, "console"), (customer, "portal")):
        own = visitor.csrf_token
        for path in site.paths(area, things).values():
            for token in ({}, {"csrf_token": anothers}):
                answer = visitor.post(path, token, status=(403, 405))
                assert "This form is out of date" in answer or "POST" not in answer.allow
            visitor.post(f"{path.partition('?')[0]}?csrf_token={own}", status=(403, 405))
    assert site.everything_stored() == before


def test_looking_at_every_page_changes_nothing_and_runs_no_inline_code(site, admin):
    things, customer = site.furnish(), site.customer()
    admin.get(f"/messages/{things.messages}")  # the first look at a payload is written to the audit log
    before = site.everything_stored()

    for visitor, area in ((admin, "console"), (customer, "portal")):
        for path in site.paths(area, things).values():
            page = visitor.get(path, status=(200, 303, 405))
            policy = page.headers["Content-Security-Policy"]
            assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < set(policy.split("; "))
            assert "unsafe" not in policy
            assert page.headers["Cache-Control"] == "no-store"
            assert page.headers["Referrer-Policy"] == "no-referrer"
            assert page.headers["X-Content-Type-Options"] == "nosniff"
            if page.content_type == "text/html" and page.status_code != 303:
                html = page.html
                assert not html.select("script:not([src^='/static/']), link:not([href^='/static/']), style, [style]")
                assert len(html.select("h1")) == 1, path
    assert site.everything_stored() == before


def test_a_read_only_operator_is_refused_every_change(site):
    paths, viewer = site.paths("console", site.furnish()), site.operator("viewer", read_only=True)
    token, before = viewer.csrf_token, site.everything_stored()

    refused = set()
    for name in paths.keys() - OWN_BUSINESS:
        answer = viewer.post(paths[name], {"csrf_token": token}, status=(403, 405))
        if answer.status_code == 403:
            assert "You have read-only access" in answer
            refused.add(name)

    assert refused > {"console.endpoint_secret", "console.portal_link", "console.operator_new", "console.api_key_new"}
    assert site.everything_stored() == before


def test_a_read_only_operator_sees_no_secret_and_no_control_that_would_be_refused(site, engine):
    things, viewer = site.furnish(), site.operator("viewer", read_only=True)
    hidden = {"url": "http://user:url-password@127.0.0.1/", "headers": {"X-Token": "header-value"}}
    engine.do(editing.update_endpoint, things.endpoints, **hidden)
    key, token = site.do(api_keys.create_key, "billing")
    secret = engine.do(signing_keys.reveal_secret, things.endpoints)["secret"]
    pages = {path: viewer.get(path, status="*") for path in site.paths("console", things).values()}
    refused = {path.partition("?")[0] for path, page in pages.items() if page.status_code in (403, 405)}

    assert "X-Token" in pages[f"/endpoints/{things.endpoints}"]
    for path, page in pages.items():
        for value in ("url-password", "header-value", secret.removeprefix("whsec_"), token, key.hint, "$argon2"):
            assert value not in page.text, path
        if page.content_type == "text/html":
            targets = [found.get("href") or found["action"] for found in page.html.select("main a, main [action]")]
            assert not refused & {target.partition("?")[0] for target in targets}, path


def test_an_unknown_page_or_id_says_what_to_do(admin):
    assert "no such page" in words(admin.get("/nowhere", status=404))
    assert "There is no delivery 'dlv_1'. Check the id" in words(admin.get("/deliveries/dlv_1", status=404))


def test_links_and_cookies_follow_a_public_url_with_a_prefix(make_site):
    site = make_site(public_url="https://hooks.example.com/admin")
    page = site.stranger().get("/admin/login")

    assert {"Path=/admin", "secure", "HttpOnly", "SameSite=lax"} < set(page.headers["Set-Cookie"].split("; "))
    assert all(link["href"].startswith("/admin/static/") for link in page.html.select("link"))
    assert site.stranger().get("/admin/keys").location == "https://hooks.example.com/admin/login?next=%2Fadmin%2Fkeys"


def test_every_request_is_told_when_the_database_is_down(site, admin, monkeypatch):
    def down(**_):
        raise Unavailable("The database at db.internal cannot be reached.")

    monkeypatch.setattr(site.store.database, "pipeline", down)

    for answer in (
        admin.get("/", status=503),
        admin.put("/", status=503),
        admin.get("/portal/lnk_0/endpoints", status=503),
    ):
        assert words(answer, "h1") == "The database cannot be reached"
        assert "db.internal" not in answer


def test_a_post_to_a_static_file_is_refused_unread(site):
    stranger = site.stranger()
    stranger.get("/static/console/console.css", status=200)

    stranger.post("/static/console/console.css", b"no parts", content_type="multipart/form-data", status=404)
