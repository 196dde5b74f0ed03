"""Reloading a page that shows a secret shows it again only while that secret is in force."""

import pytest

from tests.support.web.console import words
from tests.support.web.forms import filled_in, hidden_fields
from webhooks_admin.access import api_keys, portal_links, pull_tokens
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import creating, editing, signing_keys


def check_reloads(reload, end_the_secret):
    secret = words(reload(200), "#value")
    assert len(secret) > 30
    assert words(reload(200), "#value") == secret

    end_the_secret()

    page = reload(409)
    assert "has since been replaced or ended" in words(page)
    assert secret not in page


def reloading_button(visitor, path):
    fields = hidden_fields(visitor)
    return lambda status: visitor.post(path, fields, status=status)


def reloading_form(visitor, path):
    form = filled_in(visitor.get(path))
    return lambda status: form.submit(status=status)


@pytest.mark.parametrize(
    ("service", "options"), [(signing_keys.rotate_secret, {}), (editing.update_endpoint, {"signing": "ed25519"})]
)
def test_a_revealed_secret_is_not_shown_again_after_it_was_replaced(site, engine, admin, service, options):
    endpoint_id = engine.add_endpoint()

    check_reloads(
        reloading_button(admin, f"/endpoints/{endpoint_id}/secret"), lambda: engine.do(service, endpoint_id, **options)
    )


def test_a_new_key_is_not_shown_again_after_it_was_revoked(site, admin):
    check_reloads(reloading_form(admin, "/keys/new"), lambda: site.do(api_keys.revoke_key, "a-new-name"))


def test_a_new_link_is_not_shown_again_after_it_was_ended(site, engine, admin):
    engine.add_endpoint()
    path = site.app.routes_mapper.get_route("portal_link").generate({})

    check_reloads(reloading_form(admin, path), lambda: site.do(portal_links.end_links, "acme"))


def test_a_pull_token_is_not_shown_again_after_it_was_replaced(site, engine, admin):
    def replace():
        for endpoint in engine.rows(Endpoint):
            engine.do(pull_tokens.rotate, endpoint.id)

    endpoint = site.do(creating.create_endpoint, "acme", kind="pull")
    path = site.app.routes_mapper.get_route("endpoint_pull_token").generate({"area": "", "id": endpoint.id})

    check_reloads(reloading_button(admin, path), replace)
    check_reloads(reloading_form(admin, "/endpoints/new?kind=pull"), replace)
