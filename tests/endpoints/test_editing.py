from base64 import b64encode
from datetime import timedelta

import pytest
import trustme

from tests.support.engine import Engine, about
from tests.support.network.certificates import identity
from webhooks_admin.access import audit_log
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.endpoints.editing import update_endpoint
from webhooks_admin.endpoints.signing_keys import reveal_secret, rotate_secret
from webhooks_admin.errors import Invalid

OLD_KEY, NEW_KEY = b"o" * 24, b"n" * 24
OLD, NEW = (f"whsec_{b64encode(key).decode()}" for key in (OLD_KEY, NEW_KEY))


@pytest.fixture
def engine(store):
    return Engine(store)


def secrets_of(engine, endpoint_id):
    return engine.store.vault.unseal(endpoint_id, engine.endpoint(endpoint_id).sealed)


def test_masked_values_that_are_sent_back_keep_the_real_ones(engine):
    endpoint_id = engine.add_endpoint(url="https://me:pw@a.example/1", headers={"X-Token": "t", "X-Old": "o"})
    engine.do(update_endpoint, endpoint_id, url="https://***@a.example/2", headers={"x-token": "***", "X-New": "n"})
    secrets = secrets_of(engine, endpoint_id)
    assert (secrets.userinfo, secrets.headers) == ("me:pw", {"x-token": "t", "X-New": "n"})


def test_a_mask_carries_no_credentials_to_another_host_or_header(engine):
    endpoint_id = engine.add_endpoint(url="https://me:pw@a.example/", headers={"X-Token": "t"})
    with pytest.raises(Invalid, match="type them again"):
        engine.do(update_endpoint, endpoint_id, url="https://***@b.example/")
    with pytest.raises(Invalid, match="give the real one"):
        engine.do(update_endpoint, endpoint_id, headers={"X-Other": "***"})


def test_the_log_names_what_changed_and_holds_no_secret(engine, store):
    endpoint_id = engine.add_endpoint(url="https://me:pw@a.example/private", description="Billing")
    engine.do(update_endpoint, endpoint_id, description="Billing", headers={"X-Token": "private"}, secret=NEW)
    engine.do(update_endpoint, endpoint_id, description="Billing")
    with store.read() as tx:
        assert [entry.detail for entry in audit_log.list_entries(tx, "acme").items] == ["headers, secret", "a.example"]


def test_a_repeated_rotation_does_not_end_the_old_keys_grace(engine, clock):
    endpoint_id = engine.add_endpoint(secret=OLD)
    ends = clock.now + timedelta(days=1)
    for _ in range(2):
        assert engine.do(rotate_secret, endpoint_id, NEW) == {"secret": NEW}
        clock.advance(hours=1)
    secrets = secrets_of(engine, endpoint_id)
    assert (secrets.key, secrets.previous_key) == (NEW_KEY, OLD_KEY)
    assert about(engine.endpoint(endpoint_id).grace_ends_at, ends)


def test_a_rotation_without_grace_drops_the_old_key(engine):
    endpoint_id = engine.add_endpoint(secret=OLD)
    engine.do(rotate_secret, endpoint_id, NEW, timedelta(0))
    assert secrets_of(engine, endpoint_id).previous_key is None


def test_another_scheme_never_reveals_the_private_key_of_the_one_before(engine):
    endpoint_id = engine.add_endpoint(signing="ed25519")
    private = secrets_of(engine, endpoint_id).key
    engine.do(update_endpoint, endpoint_id, signing="standard")
    assert engine.do(reveal_secret, endpoint_id) != {"secret": f"whsec_{b64encode(private).decode()}"}
    assert secrets_of(engine, endpoint_id).previous_key is None


def test_the_limit_on_endpoints_counts_a_tenants_own_live_ones(make_store):
    engine = Engine(make_store(max_endpoints_per_tenant=1))
    first = engine.add_endpoint()
    engine.add_endpoint("globex")
    with pytest.raises(Invalid, match="max_endpoints_per_tenant"):
        engine.add_endpoint()
    engine.do(lifecycle.delete, first)
    assert engine.add_endpoint() != first


def test_an_endpoint_that_the_guard_would_now_refuse_can_still_be_edited(make_store):
    endpoint_id = Engine(make_store()).add_endpoint(url="http://127.0.0.1/hook")
    stricter = Engine(make_store(allowed_networks=None))
    assert (
        stricter.do(update_endpoint, endpoint_id, url="http://127.0.0.1/hook", description="Old").description == "Old"
    )
    with pytest.raises(Invalid, match="private address"):
        stricter.do(update_endpoint, endpoint_id, url="http://127.0.0.1/other")


