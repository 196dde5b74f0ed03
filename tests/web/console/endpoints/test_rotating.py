"""Tests rotating an endpoint's signing secret to the secret that it already has."""

from base64 import b64encode
from datetime import timedelta

import pytest

from tests.support.web.console import fill, marked, words
from webhooks_admin.access import api_keys
from webhooks_admin.endpoints import signing_keys, upserting

OLD, CURRENT = ("whsec_" + b64encode(letter * 32).decode() for letter in (b"a", b"b"))


@pytest.fixture
def endpoint_id(engine):
    """Provide an endpoint whose previous secret has a week of its grace period left."""
    endpoint_id = engine.add_endpoint(secret=OLD)
    engine.do(signing_keys.rotate_secret, endpoint_id, CURRENT, timedelta(days=7))
    return endpoint_id


@pytest.fixture
def keys(site, engine, endpoint_id, clock):
    """Return the first letters of the stored signing keys, and the remaining minutes of the grace period."""

    def read():
        endpoint = engine.endpoint(endpoint_id)
        secrets = site.store.vault.unseal(endpoint_id, endpoint.sealed)
        letters = b"".join(key[:1] for key in (secrets.key, secrets.previous_key) if key)
        return letters, endpoint.grace_ends_at and round((endpoint.grace_ends_at - clock.now) / timedelta(minutes=1))

    return read


@pytest.mark.parametrize("grace", ["0", ""])
def test_the_console_ends_the_running_grace_and_does_not_claim_a_new_secret(admin, endpoint_id, keys, grace):
    path = f"/endpoints/{endpoint_id}/rotate-secret"

    notice = words(fill(admin.get(path), secret=CURRENT, grace=grace, cut_short=True).follow(), ".notice")

    assert ("The grace has ended" in notice, "rotated" in notice, keys()) == (True, False, (b"b", None))
    assert "is the current one" in marked(fill(admin.get(path), status=422, secret=CURRENT))["secret"]


def test_the_api_shortens_or_ends_the_grace_and_a_retried_call_leaves_it(site, endpoint_id, keys, clock):
    authorization = {"Authorization": f"Bearer {site.do(api_keys.create_key, 'billing')[1]}"}

    def rotate(**body):
        path = f"/api/v1/tenants/acme/endpoints/{endpoint_id}/rotate-secret"
        answer = site.stranger().post_json(path, {"secret": CURRENT, **body}, headers=authorization)
        assert answer.json == {"secret": CURRENT}
        return keys()

    clock.advance(days=1)
    assert rotate(grace=7 * 86400) == rotate() == (b"ba", 6 * 24 * 60)
    assert rotate(grace=60) == (b"ba", 1)
    assert rotate(grace=0) == rotate(grace=60) == (b"b", None)


def test_a_repeated_put_or_import_leaves_the_grace(site, endpoint_id, keys):
    site.do(upserting.put_endpoint, "acme", endpoint_id, {"secret": CURRENT}, enabled=True)
    assert keys() == (b"ba", 7 * 24 * 60)
