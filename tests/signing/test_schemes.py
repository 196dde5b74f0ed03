from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid
from webhooks_admin.signing.schemes import SignedRequest, schemes


def secret_of(key):
    return f"whsec_{b64encode(key).decode()}"


@given(st.binary(min_size=16, max_size=75))
def test_a_secret_may_be_pasted_with_space_around_it_and_without_padding(key):
    scheme, secret = schemes()["standard"], secret_of(key)
    assert scheme.import_key(f" {secret}\n") == scheme.import_key(secret.rstrip("=")) == key
    assert scheme.reveal(key) == {"secret": secret}


@pytest.mark.parametrize(
    ("scheme", "secret", "cause"),
    [
        ("standard", "A" * 32, "must be whsec_"),
        ("standard", "whsec_" + "A" * 31 + "é", "not base64"),
        ("standard", "whsec_" + "A" * 33, "not base64"),
        ("standard", secret_of(bytes(15)), "15 bytes"),
        ("rfc9421", secret_of(bytes(76)), "76 bytes"),
        ("github", "A" * 7, "8 to 256"),
        ("stripe", "A" * 257, "8 to 256"),
        ("stripe", "A" * 8 + "\ud800", "broken character"),
        ("ed25519", secret_of(bytes(32)), "generated here"),
    ],
)
def test_a_bad_secret_is_refused_without_being_repeated(scheme, secret, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        schemes()[scheme].import_key(secret)
    assert "AAAA" not in refusal.value.detail


def test_ed25519_never_reveals_its_private_key():
    scheme = schemes()["ed25519"]
    key = scheme.new_key()
    ((field, shown),) = scheme.reveal(key).items()
    assert (field, shown[:5]) == ("public_key", "whpk_")
    assert b64encode(key).decode() not in shown


def test_github_signs_the_example_in_githubs_own_manual():
    scheme = schemes()["github"]
    request = SignedRequest("ep_1", None, "msg_1", 0, "https://a.test/", "application/json", b"Hello, World!")
    assert scheme.sign(request, [scheme.import_key("It's a Secret to Everybody")]) == {
        "X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    }


@given(st.text(min_size=8, max_size=256))
def test_a_text_secret_is_used_and_shown_as_it_is(secret):
    scheme = schemes()["stripe"]
    assert scheme.import_key(secret) == secret.encode()
    assert scheme.reveal(secret.encode()) == {"secret": secret}
