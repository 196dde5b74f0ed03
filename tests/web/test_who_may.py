"""Calls every route as every kind of caller. A new route or method fails here until it is in `WHO_MAY`."""

import re
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from pyramid.util import as_sorted_tuple
from webob import Request

from tests.support.web.console import Site, cheap_hash
from webhooks_admin.access import api_keys, operators, portal_links, provider_logins, pull_tokens, sessions
from webhooks_admin.access.api_keys import KeyScope
from webhooks_admin.endpoints import creating
from webhooks_admin.settings.admission import Person, Role
from webhooks_admin.web.console.safeguards import _token_for
from webhooks_admin.web.security import PORTAL_COOKIE, SESSION_COOKIE

# The things that the paths name are acme's.
OF_GLOBEX = {"globex's key", "globex's link"}
WITHOUT_SCOPE = {"key", "acme's key", "globex's key"}
PUBLISHERS = WITHOUT_SCOPE | {"publish key", "acme's publish key", "restricted key"}
READERS = WITHOUT_SCOPE | {"read key", "acme's read key"}
KEYS = PUBLISHERS | READERS | {"metrics key"}
ADMINS = {"admin", "admin by single sign-on"}
SUPPORT = {"support", "support by single sign-on"}
OPERATORS = ADMINS | SUPPORT | {"viewer", "viewer by single sign-on"}
CHANGING_LINKS = {"link", "globex's link"}
LINKS = CHANGING_LINKS | {"read-only link"}
NOBODY = {"stranger", "revoked key", "expired session", "expired link", "ended link", "link of a revoked key"}
CONSUMERS = {"pull token"}
ANYONE = KEYS | OPERATORS | LINKS | CONSUMERS | NOBODY

# A console route goes by its name, and one of the API by its path, in which T is /tenants/{tenant}.
WHO_MAY = [
    (
        ANYONE,
        """
        GET healthz readyz /openapi.json /docs __static/ __static/deform/ logo accent
        GET portal_enter oidc_start oidc_callback public_event_types public_event_type public_verifying
        GET,POST login
        """,
    ),
    ({"key", "read key", "metrics key"}, "GET metrics"),
    (CONSUMERS, "POST /pull/messages /pull/results"),
    (PUBLISHERS, "POST T/messages /messages/batch"),
    (
        READERS,
        """
        GET /tenants T /endpoints T/endpoints T/endpoints/{id} /event-types /event-types/{name}
        GET T/messages T/messages/{id} T/messages/{id}/payload
        GET /usage T/endpoints/{id}/stats
        GET T/deliveries T/deliveries/{id} T/deliveries/{id}/attempts T/redeliveries/{id} /recoveries/{id}
        """,
    ),
    (
        WITHOUT_SCOPE,
        """
        GET T/endpoints/{id}/secret
        PUT,PATCH,DELETE T/endpoints/{id}
        POST T/endpoints/{id}/rotate-pull-token
        POST T/endpoints T/endpoints/{id}/rotate-secret T/endpoints/{id}/test T/endpoints/{id}/retry-now
        POST T/endpoints/{id}/enable T/endpoints/{id}/disable T/endpoints/{id}/pause T/endpoints/{id}/resume
        POST T/endpoints/{id}/redeliver-failed T/endpoints/{id}/replay T/messages/{id}/redeliver
        POST T/deliveries/{id}/redeliver T/deliveries/{id}/cancel T/redeliveries/{id}/stop T/redeliveries/{id}/cancel
        POST /recoveries /recoveries/{id}/cancel T/portal-links
        DELETE T/portal-links T/portal-links/{id} T/messages/{id}/payload
        """,
    ),
    (
        {"key", "read key"},
        """
        GET /freezes /retractions /retractions/{id} /audit
        GET /retractions/{id}/already-sent /retractions/{id}/already-sent/{tenant}
        """,
    ),
    (
        {"key"},
        """
        POST /freezes /retractions /retractions/{id}/undo
        DELETE /freezes/{id}
        PUT,DELETE T
        PUT,DELETE /event-types/{name}
        """,
    ),
    (
        OPERATORS,
        """
        GET overview operators api_keys audit audit_csv tenants portal_links alerts missed recoveries recovery
        GET retractions retraction retraction_sent retraction_sent_csv
        GET,POST password
        POST logout
        """,
    ),
    (
        ADMINS,
        """
        GET,POST dismiss operator_new operator_password operator_role operator_remove api_key_new api_key_revoke
        GET,POST api_key_keep portal_link portal_links_end tenant_erase message_erase
        GET,POST alert_new event_type_edit event_type_delete recovery_new
        GET,POST freeze_new freeze_lift retraction_new retraction_undo
        GET,POST tenant_edit
        POST portal_link_end recovery_cancel
        POST tenant_test_mail
        """,
    ),
    (LINKS, "GET portal_home"),
    ((OPERATORS - SUPPORT) | LINKS, "GET message_payload"),
    (
        OPERATORS | LINKS,
        """
        GET endpoints endpoint event_types event_type verifying search messages message
        GET deliveries deliveries_csv delivery attempts attempts_csv redeliveries redelivery tenant
        GET usage_csv
        """,
    ),
    (
        ADMINS | CHANGING_LINKS,
        """
        GET,POST endpoint_new endpoint_edit endpoint_test endpoint_secret endpoint_rotate endpoint_disable
        GET,POST endpoint_delete endpoint_redeliver endpoint_replay message_redeliver delivery_cancel
        GET,POST endpoint_pull_token
        POST endpoints_switch endpoint_enable endpoint_pause endpoint_resume endpoint_retry_now
        POST delivery_redeliver delivery_retry_now redelivery_stop redelivery_cancel
        """,
    ),
]
TABLE = {
    (method, route): who
    for who, lines in WHO_MAY
    for methods, *routes in map(str.split, lines.strip().splitlines())
    for method in methods.split(",")
    for route in routes
}

