"""Logging in through imitations of well-known providers, whose claims are shaped after their documentation."""

import json
import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from httpx import URL
from joserfc import jwe, jwt
from joserfc.jwk import OctKey, RSAKey

from tests.support.network.receiver import respond
from tests.support.web.console import words
from webhooks_admin.db.models import Operator

MANUAL = (Path(__file__).parents[4] / "docs/console.md").read_text()
RECIPES = {
    name: dict(re.findall(r"`(oidc_\w+) = (.+?)`", settings))
    for name, settings in re.findall(r"^\| (\w+) \|.*\| (`oidc_issuer = .*) \|$", MANUAL, re.MULTILINE)
}
KEY = RSAKey.generate_key(2048, {"kid": "1"})
SCOPES = ("openid", "email", "profile")
ADA = {"email": "ada@example.com", "name": "Ada"}
VERIFIED = ADA | {"email_verified": True}
GROUP_ID = "7f1c2a9e-5b0d-4c3e-8a61-2d94e0b7c5f3"


@dataclass
class Imitation:
    """What a provider says of one person. A number as `userinfo` is the status with which that endpoint fails."""

    id_token: dict
    userinfo: dict | int = field(default_factory=dict)
    subject: str = "1"
    offered: tuple = SCOPES
    allowed: tuple = SCOPES
    groups_need_scope: bool = False
    algorithm: str = "RS256"
    keys: dict = field(default_factory=lambda: {"keys": [KEY.as_dict(private=False)]})


PROVIDERS = {
    "Google": Imitation(VERIFIED | {"hd": "example.com", "azp": "console"}, VERIFIED, "108234567890123456789"),
    "Entra": Imitation(
        ADA | {"ver": "2.0", "tid": "TENANT_ID", "preferred_username": "ada@example.com", "roles": ["admin"]},
        ADA,
        "AAAAAAAAAAAAAAAAAAAAAJ3kq0xV7mC2pYw9LhT5uEc",
    ),
    # Beside an access token, Okta's ID token is thin, and the rest is at the userinfo endpoint.
    "Okta": Imitation(
        ADA | {"ver": 1, "amr": ["pwd"], "preferred_username": "ada@example.com"},
        VERIFIED | {"groups": ["Everyone", "platform"]},
        "00u1ab2cd3EF4gh5i6j7",
        offered=(*SCOPES, "groups"),
        allowed=(*SCOPES, "groups"),
        groups_need_scope=True,
    ),
    # A realm offers the scopes of all its clients.
    "Keycloak": Imitation(
        ADA | {"typ": "ID", "azp": "console", "email_verified": False, "groups": ["platform"]},
        subject="0b6f4c1e-93d7-4a52-b8e0-6c1d2f7a9e34",
        offered=(*SCOPES, "roles", "groups"),
    ),
    "Auth0": Imitation(VERIFIED | {"https://example.com/roles": ["platform"]}, VERIFIED, "auth0|64f1c0de9a7b3e"),
    "authentik": Imitation(
        ADA | {"email_verified": False, "nickname": "ada", "groups": ["platform"]}, subject="9c" * 32
    ),
}


def as_json(document):
    return respond(200, json.dumps(document), {"Content-Type": "application/json"})


@pytest.fixture
def log_in(make_site, receiver, monkeypatch):
    """`log_in(imitation, **settings)` returns the page that refuses, or "" after a login, and the operators' roles."""
    monkeypatch.setattr("webhooks_admin.web.console.single_sign_on.provider.TIMEOUT_SECONDS", 60)

    def log_in(provider, oidc_issuer="https://login.test", **settings):
        issuer = re.sub("^https://[^/]+", receiver.url(""), oidc_issuer)
        if "google" in oidc_issuer:
            monkeypatch.setattr("webhooks_admin.settings.admission._GOOGLE_ISSUERS", (issuer,))
        endpoints = {f"{name}_endpoint": receiver.url(f"/{name}") for name in ("authorization", "token", "userinfo")}
        description = endpoints | {
            "issuer": issuer,
            "jwks_uri": receiver.script("/keys", as_json(provider.keys)),
            "scopes_supported": provider.offered,
            "id_token_signing_alg_values_supported": [provider.algorithm],
        }
        receiver.script(f"{URL(issuer).path.rstrip('/')}/.well-known/openid-configuration", as_json(description))
        site = make_site(oidc_issuer=issuer, oidc_client_id="console", oidc_client_secret="hunter2", **settings)
        browser = site.stranger()
        asked = URL(browser.get("/login/oidc", status=303).location).params
        scopes = asked["scope"].split()
        assert "openid" in scopes

        def claims(given):
            hidden = provider.groups_need_scope and "groups" not in scopes
            return {"sub": provider.subject} | {
                name: given[name] for name in given if not (hidden and name == "groups")
            }

        now = int(time.time())
        standard = {"iss": issuer, "aud": "console", "nonce": asked["nonce"], "iat": now, "exp": now + 600}
        key = KEY if provider.algorithm == "RS256" else OctKey.generate_key(256)
        id_token = jwt.encode({"alg": provider.algorithm, "kid": "1"}, standard | claims(provider.id_token), key)
        receiver.script("/token", as_json({"access_token": "a", "token_type": "Bearer", "id_token": id_token}))
        userinfo = provider.userinfo
        receiver.script("/userinfo", respond(userinfo) if isinstance(userinfo, int) else as_json(claims(userinfo)))
        answer = {"code": "c"} if set(scopes) <= set(provider.allowed) else {"error": "invalid_scope"}
        page = browser.get("/login/oidc/callback", answer | {"state": asked["state"]}, status=(303, 403))
        assert browser.is_logged_in() == (page.status_code == 303)
        roles = ["viewer" if one.read_only else "admin" for one in site.engine.rows(Operator)]
        return "" if page.status_code == 303 else words(page), roles

    return log_in


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_recipe_of_the_manual_admits_its_admin_and_no_outsider(log_in, name):
    assert log_in(PROVIDERS[name], **RECIPES[name]) == ("", ["admin"])
    outsider = Imitation(VERIFIED, VERIFIED, "outsider")
    refusal, roles = log_in(replace(outsider, allowed=PROVIDERS[name].allowed), **RECIPES[name])
    assert ("not among those" in refusal, roles) == (True, ["admin"])


