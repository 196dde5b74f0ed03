"""Tests that the values typed into a form survive the end of a session or a portal link."""

from datetime import timedelta

import pytest

from tests.support.event_types import save_event_type
from tests.support.web.console import PASSWORD, fill, on_both_databases, press, words
from tests.support.web.forms import filled_in, walk
from webhooks_admin.access import portal_links, sessions
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import editing
from webhooks_admin.web.console.forms.typed_secrets import PLACEHOLDER

TYPED = {"url": "http://127.0.0.1/typed", "description": "Größe\n" * 300 + ".", "headers": "X-Token: typed-secret"}


def end_session(site, visitor):
    site.do(sessions.end, visitor.cookies["webhooks_session"])


def typed_in(page):
    return {name: page.forms["form"][name].value for name in TYPED}


def test_every_form_that_is_sent_after_its_session_changes_nothing_and_comes_back_after_the_login(site):
    restored = set()
    for name, visitor, path, _ in walk(site, "console"):
        page = visitor.get(path, status="*")
        if not (form := filled_in(page)):
            continue
        texts = [field["name"] for field in page.html.select("#form input[type=text], #form textarea")]
        for field in texts:
            form[field] = f"typed {field}"
        end_session(site, visitor)
        before = site.everything_stored("form_records")

        login = form.submit(status=303).follow()

        assert "Your session had ended, so nothing was changed" in words(login), name
        assert site.everything_stored("form_records") == before, name
        back = fill(login, name=visitor.operator.name, password=PASSWORD).follow()
        assert back.request.path == page.request.path, name
        assert [back.forms["form"][field].value for field in texts] == [
            PLACEHOLDER if field in ("tls_key", "oauth_client_secret") else f"typed {field}" for field in texts
        ], name
        assert "a new password" not in back
        restored |= {name} if texts else set()
    assert restored > {"console.endpoint_new", "console.event_type_edit", "console.api_key_new"}


@on_both_databases
def test_a_draft_is_kept_encrypted_and_handed_once_to_its_owner_alone(site, engine, admin):
    site.do(save_event_type, "invoice.paid")
    site.operator("colleague")
    form = admin.get("/endpoints/new?tenant=acme")
    end_session(site, admin)
    login = fill(form, listed_types=True, **TYPED).follow()
    assert "typed-secret" not in repr(site.everything_stored()) + repr(admin.cookies)

    assert "typed" not in fill(login, name="colleague", password=PASSWORD).follow()
    admin.log_in("admin")
    restored = admin.get(form.request.path_qs)

    assert typed_in(restored) == TYPED
    assert "typed" not in admin.get(form.request.path_qs)
    fill(restored)
    assert [endpoint.event_types for endpoint in engine.rows(Endpoint)] == [["invoice.paid"]]


def test_a_form_from_before_a_new_login_comes_back_and_is_still_held_to_what_it_had_shown(site, engine, admin):
    endpoint_id = engine.add_endpoint()
    form = admin.get(f"/endpoints/{endpoint_id}/edit")
    admin.log_in("admin")
    engine.do(editing.update_endpoint, endpoint_id, key_id="theirs")

    restored = fill(form, **TYPED).follow()

    assert typed_in(restored) == TYPED
    assert "It has not been saved" in words(restored)
    assert fill(restored, status=409).forms["form"]["key_id"].value == "theirs"


@pytest.mark.parametrize(("tenant", "comes_back"), [("acme", True), ("globex", False)])
def test_a_customers_draft_comes_back_with_a_new_link_of_the_same_tenant(site, clock, tenant, comes_back):
    customer = site.customer("acme", lifetime=timedelta(minutes=5))
    form = press(customer.get("/portal/endpoints"), "Add endpoint")
    clock.advance(minutes=5)
    assert "What you typed is kept" in words(fill(form, status=403, **TYPED))

    entered = customer.get("/portal/enter", {"token": site.do(portal_links.create_link, tenant)[1]}).follow()

    assert (typed_in(press(entered, "Add endpoint")) == TYPED) == comes_back


def test_a_previewed_period_comes_back_too(site, engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    preview = admin.get(f"/endpoints/{endpoint_id}/redeliver?since=2026-11-01")
    end_session(site, admin)

    back = fill(fill(preview).follow(), name="admin", password=PASSWORD).follow()

    assert back.forms["form"]["since"].value == preview.forms["form"]["since"].value


def test_a_form_that_we_did_not_draw_for_an_operator_leaves_no_draft(site):
    customers = site.customer().get("/portal/endpoints/new").forms["form"]["form_id"].value
    before = site.everything_stored()

    for form_id in ("", "made up", customers):
        answer = site.stranger().post("/endpoints/new", {"form_id": form_id, **TYPED}, status=303)
        assert "Set-Cookie" not in answer.headers
    assert site.everything_stored() == before