LET_IN, UNKNOWN, FORBIDDEN, NOT_FOUND = "let in", "unknown", "forbidden", "not found"
_HEADINGS = {
    UNKNOWN: re.compile(
        r"<h1>(This link (is not valid|has expired|has been ended)|The portal.{1,5}s cookie is missing)"
    ),
    FORBIDDEN: re.compile(r"<h1>(You have (read-only|support) access|This page is not open to you)"),
}


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def site(make_web_app, tmp_path, receiver):
    """With every optional route."""
    (tmp_path / "logo.svg").write_text("<svg/>")
    branding = {"logo": tmp_path / "logo.svg", "accent_color": "#123456", "public_catalogue": True}
    provider = {"oidc_issuer": receiver.url("/"), "oidc_client_id": "console"}
    mail = {"smtp_url": receiver.url("/").replace("http", "smtp"), "mail_from": "hooks@shop.example"}
    roles = {"oidc_admins": "group:admins", "oidc_viewers": "group:viewers", "oidc_support": "group:supports"}
    return Site(make_web_app(**branding, **provider, **mail, **roles))


def credentials(site, clock):
    """The token of each caller."""

    def key(tenant=None, scope=None):
        return site.do(api_keys.create_key, "service", tenant, scope)[1]

    def session(name, lifetime=sessions.LIFETIME, **role):
        return site.do(sessions.start, site.do(operators.create_operator, name, cheap_hash(), **role), lifetime)

    def link(tenant="acme", **options):
        return site.do(portal_links.create_link, tenant, **options)

    revoked, (ended, ended_token), moment = key(), link(), timedelta(seconds=1)
    with site.store.write(api_keys.authenticate(site.store, revoked).actor) as tx:
        orphan = portal_links.create_link(tx, "acme")[1]
    site.do(api_keys.revoke_key, revoked)
    site.do(portal_links.end_link, None, ended.id)
    tokens = {
        "key": key(),
        **{f"{scope} key": key(scope=scope) for scope in KeyScope},
        "acme's key": key("acme"),
        "acme's publish key": key("acme", KeyScope.PUBLISH),
        "acme's read key": key("acme", KeyScope.READ),
        "globex's key": key("globex"),
        "restricted key": site.restricted_key("left behind")[1],
        "admin": session("admin"),
        "viewer": session("viewer", role=Role.READ_ONLY),
        "support": session("support", role=Role.SUPPORT),
        **{
            f"{role} by single sign-on": provider_logins.log_in(site.store, Person(role, groups=(f"{role}s",)))[1]
            for role in ("admin", "viewer", "support")
        },
        "link": link()[1],
        "read-only link": link(read_only=True)[1],
        "globex's link": link("globex")[1],
        "pull token": site.do(lambda tx: pull_tokens.issue(creating.create_endpoint(tx, "initech", kind="pull"))),
        "stranger": "",
        "revoked key": revoked,
        "expired session": session("late", moment),
        "expired link": link(lifetime=moment)[1],
        "ended link": ended_token,
        "link of a revoked key": orphan,
    }
    clock.advance(2)
    return tokens