def test_the_secret_is_kept_only_among_the_schemes_that_share_its_form(engine):
    endpoint_id = engine.add_endpoint(secret=OLD)
    for signing, kept in [("svix", True), ("rfc9421", True), ("standard", True), ("github", False)]:
        engine.do(update_endpoint, endpoint_id, signing=signing)
        assert (engine.do(reveal_secret, endpoint_id) == {"secret": OLD}) is kept


def test_a_scheme_whose_header_cannot_be_renamed_drops_the_name(engine):
    endpoint_id = engine.add_endpoint(signing="github", signature_header=" X-Shop ")
    assert engine.do(update_endpoint, endpoint_id, signing="stripe").signature_header == "X-Shop"
    assert engine.do(update_endpoint, endpoint_id, signing="svix").signature_header is None


OAUTH = {"token_url": "https://login.example/token", "client_id": "shop", "client_secret": "hunter2"}
TLS = identity(trustme.CA())


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_bad_option_is_refused_by_name(engine):
    for fields, cause in [
        *(({"timeout": seconds}, "timeout: must be from 0.1 to 60") for seconds in (0, -1, 60.5, 1e300, float("nan"))),
        *(({"accepted_statuses": [status]}, "only 300 to 499") for status in (200, 299, 500)),
        ({"signature_header": "X-Shop"}, "only for the schemes"),
        *(({"signing": "github", "signature_header": name}, "frames") for name in ("Content-Length", "Webhook-Id")),
        ({"signing": "github", "signature_header": "X: hunter2"}, "not a header name"),
        *(({"oauth": {**OAUTH, name: " "}}, f"oauth.{name}: is required") for name in OAUTH),
        ({"oauth": {**OAUTH, "client_secret": "***"}}, "oauth.client_secret: is required"),
        ({"oauth": {**OAUTH, "token_url": "https://10.0.0.1/"}}, "oauth.token_url: .*private address"),
        ({"oauth": {**OAUTH, "token_url": "https://me:hunter2@login.example/"}}, "oauth.token_url: .*no credentials"),
        ({"oauth": {**OAUTH, "auth_method": "jwt"}}, "oauth.auth_method: .*basic, post"),
    ]:
        with pytest.raises(Invalid, match=cause) as refusal:
            engine.add_endpoint(**fields)
        assert "hunter2" not in refusal.value.detail


def test_a_new_origin_needs_the_key_and_the_client_secret_again(engine):
    endpoint_id = engine.add_endpoint(url="https://a.example/1", tls=TLS, oauth=OAUTH)
    before, masked = secrets_of(engine, endpoint_id), {**OAUTH, "client_secret": "***"}
    engine.do(update_endpoint, endpoint_id, url="https://A.example:443/2", oauth=masked)
    for fields, field in [
        ({"url": "https://b.example/", "oauth": OAUTH}, "tls.key"),
        ({"url": "https://a.example:8443/", "tls": TLS}, "oauth.client_secret"),
        ({"oauth": {**masked, "token_url": "https://other.example/token"}}, "oauth.client_secret"),
    ]:
        with pytest.raises(Invalid, match=f"{field}: must be given again"):
            engine.do(update_endpoint, endpoint_id, **fields)
    engine.do(update_endpoint, endpoint_id, url="https://b.example/", tls=TLS, oauth=OAUTH)
    assert secrets_of(engine, endpoint_id) == before


def test_the_key_and_the_client_secret_are_stored_only_encrypted_and_go_with_the_endpoint(engine):
    endpoint_id = engine.add_endpoint(tls=TLS, oauth=OAUTH)
    stored = str(vars(engine.endpoint(endpoint_id)))
    assert ("BEGIN CERTIFICATE" in stored, "PRIVATE KEY" in stored, "hunter2" in stored) == (True, False, False)
    engine.do(lifecycle.delete, endpoint_id)
    assert (secrets_of(engine, endpoint_id).tls, secrets_of(engine, endpoint_id).oauth) == (None, None)


def test_a_timeout_saved_under_a_higher_limit_blocks_no_other_edit(make_store):
    endpoint_id = Engine(make_store()).add_endpoint(timeout=60)
    stricter = Engine(make_store(max_endpoint_timeout=20))
    assert stricter.do(update_endpoint, endpoint_id, timeout=60, description="Old").description == "Old"
