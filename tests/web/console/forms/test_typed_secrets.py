"""A private key or client secret that was typed is not drawn back, and is saved all the same."""

import pytest
import trustme

from tests.support.network.certificates import identity
from tests.support.web.console import fill, marked
from webhooks_admin.endpoints import editing
from webhooks_admin.web.console.forms.typed_secrets import PLACEHOLDER

TLS = identity(trustme.CA(), "shop")
OAUTH = {"oauth_token_url": "https://login.example/", "oauth_client_id": "shop", "oauth_client_secret": "hunter2"}
APART = {"tls_certificate": TLS["certificate"], "tls_key": TLS["key"], **OAUTH}
IN_ONE_FILE = {"tls_certificate": TLS["key"] + TLS["certificate"], **OAUTH}


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint()


def stored(engine, endpoint_id):
    return engine.store.vault.unseal(endpoint_id, engine.endpoint(endpoint_id).sealed)


def shows_a_secret(page):
    return TLS["key"].splitlines()[1] in page or "hunter2" in page


@pytest.mark.parametrize("typed", [APART, IN_ONE_FILE])
def test_a_typed_secret_passes_an_error_a_preview_and_a_colleagues_change_unseen(engine, admin, endpoint_id, typed):
    refused = fill(admin.get(f"/endpoints/{endpoint_id}/edit"), status=422, timeout="soon", **typed)
    refused.forms["form"]["timeout"] = ""
    previewed = refused.forms["form"].submit("preview", value="try")
    engine.do(editing.update_endpoint, endpoint_id, description="Theirs")
    stale = fill(previewed, status=409)

    fill(stale)

    assert [shows_a_secret(page) for page in (refused, previewed, stale)] == [False] * 3
    secrets = stored(engine, endpoint_id)
    assert (secrets.tls.certificate, secrets.oauth.client_secret) == (TLS["certificate"], "hunter2")


def test_a_draft_keeps_a_typed_secret_unseen(engine, admin, endpoint_id, clock):
    form = admin.get(f"/endpoints/{endpoint_id}/edit")
    clock.advance(days=15)
    login = fill(form, **APART).location

    restored = admin.log_in("admin", path=login).follow()
    fill(restored)

    assert not shows_a_secret(restored)
    assert stored(engine, endpoint_id).oauth.client_secret == "hunter2"


def test_a_kept_secret_can_be_typed_over_and_a_broken_key_is_not_shown_either(engine, admin, endpoint_id):
    cut_short = APART | {"tls_key": TLS["key"].partition("\n")[2]}
    page = fill(admin.get(f"/endpoints/{endpoint_id}/edit"), status=422, **cut_short)
    assert (list(marked(page)), shows_a_secret(page)) == (["tls_key"], False)

    fill(page, tls_key=TLS["key"], oauth_client_secret="another")

    assert stored(engine, endpoint_id).oauth.client_secret == "another"


def test_a_kept_secret_fits_no_other_form_and_the_placeholder_is_never_saved(engine, admin, endpoint_id):
    page = fill(admin.get(f"/endpoints/{endpoint_id}/edit"), status=422, timeout="soon", **OAUTH)
    fields = dict(page.forms["form"].submit_fields()) | {"timeout": "", "shown": ""}
    assert fields["oauth_client_secret"] == PLACEHOLDER
    fields = {name: value for name, value in fields.items() if not name.startswith("__")}

    elsewhere = admin.post(f"/endpoints/{engine.add_endpoint()}/edit", fields, status=422)

    assert list(marked(elsewhere)) == ["oauth_client_secret"]
