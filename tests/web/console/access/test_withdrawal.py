"""Tests what happens to the API keys and portal links of somebody who stops being an admin."""

from types import SimpleNamespace

import pytest

from tests.support.web.console import fill, marked, on_both_databases, press, words
from webhooks_admin.access import api_keys, operators, portal_links, provider_logins
from webhooks_admin.access.audit import OperatorActor
from webhooks_admin.db.models import ApiKey
from webhooks_admin.settings.admission import Person
from webhooks_admin.web.security import SESSION_COOKIE

PROVIDER = {"oidc_issuer": "https://login.test", "oidc_client_id": "console", "oidc_viewers": "group:support"}
ADA = Person("1", "ada@acme.test", verified=True, groups=("sre", "support"))
FULL, PUBLISH_ONLY, REFUSED = (202, 200), (202, 403), (401, 401)
ACTIONS = pytest.mark.parametrize(("action", "typed"), [("Remove", {}), ("Change role", {"role": "read-only"})])


@pytest.fixture
def with_admins(make_site):
    """Provide the installation as it is after a restart with the given `oidc_admins`. No OpenID provider runs."""
    return lambda admins, **settings: make_site(**PROVIDER | {"oidc_admins": admins} | settings)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def with_session(site, token):
    browser = site.stranger()
    browser.set_cookie(SESSION_COOKIE, token)
    return browser


def make_key(browser, name="billing", **fields):
    return words(fill(browser.get("/keys/new"), status=200, name=name, **fields), "#value")


def make_things(site, browser):
    """Create an API key, a portal link, and a second portal link that is made by the key."""
    endpoint_id, key = site.engine.add_endpoint("acme"), make_key(browser)
    link = words(fill(browser.get("/tenants/portal-link"), status=200, tenant="acme"), "#value")
    keys_link = site.stranger().post_json("/api/v1/tenants/acme/portal-links", {}, headers=bearer(key)).json["url"]
    return SimpleNamespace(endpoint_id=endpoint_id, key=key, link=link, keys_link=keys_link)


def made_by_ada(site):
    token = provider_logins.log_in(site.store, ADA)[1]
    return token, make_things(site, with_session(site, token))


def what_works(site, things):
    """Return the HTTP statuses of publishing and of reading a secret with the key, and whether each link opens."""
    client, headers, message = site.stranger(), bearer(things.key), {"event_type": "invoice.paid", "payload": {}}
    published = client.post_json("/api/v1/tenants/acme/messages", message, headers=headers, status="*")
    secret = client.get(f"/api/v1/tenants/acme/endpoints/{things.endpoint_id}/secret", headers=headers, status="*")
    opens = [client.get(link, status=(303, 403)).status_code == 303 for link in (things.link, things.keys_link)]
    return (published.status_code, secret.status_code), *opens


@on_both_databases
@ACTIONS
@pytest.mark.parametrize(("choice", "left"), [("revoke", (REFUSED, False, False)), ("keep", (FULL, False, True))])
def test_taking_an_admins_rights_needs_a_choice_about_their_keys(site, admin, action, typed, choice, left):
    things, others_key = make_things(site, site.operator("colleague")), make_key(admin, "reports")
    question = press(admin.get("/operators"), action)
    assert "billing" in words(question, "#keys")
    assert "reports" not in words(question)

    undecided = fill(question, status=422, **typed)
    assert "revoke or keep" in marked(undecided)["keys"]
    assert what_works(site, things) == (FULL, True, True)
    fill(undecided, keys=choice)

    assert what_works(site, things) == left
    assert api_keys.authenticate(site.store, others_key).restricted is False
    assert "for an admin to keep" not in admin.get("/")
    assert "by colleague (console)" in words(admin.get("/keys"), "tbody")


@ACTIONS
def test_a_choice_does_not_cover_a_key_that_was_made_while_its_page_was_open(site, admin, action, typed):
    colleague = site.operator("colleague")
    make_key(colleague)
    question = press(admin.get("/operators"), action)
    make_key(colleague, "just in time")

    again = fill(question, status=422, keys="keep", **typed)

    assert "while this page was open" in marked(again)["keys"]
    assert "just in time" in words(again, "#keys")
    fill(again, keys="revoke")
    assert [bool(key.revoked_at) for key in site.engine.rows(ApiKey)] == [True, True]


def test_links_stay_ended_for_somebody_who_is_made_an_admin_again(site, admin):
    things = make_things(site, site.operator("colleague"))
    fill(press(admin.get("/operators"), "Change role"), role="read-only", keys="keep")
    fill(press(admin.get("/operators"), "Change role"), role="admin")

    assert what_works(site, things) == (FULL, False, True)


