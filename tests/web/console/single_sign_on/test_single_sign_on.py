"""Logging in through a real OpenID provider, which is served over TLS."""

import json
import logging
import socket
import subprocess
import sys
import threading
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from httpx import URL
from joserfc.jwk import RSAKey
from werkzeug.test import Client
from werkzeug.wrappers import Response

from tests.support.network.openid import OpenIdProvider, tolerating_the_provider
from tests.support.network.receiver import tls_context
from tests.support.web.console import PASSWORD, on_both_databases, press, words
from webhooks_admin.access import operators
from webhooks_admin.db.models import AuditEntry, Operator, OperatorSession
from webhooks_admin.errors import Conflict

pytestmark = tolerating_the_provider

TIMEOUT = "webhooks_admin.web.console.single_sign_on.provider.TIMEOUT_SECONDS"
DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture(scope="module")
def running(authority):
    with OpenIdProvider(tls_context(authority)) as provider:
        yield provider


@pytest.fixture
def provider(running, monkeypatch):
    monkeypatch.setattr(TIMEOUT, 60)  # for a loaded machine
    running.instead.clear()
    running.add("ada", "Ada@acme.test")
    return running


@pytest.fixture
def make_site(make_site, provider, ca_bundle):
    lists = {"oidc_admins": "ada@acme.test group:sre", "oidc_viewers": "@acme.test"}
    return lambda **settings: make_site(**{**provider.settings, **lists, "ca_bundle": ca_bundle, **settings})


def begin(browser, **query):
    return browser.get("/login/oidc", query, status=303).location


def log_in(site, provider, subject, status=303):
    browser = site.stranger()
    browser.answer = browser.get(provider.authorize(begin(browser), sub=subject), status=status)
    return browser


def roles(site):
    return {one.name: "viewer" if one.read_only else "admin" for one in site.engine.rows(Operator)}


def as_json(document):
    return Response(json.dumps(document), content_type="application/json")


def test_a_login_uses_pkce_ends_at_the_wanted_page_and_logs_no_secret(site, provider, caplog):
    caplog.set_level(logging.DEBUG)
    browser = site.stranger()
    asked = URL(press(browser.get("/keys").follow(), "Log in with single sign-on", 303).location)

    page = browser.get(provider.authorize(asked, sub="ada"), status=303).follow()

    assert (page.request.path, words(page, ".who .clip")) == ("/keys", "ada@acme.test")
    sent = provider.token_requests[-1]
    challenge = urlsafe_b64encode(sha256(sent["code_verifier"].encode()).digest()).rstrip(b"=").decode()
    assert (asked.params["code_challenge_method"], asked.params["code_challenge"]) == ("S256", challenge)
    assert list(browser.cookies) == ["webhooks_login", "webhooks_session"]
    ours = "".join(one.getMessage() for one in caplog.records if one.threadName == threading.current_thread().name)
    assert [secret for secret in ("hunter2", sent["code_verifier"]) if secret in ours] == []


@on_both_databases
def test_the_role_follows_the_settings_at_each_login_and_one_who_is_dropped_is_logged_out(site, provider):
    provider.add("bo", "bo@acme.test", groups=["sre"])
    first = log_in(site, provider, "bo")
    assert roles(site) == {"bo@acme.test": "admin"}

    provider.add("bo", "bo.berg@acme.test")
    log_in(site, provider, "bo")
    assert roles(site) == {"bo.berg@acme.test": "viewer"}
    assert "You have read-only access" in first.get("/keys/new", status=403)

    provider.add("bo", "bo@elsewhere.test")
    assert "not among those" in log_in(site, provider, "bo", 403).answer
    assert not first.is_logged_in()


@on_both_databases
def test_nobody_is_joined_to_another_operator_by_name(site, provider):
    local = site.operator("ada@acme.test", read_only=True)
    provider.add("impostor", "grace@acme.test", verified=False, groups=["sre"])
    provider.add("namesake", "ada@acme.test")

    for subject in ("ada", "namesake", "impostor", "ada"):
        log_in(site, provider, subject)

    found = roles(site)
    assert sorted(name.partition("+")[:2] for name in found) == [
        ("ada@acme.test", ""),
        ("ada@acme.test", "+"),
        ("ada@acme.test", "+"),
        ("grace@acme.test", "+"),
    ]
    assert (found["ada@acme.test"], local.is_logged_in()) == ("viewer", True)


def test_an_address_that_google_does_not_vouch_for_makes_no_second_admin(site, provider, monkeypatch):
    monkeypatch.setattr("webhooks_admin.settings.admission._GOOGLE_ISSUERS", (provider.issuer, f"{provider.issuer}/"))
    provider.add("workspace", "ada@acme.test", hd="acme.test")
    provider.add("personal", "ada@acme.test")

    log_in(site, provider, "workspace")

    assert "which Google does not vouch for" in log_in(site, provider, "personal", 403).answer
    assert roles(site) == {"ada@acme.test": "admin"}


