"""Tests the console's pages for operators and API keys."""

import pytest

from tests.support.waiting import wait_for
from tests.support.web.console import PASSWORD, fill, marked, on_both_databases, press, twice, words


def test_a_new_operator_can_log_in_and_is_read_only_unless_another_role_is_chosen(site, admin):
    form = press(admin.get("/operators"), "Add operator")
    listing = fill(form, name=" Support ", **twice("eight chars")).follow()

    assert "support Read-only" in words(listing, "tbody")
    support = site.stranger()
    support.log_in("support", "eight chars")
    support.get("/operators/new", status=403)


@pytest.mark.parametrize(
    ("name", "password", "field"),
    [("support", "short", "password"), ("ADMIN", "long enough", "name")],
)
def test_a_refused_operator_keeps_the_name_but_not_the_password(admin, name, password, field):
    page = fill(admin.get("/operators/new"), status=422, name=name, role="read-only", **twice(password))

    assert list(marked(page)) == [field]
    assert [page.forms["form"][typed].value for typed in ("name", "password", "role")] == [name, "", "read-only"]


@on_both_databases
@pytest.mark.parametrize(("action", "typed"), [("Remove", {}), ("Set password", twice("a new password"))])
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


def test_every_new_password_is_typed_twice(site, admin):
    forms = {
        "/operators/new": {"name": "support"},
        f"/operators/{site.operator('colleague').operator.id}/password": {},
        "/password": {"current": PASSWORD},
    }
    before = site.everything_stored("login_failures")

    for path, others in forms.items():
        page = fill(admin.get(path), status=422, password="a new password", password_again="a new passwrod", **others)
        assert list(marked(page)) == ["password_again"]
    assert site.everything_stored("login_failures") == before


@on_both_databases
def test_a_changed_role_counts_at_once_and_nobody_changes_their_own(site, admin):
    colleague = site.operator("colleague")

    listing = fill(press(admin.get("/operators"), "Change role"), role="read-only").follow()

    assert "colleague Read-only" in words(listing, "tbody")
    colleague.get("/operators/new", status=403)
    assert "Operator role changed colleague (read-only)" in words(admin.get("/audit"))
    admin.post(f"/operators/{admin.operator.id}/role", {"csrf_token": admin.csrf_token}, status=422)


@pytest.mark.parametrize(("path", "others"), [("/keys/new", {"name": "billing"}), ("/tenants/portal-link", {})])
def test_a_mistyped_tenant_is_questioned_and_a_new_one_has_to_be_called_new(site, admin, path, others):
    site.publish("acme-corp")
    before = site.everything_stored()

    for typo in ("acme-crop", "Acme-Corp", "cme-corp"):
        assert "Did you mean acme-corp?" in marked(fill(admin.get(path), status=422, tenant=typo, **others))["tenant"]
    questioned = fill(admin.get(path), status=422, tenant="globex", **others)

    assert site.everything_stored() == before
    assert words(fill(questioned, status=200, new_tenant=True), "#value")
    assert words(fill(admin.get(path), status=200, tenant="acme-corp", **others), "#value")


def test_a_key_made_with_a_scope_is_held_to_it_and_the_list_shows_its_last_use(site, admin):
    form = admin.get("/keys/new")
    refused = fill(form, status=422, name="prometheus", scope="metrics", tenant="acme", new_tenant=True)
    assert "cannot go with a tenant" in marked(refused)["scope"]
    bearer = {"Authorization": f"Bearer {words(fill(refused, status=200, tenant=''), '#value')}"}
    assert "Metrics only All tenants Live No use seen" in words(admin.get("/keys"), "tbody")

    admin.get("/metrics", headers=bearer, status=200)
    admin.get("/api/v1/tenants", headers=bearer, status=403)
    site.store.tally.write()
    assert "No use seen" not in words(admin.get("/keys"), "tbody")


def test_an_api_key_is_shown_once_and_works_until_it_is_revoked(admin, clock):
    shown = fill(press(admin.get("/keys"), "Create key"), status=200, name="billing", tenant=" acme ", new_tenant=True)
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


def test_an_admin_adds_a_support_operator_and_changes_their_role(site, admin):
    fill(admin.get("/operators/new"), name="sam", role="support", **twice("a long password"))
    sam = site.stranger()
    sam.log_in("sam")
    assert words(sam.get("/"), ".who .tag") == "Support"

    form = press(admin.get("/operators"), "Change role")
    assert form.forms["form"]["role"].value == "support"
    fill(form, role="read-only")
    assert words(sam.get("/"), ".who .tag") == "Read-only"
