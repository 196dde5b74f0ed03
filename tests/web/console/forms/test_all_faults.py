"""A form shows all of its faults after one submission, also several in one field or group."""

import pytest

from tests.support.web.console import fill, marked, on_both_databases
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.plans.editing import update_tenant


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            {"headers": "Host: a\nX-Fine: b\nX Y: c\nX-New: ***\nX-Name: é"},
            {"headers": ["'Host' frames", "is not a header name", "'X-New' has the masked", "'X-Name' must be one"]},
        ),
        ({"headers": "one\nHost: a\ntwo"}, {"headers": ["line 1 has no", "line 3 has no", "'Host' frames"]}),
        ({"event_types": "a*b, fine, c/d"}, {"event_types": ["'a*b' must", "'c/d' must"]}),
        ({"accepted_statuses": "200, 409, 500"}, {"accepted_statuses": ["not 200, 500"]}),
        (
            {"tls_certificate": "a", "tls_key": "b", "tls_ca": "c"},
            {"tls_certificate": ["not a whole"], "tls_key": ["not one whole"], "tls_ca": ["not a whole"]},
        ),
        ({"tls_certificate": "a"}, {"tls_certificate": ["not a whole"], "tls_key": ["is required"]}),
        (
            {"oauth_token_url": "ftp://login.example/"},
            {
                "oauth_token_url": ["must start with"],
                "oauth_client_id": ["is required"],
                "oauth_client_secret": ["is required"],
            },
        ),
    ],
)
def test_every_fault_of_a_field_or_group_is_marked(admin, typed, expected):
    found = marked(fill(admin.get("/endpoints/new?tenant=acme"), status=422, url="https://a.example/", **typed))

    assert set(found) == set(expected)
    assert [part for name, parts in expected.items() for part in parts if found[name].count(part) != 1] == []


def test_a_field_shows_at_most_ten_faults(admin):
    typed = " ".join(f"a/{number}" for number in range(500))

    found = marked(fill(admin.get("/endpoints/new?tenant=acme"), status=422, event_types=typed))

    assert found["event_types"].count("must be one event type") == 10


@on_both_databases
def test_a_taken_uid_is_marked_together_with_other_faults(engine, admin):
    own = engine.add_endpoint(uid="own")
    engine.add_endpoint(uid="taken")
    engine.add_endpoint("globex", uid="theirs")
    engine.do(lifecycle.delete, engine.add_endpoint(uid="deleted"))

    def faults(path, uid):
        return set(marked(fill(admin.get(path), status=422, url="nonsense", uid=uid)))

    for path in ("/endpoints/new?tenant=acme", f"/endpoints/{own}/edit"):
        assert faults(path, " taken ") == {"url", "uid"}
        assert faults(path, "theirs") == faults(path, "deleted") == {"url"}
    assert faults(f"/endpoints/{own}/edit", "own") == {"url"}


def test_a_rate_limit_beyond_the_plan_is_marked_together_with_other_faults(site):
    site.do(update_tenant, "acme", rate_limit_per_minute=100)

    page = fill(site.customer().get("/portal/endpoints/new"), status=422, url="nonsense", rate_limit_per_minute="101")

    assert set(marked(page)) == {"url", "rate_limit_per_minute"}


def test_every_bad_contact_is_marked(site, admin):
    site.do(update_tenant, "acme", name="Acme")
    path = site.app.routes_mapper.get_route("tenant_edit").generate({})

    page = fill(admin.get(path, {"tenant": "acme"}), status=422, contact_emails="ada, fine@acme.test, bo@")

    assert ("'ada'" in marked(page)["contact_emails"], "'bo@'" in marked(page)["contact_emails"]) == (True, True)