def test_such_an_operator_can_get_no_password_and_no_role_by_hand(site, provider, admin):
    ada = log_in(site, provider, "ada")
    [path] = [f"/operators/{one.id}" for one in site.engine.rows(Operator) if one.oidc_subject]

    for page in (
        ada.get("/password", status=409),
        *(admin.get(f"{path}/{x}", status=409) for x in ("password", "role")),
    ):
        assert "uses single sign-on" in page
    with pytest.raises(Conflict):
        site.do(operators.set_password, "ada@acme.test", operators.hash_password(PASSWORD))
    assert "is wrong" in site.stranger().log_in("ada@acme.test", status=422)


def test_a_session_ends_after_twelve_hours_or_with_its_issuer(site, make_site, provider, clock):
    browser = log_in(site, provider, "ada")
    switched_off = make_site(oidc_issuer="").stranger()
    switched_off.set_cookie("webhooks_session", browser.cookies["webhooks_session"])

    assert (browser.is_logged_in(), switched_off.is_logged_in()) == (True, False)
    switched_off.get("/login/oidc", status=404)
    clock.advance(hours=12)
    assert not browser.is_logged_in()


def test_a_callback_counts_once_in_time_and_only_in_the_browser_that_began_it(site, provider, clock):
    browser, thief = site.stranger(), site.stranger()
    first, second, late = [provider.authorize(begin(browser), sub="ada") for _ in range(3)]
    begin(thief)
    assert "out of date" in thief.get(first, status=403)
    copied = {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}

    issued = {}

    def token_twice(environ, start_response):
        issued.setdefault("answer", Response.from_app(provider.app, environ, buffered=True))
        return issued["answer"](environ, start_response)

    browser.get(second, status=303)
    assert "used already" in site.stranger().get(second, headers=copied, status=403)
    provider.instead["/oauth2/token"] = token_twice
    browser.get(first, status=303)
    assert "out of date" in site.stranger().get(first, headers=copied, status=403)
    clock.advance(minutes=15)
    assert "out of date" in browser.get(late, status=403)
    assert len(site.engine.rows(OperatorSession)) == 2


def test_a_token_for_another_nonce_or_with_another_signature_is_refused(site, provider):
    browser = site.stranger()
    other_nonce = URL(begin(browser)).copy_set_param("nonce", "another")
    assert "did not pass our checks" in browser.get(provider.authorize(other_nonce, sub="ada"), status=403)

    [key] = Client(provider.app).get("/jwks").json["keys"]
    provider.instead["/jwks"] = as_json({"keys": [key | RSAKey.generate_key(2048).as_dict(private=False)]})
    assert "did not pass our checks" in log_in(site, provider, "ada", 403).answer
    assert roles(site) == {}


def test_a_token_that_was_issued_to_another_application_is_refused(site, provider):
    def as_the_other(environ, start_response):
        return provider.app(environ | {"HTTP_AUTHORIZATION": f"Basic {b64encode(b'other:x').decode()}"}, start_response)

    browser, provider.instead["/oauth2/token"] = site.stranger(), as_the_other
    for_the_other = URL(begin(browser)).copy_set_param("client_id", "other")

    assert "did not pass our checks" in browser.get(provider.authorize(for_the_other, sub="ada"), status=403)
    assert roles(site) == {}


def test_somebody_who_is_refused_can_use_another_account_and_still_ends_at_the_wanted_page(site, provider):
    provider.add("eve", "eve@elsewhere.test")
    browser = site.stranger()
    first = URL(browser.get("/login/oidc?next=/keys").location)
    refusal = browser.get(provider.authorize(first, sub="eve"), status=403)

    second = URL(press(refusal, "Use another account", 303).location)

    assert (first.params.get("prompt"), second.params["prompt"]) == (None, "login")
    assert browser.get(provider.authorize(second, sub="ada"), status=303).location.endswith("/keys")


def test_what_the_token_lacks_is_asked_for_and_the_providers_scopes_and_methods_are_used(site, provider):
    described = Client(provider.app).get(DISCOVERY, base_url=provider.issuer).json
    assert "groups" not in URL(begin(site.stranger())).params["scope"]
    provider.add("terse")
    provider.instead["/userinfo"] = as_json({"sub": "terse", "email": "t@acme.test", "email_verified": True})
    provider.instead[DISCOVERY] = as_json(described | {"token_endpoint_auth_methods_supported": ["client_secret_post"]})

    log_in(site, provider, "terse")

    assert (roles(site), provider.token_requests[-1]["client_secret"]) == ({"t@acme.test": "viewer"}, "hunter2")
    provider.instead[DISCOVERY] = as_json(described | {"scopes_supported": ["groups"], "issuer": f"{provider.issuer}/"})
    assert "groups" in URL(begin(site.stranger())).params["scope"]


