from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from webhooks_admin.cli.trying.local_receiver import Incoming
from webhooks_admin.cli.trying.signature_check import Verifier
from webhooks_admin.errors import Invalid
from webhooks_admin.signing.schemes import SignedRequest, schemes

NOW = 1_800_000_000
ENDPOINT = f"ep_{'1' * 32}"
KEY, OTHER_KEY = b"k" * 32, b"o" * 32
BODY = b'{"n": 1.10}'
HEADERS = {"host": "127.0.0.1:1", "content-type": "application/json", "webhook-id": "msg_1"}

each_scheme = pytest.mark.parametrize("scheme", ["standard", "ed25519", "rfc9421", "svix", "github", "stripe"])


def signed(scheme, *keys):
    request = SignedRequest(ENDPOINT, 'a "key"', "msg_1", NOW, "http://127.0.0.1:1/in?a=1", "application/json", BODY)
    return Incoming(
        "/in?a=1", {**HEADERS, "webhook-timestamp": str(NOW), **schemes()[scheme].sign(request, keys)}, BODY
    )


def verifier(scheme, key=KEY):
    [secret] = schemes()[scheme].reveal(key).values()
    return Verifier(f" {secret}\n", ENDPOINT)


@each_scheme
def test_a_request_verifies_with_its_key_and_no_other(scheme):
    assert verifier(scheme).problem(signed(scheme, KEY), NOW) is None
    assert "no signature matches" in verifier(scheme, OTHER_KEY).problem(signed(scheme, KEY), NOW)


@each_scheme
def test_a_changed_body_does_not_verify(scheme):
    assert "no signature matches" in verifier(scheme).problem(replace(signed(scheme, KEY), body=b'{"n": 1.1}'), NOW)


@each_scheme
def test_the_old_key_still_verifies_during_a_rotation(scheme):
    assert verifier(scheme).problem(signed(scheme, OTHER_KEY, KEY), NOW) is None


@each_scheme
@pytest.mark.parametrize("skew", [-301, 301])
def test_a_replayed_request_does_not_verify(scheme, skew):
    assert "timestamp" in verifier(scheme).problem(signed(scheme, KEY), NOW + skew)


def test_a_request_signed_by_the_reference_library_verifies():
    signature = Webhook(KEY).sign("msg_1", datetime.fromtimestamp(NOW, UTC), BODY.decode())
    headers = {**HEADERS, "webhook-timestamp": str(NOW), "webhook-signature": signature}
    assert verifier("standard").problem(Incoming("/", headers, BODY), NOW) is None


@each_scheme
@given(
    name=st.sampled_from(["webhook-id", "webhook-timestamp", "webhook-signature", "signature-input", "signature"]),
    value=st.text(st.characters(max_codepoint=255)),
)
def test_a_mangled_header_is_a_rejection_and_never_a_crash(scheme, name, value):
    request = signed(scheme, OTHER_KEY)
    assert verifier(scheme).problem(replace(request, headers={**request.headers, name: value}), NOW)


@pytest.mark.parametrize(
    ("secret", "endpoint", "cause"),
    [("", None, "whsec_"), ("whpk_AAAA", ENDPOINT, "whole whpk_"), (f"whpk_{'A' * 43}=", None, "--endpoint")],
)
def test_a_key_that_cannot_work_is_refused_at_the_start(secret, endpoint, cause):
    with pytest.raises(Invalid, match=cause):
        Verifier(secret, endpoint)


@pytest.mark.parametrize("scheme", ["github", "stripe"])
def test_a_signature_is_found_in_a_renamed_header(scheme):
    request = signed(scheme, KEY)
    renamed = {"shop-signature" if "Signature" in name else name: value for name, value in request.headers.items()}
    assert verifier(scheme).problem(replace(request, headers=renamed), NOW) is None
