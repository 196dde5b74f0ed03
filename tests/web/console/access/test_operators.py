"""Operators and API keys."""

import pytest

from tests.support.console import fill, marked, on_both_databases, press, words
from tests.support.waiting import wait_for


def test_a_new_operator_can_log_in_with_the_chosen_role(site, admin):
    form = press(admin.get("/operators"), "Add operator")
    listing = fill(form, name=" Support ", password="eight chars", role="read-only").follow()

    assert "support Read-only" in words(listing, "tbody")
    support = site.stranger()
    support.log_in("support", "eight chars")
    support.get("/operators/new", status=403)


@pytest.mark.parametrize(
    ("name", "password", "field"),
    [("support", "short", "password"), ("ADMIN", "long enough", "name")],
)
def test_a_refused_operator_keeps_the_name_but_not_the_password(admin, name, password, field):
    page = fill(admin.get("/operators/new"), status=422, name=name, password=password, role="read-only")

    assert list(marked(page)) == [field]
    assert [page.forms["form"][typed].value for typed in ("name", "password", "role")] == [name, "", "read-only"]


@on_both_databases
@pytest.mark.parametrize(("action", "typed"), [("Remove", {}), ("Set password", {"password": "a new password"})])
def test_removal_and_a_new_password_end_the_operators_sessions(site, admin, action, typed):
    colleague = site.operator("colleague")
    question = press(admin.get("/operators"), action)
    assert colleague.is_logged_in()

    fill(question, **typed)

    assert not colleague.is_logged_in()
    assert admin.is_logged_in()


def test_an_admin_cannot_remove_themselves_or_skip_their_current_password(admin):
    own, token = f"/operators/{admin.operator.id}", {"csrf_token": admin.csrf_token}

    assert "cannot remove yourself" in admin.post(f"{own}/remove", token, status=422)
    assert admin.post(f"{own}/password", {**token, "password": "a new one"}).location == "http://localhost/password"
    assert admin.is_logged_in()


def test_an_api_key_is_shown_once_and_works_until_it_is_revoked(admin, clock):
    shown = fill(press(admin.get("/keys"), "Create key"), status=200, name="billing", tenant=" acme ")
    key = words(shown, "#value")
    bearer = {"Authorization": f"Bearer {key}"}

    listing = admin.get("/keys")
    assert key not in listing
    assert "acme Live" in words(listing, "tbody")
    admin.get("/api/v1/tenants/acme/endpoints", headers=bearer, status=200)
    admin.get("/api/v1/tenants/globex/endpoints", headers=bearer, status=404)

    assert "Revoked" in words(press(press(listing, "Revoke"), "Revoke key"), "tbody")
    clock.advance(2)
    wait_for(lambda: admin.get("/api/v1/tenants/acme/endpoints", headers=bearer, status="*").status_code == 401)