def test_the_wanted_page_outlives_a_login_that_was_cancelled_at_the_provider(site, provider):
    browser = site.stranger()
    asked = URL(begin(browser, next="/keys"))
    # RFC 6749, section 4.1.2.1, has an error carry the state, which the provider of these tests leaves out.
    denied = URL(provider.authorize(asked, action="deny")).copy_set_param("state", asked.params["state"])

    page = browser.get(str(denied), status=403)

    assert URL(press(page, "Log in with a password").request.url).params["next"] == "/keys"
    again = press(page, "Try again", 303).location
    assert browser.get(provider.authorize(again, sub="ada"), status=303).follow().request.path == "/keys"


def test_a_provider_that_refuses_or_fails_gives_a_page_that_says_so(site, provider):
    browser = site.stranger()
    denied = URL(provider.authorize(begin(browser), action="deny"))
    assert "cancelled there" in browser.get(str(denied), status=403)

    for odd in ("", "a\x00é" * 999):
        callback = URL(provider.authorize(begin(browser), sub="ada")).copy_set_param("code", odd)
        assert "provider refused" in browser.get(str(callback), status=403)
    for answer, status, said in (
        (Response('{"error": "invalid_client"}', 401), 403, "Check oidc_client_id and oidc_client_secret"),
        (Response("down", 503), 502, "It answered with HTTP 503"),
    ):
        provider.instead["/oauth2/token"] = answer
        assert said in log_in(site, provider, "ada", status).answer
    for answer, status, said in (
        (Response("<html>"), 502, "not that of an OpenID provider"),
        (as_json([]), 502, "not that of an OpenID provider"),
        (as_json({"issuer": "https://other.test"}), 403, "another address than oidc_issuer"),
    ):
        provider.instead[DISCOVERY] = answer
        assert said in browser.get("/login/oidc", status=status)


def test_passwords_work_while_the_provider_cannot_be_reached(site, make_site, provider, monkeypatch):
    assert "The connection failed" in make_site(ca_bundle="").stranger().get("/login/oidc", status=502)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setattr(TIMEOUT, 0.1)
        assert "did not answer within 0.1 seconds" in site.stranger().get("/login/oidc", status=502)

    page = site.stranger().get("/login/oidc", status=502)

    assert words(page, "h1") == "The login provider cannot be reached"
    assert site.operator().is_logged_in()


def test_a_public_client_names_itself_and_shows_only_its_verifier(make_site, provider):
    log_in(make_site(oidc_client_secret=""), provider, "ada", status="*")  # this provider has no public clients

    assert set(provider.token_requests[-1]) == {"grant_type", "code", "redirect_uri", "client_id", "code_verifier"}


def test_a_provider_that_hangs_holds_only_three_requests(site, provider):
    waiting, release = threading.Barrier(4), threading.Event()

    def hang(environ, start_response):
        waiting.wait(60), release.wait(60)
        return provider.app(environ, start_response)

    provider.instead[DISCOVERY] = hang
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            pool.submit(site.stranger().get, "/login/oidc", status="*")
        waiting.wait(60)
        page = site.stranger().get("/login/oidc", status="*")
        release.set()

    assert "Other logins are still waiting" in page


def test_nothing_of_it_is_imported_while_it_is_off(site):
    script = """
import sys
from webhooks_admin.web import main
main({}, **{"webhooks.data_dir": sys.argv[1], "webhooks.secret_key": sys.argv[2]})
print([name for name in sys.modules if any(part in name for part in ("authlib", "httpx2", "jose", "single_sign_on"))])
"""
    arguments = (site.store.settings.data_dir, site.store.settings.secret_key)
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "[]\n"


def test_a_support_group_is_shown_no_payload(make_site, provider):
    site = make_site(oidc_support="group:desk")
    path = f"/messages/{site.publish(payload=b'4111111111').id}"
    provider.add("sam", "sam@acme.test", groups=["desk"])
    provider.add("vic", "vic@acme.test", groups=["other"])
    assert ["4111111111" in log_in(site, provider, who).get(path) for who in ("sam", "vic")] == [False, True]


def test_logins_and_refusals_are_in_the_audit_log(site, provider):
    provider.add("eve", "eve@elsewhere.test")
    log_in(site, provider, "ada")
    log_in(site, provider, "eve", 403)
    for query in ({"error": "access_denied"}, {"state": "old"}):
        site.stranger().get("/login/oidc/callback", query, status=403)

    logins = [row for row in site.engine.rows(AuditEntry) if row.action.startswith("login.")]

    assert [(row.action, row.actor.partition("+")[0], row.detail) for row in logins] == [
        ("login.succeeded", "ada@acme.test", "single sign-on, from 127.0.0.1"),
        ("login.refused", "eve@elsewhere.test", "not admitted, from 127.0.0.1"),
        ("login.refused", "(unknown)", "provider refused, from 127.0.0.1"),
        ("login.refused", "(unknown)", "stale login, from 127.0.0.1"),
    ]