def test_the_manual_has_no_other_recipe_and_says_that_none_met_its_provider():
    assert list(RECIPES) == list(PROVIDERS)
    assert "They have not been run against the providers themselves" in " ".join(MANUAL.split())


@pytest.mark.parametrize("status", [401, 503, 200])  # the 200 has no JSON
def test_the_id_token_is_enough_when_userinfo_fails(log_in, status):
    assert log_in(Imitation(ADA | {"groups": ["sre"]}, status), oidc_admins="group:sre") == ("", ["admin"])


@pytest.mark.parametrize("admins", ["group:sre", "ada@example.com"])
@pytest.mark.parametrize("viewers", ["", "group:staff @example.com"])
def test_nobody_is_removed_or_demoted_for_what_userinfo_would_have_said(log_in, admins, viewers):
    lists = {"oidc_admins": admins, "oidc_viewers": viewers}
    thin = VERIFIED if admins == "group:sre" else ADA | {"groups": ["staff"]}
    assert log_in(Imitation(thin, VERIFIED | {"groups": ["sre"]}), **lists) == ("", ["admin"])
    refusal, roles = log_in(Imitation(thin, 503), **lists)
    assert ("userinfo endpoint failed" in refusal, roles) == (True, ["admin"])


def test_somebody_whom_the_id_token_rules_out_is_removed_although_userinfo_fails(log_in):
    lists = {"oidc_admins": "group:sre grace@example.com"}
    assert log_in(Imitation(ADA | {"groups": ["sre"]}, 401), **lists) == ("", ["admin"])
    refusal, roles = log_in(Imitation(ADA | {"groups": []}, 401), **lists)
    assert ("not among those" in refusal, roles) == (True, [])


@pytest.mark.parametrize("name", ["Entra", "authentik"])
def test_a_listed_address_that_is_not_verified_is_told_what_to_use(log_in, name):
    refusal, _ = log_in(PROVIDERS[name], oidc_admins="ada@example.com")
    assert ("group:NAME" in refusal, "email_verified" in refusal, "can add it," in refusal) == (True, True, False)


@pytest.mark.parametrize(
    "instead",
    [{"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "/graph"}}}, {"hasgroups": True}],
)
def test_an_operator_in_too_many_groups_is_refused_by_name_and_kept(log_in, instead):
    lists = {"oidc_admins": f"group:{GROUP_ID}"}
    assert log_in(Imitation(ADA | {"groups": [GROUP_ID]}, ADA), **lists) == ("", ["admin"])
    refusal, roles = log_in(Imitation(ADA | instead, ADA), **lists)
    assert ("too many groups" in refusal, roles) == (True, ["admin"])
    assert log_in(Imitation(VERIFIED | instead), oidc_admins=f"group:{GROUP_ID} @example.com") == ("", ["admin"])


def test_another_claim_or_scope_is_pointed_to_its_setting(log_in):
    assert "check oidc_groups_claim" in log_in(PROVIDERS["Auth0"], oidc_admins="group:platform")[0]
    assert "Set oidc_scopes" in log_in(PROVIDERS["Keycloak"], oidc_admins="group:platform")[0]
    nested = replace(PROVIDERS["Keycloak"], id_token=VERIFIED | {"realm_access": {"roles": ["sre"]}})
    settings = {"oidc_groups_claim": "realm_access.roles", "oidc_scopes": "email, profile"}
    assert log_in(nested, oidc_admins="group:sre", **settings) == ("", ["admin"])


@pytest.mark.parametrize("lack", [{"algorithm": "HS256", "keys": {}}, {"algorithm": "HS256"}, {"keys": {"keys": []}}])
def test_a_provider_without_a_signing_key_is_told_so(log_in, lack):
    refusal, roles = log_in(replace(PROVIDERS["authentik"], **lack), **RECIPES["authentik"])
    assert ("no signing key" in refusal, roles) == (True, [])


def test_a_provider_that_encrypts_its_id_tokens_is_told_so(log_in, monkeypatch):
    header = {"alg": "RSA-OAEP", "enc": "A256CBC-HS512"}
    monkeypatch.setattr(jwt, "encode", lambda _, claims, key: jwe.encrypt_compact(header, json.dumps(claims), key))
    assert "encrypts its ID tokens" in log_in(PROVIDERS["authentik"], **RECIPES["authentik"])[0]


def test_nobody_is_shown_payloads_because_the_provider_left_out_their_support_group(log_in):
    refusal, roles = log_in(Imitation(VERIFIED, 503), oidc_viewers="@example.com", oidc_support="group:desk")
    assert ("userinfo endpoint failed" in refusal, roles) == (True, [])