def served(app):
    """By method and the table's name for it, each route that the application has."""
    introspector, found = app.registry.introspector, {}
    for route in app.routes_mapper.get_routes():
        name = route.name.removeprefix("api:").replace("/tenants/{tenant}", "T")
        for view in introspector.related(introspector.get("routes", route.name)):
            if not view["exception_only"]:
                found |= {(method, name): route for method in as_sorted_tuple(view["request_methods"] or "GET")}
    return found


def places(route, ids, token):
    """Each path of the route, with those whose kind of credential counts there."""
    kind = re.search(r"([\w-]+)/{id}", route.pattern)
    values = {"tenant": "acme", "name": "invoice.paid", "slash": "", "link": "/lnk_0", "id": kind and ids[kind[1]]}
    values["subpath"] = "form.css" if "deform" in route.name else "console/console.css"
    for path in {route.generate(values | {"area": area}) for area in ("", "portal/lnk_0/")}:
        known = KEYS if path.startswith(("/api/", "/metrics")) else LINKS if path.startswith("/portal") else OPERATORS
        known = CONSUMERS if path.startswith("/pull/") else known
        needed = f"?tenant=acme&name=invoice.paid&endpoint={ids['endpoints']}&token={token}"
        yield path + ("" if known in (KEYS, CONSUMERS) else needed), known


def expected(caller, who, known, route):
    if who is ANYONE:
        return LET_IN
    if caller not in known:
        return UNKNOWN
    if caller not in who:
        return FORBIDDEN
    return NOT_FOUND if caller in OF_GLOBEX and re.search("{(id|tenant)}", route.pattern) else LET_IN


def call(site, method, path, token, *, harmless):
    """The token is shown in all three ways. A harmless call fails the first check after the permission's."""
    if re.match(r"/portal/lnk_0\b", path):  # a link's token counts only under that link's own id
        with site.store.read() as tx:
            link = portal_links.link_for(tx, token)
        path = path.replace("/lnk_0", f"/{link.id}", 1) if link else path
    cookies = f"{SESSION_COOKIE}={token}; {PORTAL_COOKIE}={token}"
    request = Request.blank(path, method=method, headers={"Authorization": f"Bearer {token}", "Cookie": cookies})
    if method != "GET" and path.startswith(("/api/", "/pull/")):
        request.body = b"not JSON" if harmless else b"{}"
    elif method != "GET":
        request.content_type = "application/x-www-form-urlencoded"
        request.text = f"csrf_token={'wrong' if harmless else _token_for(SimpleNamespace(store=site.store), token)}"
    response = request.get_response(site.app)
    status, text = response.status_code, response.body.decode()
    assert status not in (405, 500, 503), f"{method} {path}"
    if status == 401 or (status == 303 and re.search(r"/login(\?|$)", response.location)):
        return UNKNOWN
    if status == 403 and response.content_type == "application/problem+json":
        return FORBIDDEN
    headed = (outcome for outcome, heading in _HEADINGS.items() if status == 403 and heading.search(text))
    return next(headed, NOT_FOUND if status == 404 else LET_IN)


@pytest.mark.parametrize("sample", [6, pytest.param(1, marks=pytest.mark.chaos)])
def test_each_route_lets_in_those_of_the_table_and_nobody_else(site, clock, sample):
    """Callers whose credential means nothing at a path take turns: one in `sample` calls it."""
    routes, tokens = served(site.app), credentials(site, clock)
    assert routes.keys() == TABLE.keys()
    assert tokens.keys() == ANYONE
    ids = vars(site.furnish()) | {"portal-links": site.do(portal_links.create_link, "acme")[0].id}
    before, wrong, turns = site.everything_stored("audit_entries"), [], count()

    for (method, name), who in TABLE.items():
        route, reached = routes[method, name], set()
        for path, known in places(route, ids, tokens["link"]):
            reached |= ANYONE if who is ANYONE else known
            for caller in sorted(known) + sorted(ANYONE - known)[next(turns) % sample :: sample]:
                due = expected(caller, who, known, route)
                if (outcome := call(site, method, path, tokens[caller], harmless=due == LET_IN)) != due:
                    wrong.append(f"{method} {path.partition('?')[0]}, {caller}: {outcome} instead of {due}")
            assert who & known or who is ANYONE, f"{name} is served at {path}, where none of its callers can go."
        assert who <= reached, name

    assert wrong == []
    assert site.everything_stored("audit_entries") == before  # reading a secret is logged
