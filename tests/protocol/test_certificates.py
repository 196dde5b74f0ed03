import contextlib
import os
import ssl
import stat
from datetime import UTC, datetime

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from tests.support.network.certificates import ca_of, identity
from webhooks_admin.errors import Invalid
from webhooks_admin.protocol.certificates import clean_tls, load_identity, summarize

NOW = datetime(2030, 1, 1, tzinfo=UTC)
AUTHORITY = trustme.CA()
OURS = identity(AUTHORITY.create_child_ca(), not_after=datetime(2031, 2, 3, tzinfo=UTC))
OTHER = identity(AUTHORITY, "other")


def cleaned(given, stored=None, now=NOW, moved=False):
    return clean_tls(given, stored, now, moved=moved)


def written(key, form="PKCS8", passphrase=None):
    encryption = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return key.private_bytes(
        serialization.Encoding.PEM, getattr(serialization.PrivateFormat, form), encryption
    ).decode()


KEY = serialization.load_pem_private_key(OURS["key"].encode(), None)


@pytest.mark.parametrize(
    "mangle",
    [
        lambda pem: pem.replace("\n", "\r\n"),
        lambda pem: pem.replace("\n", "\\n"),
        lambda pem: pem.replace("\n", " "),
        lambda pem: pem.replace("\n", ""),
        lambda pem: "\ufeffBag Attributes\n  subject=é\n" + pem.replace("\n", "\n    "),
    ],
)
def test_pem_may_be_pasted_in_any_layout(mangle):
    given = {**OURS, "ca": ca_of(AUTHORITY)}
    assert cleaned({name: mangle(pem) for name, pem in given.items()}) == cleaned(given)


def test_one_file_with_the_key_and_the_chain_in_any_order_works_and_shows_no_key():
    leaf, end, rest = OURS["certificate"].partition("-----END CERTIFICATE-----\n")
    tls = cleaned({"certificate": rest + OURS["key"] + leaf + end, "ca": OTHER["key"] + ca_of(AUTHORITY)})
    assert tls == cleaned({**OURS, "ca": ca_of(AUTHORITY)})
    assert "PRIVATE" not in f"{tls.shown()} {tls}"
    subject, expires_at = summarize(tls.certificate)[0]
    assert ("CN=sender" in subject, expires_at) == (True, datetime(2031, 2, 3, tzinfo=UTC))


def dated(first, last):
    return identity(AUTHORITY, not_before=datetime(first, 1, 1, tzinfo=UTC), not_after=datetime(last, 1, 1, tzinfo=UTC))


def labelled(label):
    return ca_of(AUTHORITY).replace("CERTIFICATE", label)


REFUSED = {
    "tls.key: does not fit": {**OURS, "key": OTHER["key"]},
    "tls.key: is encrypted": {**OURS, "key": written(KEY, passphrase=b"x")},
    "tls.key: is encrypted. Remove": {**OURS, "key": written(KEY, "TraditionalOpenSSL", b"x")},
    "tls.key: is not one whole": {**OURS, "key": OURS["key"][:-40]},
    "tls.key: is an RSA key of 1,024": {**OURS, "key": written(rsa.generate_private_key(65537, 1024))},
    "tls.key: is required": {"certificate": OURS["certificate"]},
    "tls.certificate: is required": {"key": OURS["key"]},
    "tls.certificate: expired on 2029-01-01": dated(2028, 2029),
    "tls.certificate: is not valid before 2031": dated(2031, 2032),
    "tls.certificate: is not a whole": {**OURS, "certificate": "/etc/ssl/client.pem"},
    "tls.certificate: is longer than 16,000": {**OURS, "certificate": OURS["certificate"] * 20},
    "tls.ca: is not a whole": {"ca": ca_of(AUTHORITY)[:-40]},
    "tls.ca: holds the block EC PRIVATE KEY": {"ca": OURS["key"]},
    "tls.ca: holds a TRUSTED CERTIFICATE block. Convert": {"ca": labelled("TRUSTED CERTIFICATE")},
    "tls.ca: holds a TRUSTED CERTIFICATE": {"ca": ca_of(AUTHORITY) + labelled("TRUSTED CERTIFICATE")},
    "tls.ca: holds a PKCS7 block. Convert": {"ca": labelled("PKCS7")},
    "tls.certificate: holds the block CERTIFICATE REQUEST": {**OURS, "certificate": labelled("CERTIFICATE REQUEST")},
    "tls.ca: expired": {"ca": dated(2028, 2029)["certificate"]},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_could_not_be_used_is_refused_by_name(cause):
    with pytest.raises(Invalid, match=cause):
        cleaned(REFUSED[cause])


def test_the_stored_key_is_kept_for_the_same_origin_and_a_certificate_that_it_fits():
    stored, later = cleaned(OURS), datetime(2040, 1, 1, tzinfo=UTC)
    assert cleaned(stored.shown(), stored, later) == cleaned({**stored.shown(), "key": "***"}, stored) == stored
    assert cleaned({"certificate": "", "key": "***"}, stored) is None
    with pytest.raises(Invalid, match="does not fit"):
        cleaned({"certificate": OTHER["certificate"]}, stored)
    with pytest.raises(Invalid, match="given again"):
        cleaned(stored.shown(), stored, moved=True)


def test_the_key_is_handed_to_openssl_without_a_file():
    class Watched(ssl.SSLContext):
        def load_cert_chain(self, *paths):
            kinds.extend(stat.S_IFMT(os.stat(path).st_mode) for path in paths)
            super().load_cert_chain(*paths)

    kinds = []
    load_identity(Watched(ssl.PROTOCOL_TLS_CLIENT), **OURS)
    assert kinds == [stat.S_IFIFO] * 2


@pytest.mark.filterwarnings("ignore::UserWarning")  # cryptography's, about odd serial numbers and names
@given(st.sampled_from(["certificate", "key", "ca"]), st.integers(0, 700), st.text("Ab/+0=-\n é", max_size=2))
def test_a_damaged_file_is_refused_or_can_be_used(field, position, damage):
    given = {**OTHER, "ca": ca_of(AUTHORITY)}
    given[field] = given[field][:position] + damage + given[field][position + len(damage) :]
    with contextlib.suppress(Invalid):
        tls = cleaned(given)
        load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), tls.certificate, tls.key)
        assert summarize(tls.certificate)
        assert summarize(tls.ca)
