import csv
from datetime import timedelta

import pytest
import trustme

from tests.support.engine import fault, reply
from tests.support.network.certificates import ca_of, identity
from tests.support.web.console import fill, marked, words
from webhooks_admin.db.models import AuditEntry, Endpoint
from webhooks_admin.endpoints import editing
from webhooks_admin.installation import workers
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome

AUTHORITY = trustme.CA()
TLS = identity(AUTHORITY, "<b>shop")
OAUTH = {"token_url": "https://login.example/token", "client_id": "shop", "client_secret": "hunter2"}
TYPED = {
    **{f"tls_{part}": pem.replace("\n", "\r\n") for part, pem in {**TLS, "ca": ca_of(AUTHORITY)}.items()},
    **{f"oauth_{part}": value for part, value in OAUTH.items()},
    "timeout": " 2.5 s ",
    "accepted_statuses": "409;302, ",
    "signing": "github",
    "signature_header": "X-Shop",
}


@pytest.fixture(params=["console", "portal"])
def area(request, site, admin):
    """Provide a visitor and the path prefix of that visitor's pages."""
    return (admin, "") if request.param == "console" else in_portal(site)


def in_portal(site):
    customer = site.customer()
    return customer, customer.home.removesuffix("/endpoints/new")


def open_headings(page):
    return len(page.html.select("#form details[open]")), len(page.html.select("#form details"))


def secrets_of(engine, endpoint_id):
    return engine.store.vault.unseal(endpoint_id, engine.endpoint(endpoint_id).sealed)


def test_the_options_are_folded_away_until_they_are_used_and_their_secrets_are_never_shown(engine, area):
    visitor, root = area
    form = visitor.get(f"{root}/endpoints/new?tenant=acme")
    assert open_headings(form) == (0, 5)
    page = fill(form, url="https://a.example/", **TYPED).follow()

    [endpoint] = engine.rows(Endpoint)
    for fact in ("2.5 s", "2xx, 302, 409", "X-Shop", "CN=\\<b\\>shop", "Valid until 3000-01-01", OAUTH["token_url"]):
        assert fact in words(page)
    form = visitor.get(f"{root}/endpoints/{endpoint.id}/edit")
    assert open_headings(form) == (4, 5)
    assert not any(secret in shown for secret in ("PRIVATE KEY", "hunter2") for shown in (page, form))

    before = secrets_of(engine, endpoint.id)
    fill(form)
    assert secrets_of(engine, endpoint.id) == before
    assert engine.rows(AuditEntry, AuditEntry.action == "endpoint.updated") == []


def test_emptying_the_visible_fields_turns_the_options_off(engine, admin):
    endpoint_id = engine.add_endpoint(tls=TLS, oauth=OAUTH, timeout=5, accepted_statuses=[409])
    emptied = ("tls_certificate", "oauth_token_url", "oauth_client_id", "timeout", "accepted_statuses")
    fill(admin.get(f"/endpoints/{endpoint_id}/edit"), **dict.fromkeys(emptied, ""))
    endpoint, secrets = engine.endpoint(endpoint_id), secrets_of(engine, endpoint_id)
    assert (secrets.tls, secrets.oauth, endpoint.timeout, endpoint.accepted_statuses) == (None, None, None, ())


def test_each_fault_is_marked_at_its_own_field(admin):
    wrong = {"tls_key": identity(AUTHORITY)["key"], "oauth_client_id": "", "timeout": "2m", "accepted_statuses": "4O9"}
    page = fill(admin.get("/endpoints/new?tenant=acme"), status=422, url="https://a.example/", **TYPED | wrong)
    assert set(marked(page)) == set(wrong)
    assert marked(page)["tls_key"].startswith("Private key: does not fit")


def test_a_new_host_needs_the_key_and_the_client_secret_typed_again(engine, area):
    visitor, root = area
    endpoint_id = engine.add_endpoint(url="https://a.example/", tls=TLS, oauth=OAUTH)
    page = fill(visitor.get(f"{root}/endpoints/{endpoint_id}/edit"), status=422, url="https://b.example/")
    assert set(marked(page)) == {"tls_key", "oauth_client_secret"}
    fill(page, tls_key=TLS["key"], oauth_client_secret="hunter2")
    assert engine.endpoint(endpoint_id).url == "https://b.example/"


def test_a_customer_cannot_take_more_time_than_was_granted(site, engine):
    customer, root = in_portal(site)
    usual, granted = engine.add_endpoint(), engine.add_endpoint(timeout=30)
    for endpoint_id, too_long, allowed in [(usual, "11", "10"), (usual, "61", "1"), (granted, "31", "30")]:
        page = fill(customer.get(f"{root}/endpoints/{endpoint_id}/edit"), status=422, timeout=too_long)
        assert marked(page)["timeout"] == f"Timeout: can be {30 if endpoint_id == granted else 10} s at most here."
        fill(page, timeout=allowed)
        assert engine.endpoint(endpoint_id).timeout == int(allowed)


def test_the_page_warns_a_month_before_the_certificate_expires(site, engine):
    expiring = identity(AUTHORITY, not_after=engine.clock.now + timedelta(days=31))
    path = f"/endpoints/{engine.add_endpoint(tls=expiring)}"
    for days, warning in [
        (0, ""),
        (2, "The client certificate expires soon"),
        (30, "The client certificate has expired"),
    ]:
        engine.clock.advance(days=days)
        customer, root = in_portal(site)
        assert words(customer.get(root + path), ".banner h2") == warning


def test_history_shows_the_url_and_the_headers_of_its_own_time(engine, area):
    visitor, root = area
    endpoint_id = engine.add_endpoint(url="https://me:hunter2@old.example/in", headers={"X-Key": "hunter2"})
    delivery_id = engine.publish()
    engine.run(reply(500))
    engine.do(editing.update_endpoint, endpoint_id, url="https://new.example/in", headers={})

    page = visitor.get(f"{root}/deliveries/{delivery_id}")
    sent = page.html.select_one("[aria-label=Request]").text.splitlines()
    assert sent[0] == "POST https://***@old.example/in"
    assert {"X-Key: ***", "Authorization: Basic ***", "webhook-signature: ***"} < set(sent)
    assert "hunter2" not in page
    assert "old.example/in" in words(visitor.get(f"{root}/attempts"), "tbody")
    [row] = csv.DictReader(visitor.get(f"{root}/attempts.csv").body.decode("utf-8-sig").splitlines())
    assert row["url"] == "https://***@old.example/in"


def test_a_customer_sees_what_their_token_server_answered_but_not_our_network(site, engine):
    customer, root = in_portal(site)
    engine.add_endpoint(oauth=OAUTH)
    for message, shown in [
        ('The token server answered 401 with the error "invalid_client"', True),
        ("10.1.2.3", False),
    ]:
        delivery_id = engine.publish()
        engine.run(Outcome(ErrorCode.OAUTH, message))
        page = customer.get(f"{root}/deliveries/{delivery_id}")
        assert (message in words(page)) is shown
        assert not page.html.select("[aria-label=Request]")


def test_the_overview_counts_the_proxys_failures_as_ours(site, engine, admin):
    engine.add_endpoint()
    engine.publish()
    engine.run(fault("proxy"))
    with site.store.write() as tx:
        workers.beat(tx, "worker", in_flight=0)
    assert "Problem in this service" in words(admin.get("/"), ".banner")
    assert "proxy" in words(admin.get("/"), ".banner")