def test_what_a_request_makes_while_its_sender_is_being_removed_gives_them_nothing(site):
    actor = OperatorActor("console", "colleague", site.operator("colleague").operator.id)
    site.do(operators.remove_operator, "colleague")

    with site.store.write(actor) as tx:
        key, link = api_keys.create_key(tx, "late")[1], portal_links.create_link(tx, "acme")[1]

    assert api_keys.authenticate(site.store, key).restricted
    assert site.do(portal_links.live_link_for, link) is None


@on_both_databases
def test_somebody_dropped_from_the_settings_loses_everything_without_logging_in_again(with_admins, clock):
    before = with_admins("ada@acme.test")
    token, things = made_by_ada(before)
    assert what_works(before, things) == (FULL, True, True)

    after = with_admins("grace@acme.test")

    assert "You have read-only access" in with_session(after, token).get("/keys/new", status=403)
    assert what_works(after, things) == (PUBLISH_ONLY, False, False)
    clock.advance(1)  # a process with the old settings also sees the change, once its cache expires
    assert what_works(before, things) == (PUBLISH_ONLY, False, False)


def test_the_settings_decide_at_every_request_even_over_a_login_at_a_process_that_has_others(with_admins):
    stricter, laxer = with_admins("grace@acme.test", oidc_viewers=""), with_admins("group:sre")
    token, things = made_by_ada(laxer)

    assert not with_session(stricter, token).is_logged_in()
    assert what_works(stricter, things) == (PUBLISH_ONLY, False, False)
    assert "No access" in words(stricter.operator().get("/operators"), "tbody")

    provider_logins.log_in(stricter.store, Person("2", "grace@acme.test", verified=True))
    token = provider_logins.log_in(laxer.store, Person("2", "grace@acme.test", verified=True, groups=("support",)))[1]
    with_session(laxer, token).get("/keys/new", status=403)
    with_session(stricter, token).get("/keys/new", status=200)


def test_a_process_without_single_sign_on_honours_no_such_admin_and_does_no_lasting_harm(with_admins, make_site):
    site = with_admins("group:sre")
    things = made_by_ada(site)[1]

    assert what_works(make_site(), things) == (PUBLISH_ONLY, False, False)
    assert what_works(site, things) == (FULL, True, True)


@on_both_databases
@pytest.mark.parametrize("groups_now", [("support",), ()], ids=["made read-only", "removed"])
def test_a_key_waits_for_an_admin_after_the_provider_took_its_makers_right(with_admins, groups_now):
    site = with_admins("group:sre")
    admin, things = site.operator(), made_by_ada(site)[1]
    demoted = Person(ADA.subject, ADA.address, verified=True, groups=groups_now)
    if groups_now:
        provider_logins.log_in(site.store, demoted)
    else:
        with pytest.raises(provider_logins.NotAdmitted):
            provider_logins.log_in(site.store, demoted)
    assert what_works(site, things) == (PUBLISH_ONLY, False, False)

    provider_logins.log_in(site.store, ADA)
    assert what_works(site, things) == (PUBLISH_ONLY, False, False)
    overview = admin.get("/")
    assert "1 API key waits for an admin" in words(overview)
    question = press(press(overview, "Review keys"), "Keep")
    second_tab = admin.get(question.request.path)
    assert "made by ada@acme.test (console)" in words(question)
    listing = press(question, "Keep key")

    assert what_works(site, things) == (FULL, False, False)
    assert "Made by ada@acme.test (console), kept by admin (console)" in words(listing, "tbody")
    assert "for an admin to keep" not in admin.get("/")
    assert "is not restricted" in fill(second_tab, status=409)
    assert all(told in words(admin.get("/audit")) for told in ("key restricted billing", "key kept billing"))


def test_a_kept_key_stays_kept_over_a_restart_and_waits_again_if_its_maker_regains_and_loses_the_right(with_admins):
    things = made_by_ada(with_admins("group:sre"))[1]
    admin = with_admins("group:other").operator()
    press(press(admin.get("/keys"), "Keep"), "Keep key")
    assert what_works(with_admins("group:other"), things)[0] == FULL

    with_admins("group:sre")

    assert what_works(with_admins("group:other"), things)[0] == PUBLISH_ONLY


def test_a_restricted_key_gains_nothing_by_it(with_admins):
    site = with_admins("group:sre")
    reader = make_key(with_session(site, provider_logins.log_in(site.store, ADA)[1]), scope="read")

    site = with_admins("group:other")

    site.stranger().post_json("/api/v1/tenants/acme/messages", {}, headers=bearer(reader), status=403)
    site.stranger().get("/metrics", headers=bearer(reader), status=403)
    assert "no longer an admin" in site.stranger().get("/api/v1/tenants", headers=bearer(reader), status=403)
