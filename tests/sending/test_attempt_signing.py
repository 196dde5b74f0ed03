"""Real requests, checked by the examples in docs/receiving.md and so by other people's verifiers."""

import hmac
import re
import sys
import tomllib
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from http_message_signatures import InvalidSignature
from standardwebhooks import WebhookVerificationError
from stripe import SignatureVerificationError
from svix.webhooks import WebhookVerificationError as SvixVerificationError

from tests.support.engine import Engine
from tests.support.network.receiver import respond
from webhooks_admin.endpoints import signing_keys
from webhooks_admin.signing.schemes import ENTRY_POINT_GROUP, schemes

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

MANUAL = (Path(__file__).parents[2] / "docs" / "receiving.md").read_text(encoding="utf-8")
REJECTED = (WebhookVerificationError, InvalidSignature, SignatureVerificationError, SvixVerificationError, ValueError)
KEY_ID = 'key "one" \\ two'
BUILT_IN = ["standard", "ed25519", "rfc9421", "svix", "github", "stripe"]
VERIFIERS = {"by_hand": "standard"} | {name: name for name in BUILT_IN}


def example(holding):
    (block,) = (block for block in re.findall(r"(?s)```\w+\n(.*?)```", MANUAL) if holding in block)
    return block


def verifier(name, endpoint_id, url):
    """A function of the key, the headers and the body."""
    exec(example(f"def verify_{name}"), namespace := {})
    known = {"ed25519": [endpoint_id], "rfc9421": [url, KEY_ID]}.get(name, [])
    return partial(namespace[f"verify_{name}"], *known)


@pytest.fixture
def clock(clock):
    clock.now = datetime.now(UTC)  # the verifiers read the real one
    return clock


@pytest.mark.parametrize("name", VERIFIERS)
def test_a_request_verifies_and_a_changed_or_old_one_does_not(wire, receiver, clock, name):
    url = receiver.url("/caf%C3%A9?a=%2f&b")
    endpoint = wire.save(url.replace("://", "://me:pw@") + "#part", signing=VERIFIERS[name], key_id=KEY_ID)
    verify = partial(verifier(name, endpoint, url), wire.key(endpoint))
    wire.deliver(endpoint, '{"é":  1.10}'.encode())
    clock.advance(minutes=-10)
    wire.deliver(endpoint)
    request, old = receiver.requests
    assert verify(request.headers, request.body) == {"é": 1.1}
    forgeries = [
        (request.headers, request.body + b" "),
        (old.headers, old.body),
        (request.headers | {"webhook-id": "msg_other", "svix-id": "msg_other"}, request.body),
    ]
    # These two schemes sign less.
    for headers, body in forgeries[: {"github": 1, "stripe": 2}.get(name)]:
        with pytest.raises(REJECTED):
            verify(headers, body)


@pytest.mark.parametrize("name", VERIFIERS)
def test_the_old_key_works_until_the_grace_ends(wire, receiver, clock, name):
    def working_keys():
        assert wire.deliver(endpoint).accepted
        for age, key in keys.items():
            try:
                verifier(name, endpoint, receiver.url())(key, receiver.requests[-1].headers, b"{}")
            except REJECTED:
                continue
            yield age

    clock.advance(-60)
    endpoint = wire.save(receiver.url(), signing=VERIFIERS[name], key_id=KEY_ID)
    keys = {"old": wire.key(endpoint)}
    assert list(working_keys()) == ["old"]
    with wire.store.write() as tx:
        (keys["new"],) = signing_keys.rotate_secret(tx, "acme", endpoint, grace=timedelta(seconds=30)).values()
    clock.advance(29)
    assert list(working_keys()) == (["old"] if name in ("rfc9421", "github") else ["old", "new"])
    clock.advance(1)
    assert list(working_keys()) == ["new"]


def test_svix_verifies_from_its_own_headers_alone_and_they_replace_the_endpoints(wire, receiver):
    endpoint = wire.save(receiver.url(), signing="svix", headers={"Svix-Id": "the endpoint's own"})
    wire.deliver(endpoint)
    own = [(name, value) for name, value in receiver.requests[0].header_lines if name.lower().startswith("svix-")]
    assert len(own) == 3
    assert verifier("svix", endpoint, None)(wire.key(endpoint), dict(own), b"{}") == {}


@pytest.mark.parametrize(("name", "usual"), [("github", "x-hub-signature-256"), ("stripe", "stripe-signature")])
def test_the_signature_can_go_under_another_name_with_a_secret_used_as_it_is(wire, receiver, name, usual):
    secret = " whsec_an old sécret "
    wire.send(receiver.url(), signing=name, secret=secret, signature_header="Signature", headers={"X-Key": "k"})
    headers = receiver.requests[0].headers
    assert usual not in headers
    assert verifier(name, None, None)(secret, {usual: headers["signature"]}, b"{}") == {}


def test_rfc9421_signs_each_hop_for_its_own_url_and_content_type(make_wire, receiver):
    wire = make_wire(max_redirects=1)
    urls = [receiver.url(), receiver.url("/new", "localhost")]
    receiver.script("/", respond(307, headers={"Location": urls[1]}))
    endpoint = wire.save(urls[0], signing="rfc9421", key_id=KEY_ID, headers={"Content-Type": "application/x+json"})
    wire.deliver(endpoint)
    for url, request in zip(urls, receiver.requests, strict=True):
        assert verifier("rfc9421", endpoint, url)(wire.key(endpoint), request.headers, request.body) == {}


def test_rfc9421_without_a_key_id_fails_before_any_lookup(wire, network):
    outcome = wire.send("https://a.test/", signing="rfc9421")
    assert (outcome.error_code, network.lookups) == ("signing", [])
    assert "key_id" in outcome.error_message


@pytest.fixture
def install_schemes(tmp_path, monkeypatch):
    """Lays out the distribution `acme_signing` as pip would."""

    def install(source, entries):
        metadata = tmp_path / "site" / "acme_signing-1.dist-info"
        metadata.mkdir(parents=True, exist_ok=True)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-signing\nVersion: 1\n")
        lines = (f"{name} = {target}\n" for name, target in entries.items())
        (metadata / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{''.join(lines)}")
        (metadata.parent / "acme_signing.py").write_text(source)
        monkeypatch.syspath_prepend(metadata.parent)
        schemes.cache_clear()

    yield install
    sys.modules.pop("acme_signing", None)
    schemes.cache_clear()


def test_the_manuals_scheme_signs_until_it_is_uninstalled(make_wire, receiver, install_schemes):
    entries = tomllib.loads(example("entry-points"))["project"]["entry-points"][ENTRY_POINT_GROUP]
    install_schemes(example("class HexDigest"), entries)
    wire = make_wire()
    endpoint = wire.save(receiver.url(), signing="hex", headers={"x-body-signature": "the endpoint's own"})
    assert wire.deliver(endpoint, b"[1]").accepted
    expected = hmac.new(b64decode(wire.key(endpoint).removeprefix("whsec_")), b"[1]", "sha256").hexdigest()
    assert [value for name, value in receiver.requests[0].header_lines if "signature" in name.lower()] == [expected]

    install_schemes("", {})
    outcome = make_wire().deliver(endpoint)
    assert (outcome.error_code, len(receiver.requests)) == ("signing", 1)
    assert "hex is not installed" in outcome.error_message


def test_a_scheme_that_the_worker_lacks_disables_nothing_but_a_missing_key_id_does(make_wire, install_schemes):
    install_schemes(example("class HexDigest"), {"hex": "acme_signing:HexDigest"})
    wire = make_wire(disable_after=1)
    engine = Engine(wire.store)
    endpoints = [engine.add_endpoint(signing=signing) for signing in ("hex", "rfc9421")]
    install_schemes("", {})
    engine.publish_many(1)
    engine.run(lambda claim: wire.run(wire.attempt(claim)))
    assert engine.statuses() == {"failed": 2}
    assert [engine.endpoint(endpoint).enabled for endpoint in endpoints] == [True, False]


def test_an_installed_scheme_keeps_a_name_that_a_built_in_one_has_too(wire, receiver, install_schemes):
    install_schemes(example("class HexDigest"), {"github": "acme_signing:HexDigest", "stripe": "acme_signing:Missing"})
    assert wire.send(receiver.url(), signing="github").accepted
    assert [name for name in receiver.requests[0].headers if "signature" in name] == ["x-body-signature"]
    assert "stripe" not in schemes()


MISBEHAVING = """
from webhooks_admin.signing import CannotSign, Scheme

class Moody(Scheme):
    def sign(self, request, keys):
        if request.key_id == "refuses":
            raise CannotSign("Renew the key.")
        return {
            "none": {},
            "line break": {"X": "a\\r\\nY: b"},
            "not ascii": {"X": "\\xe9"},
            "bad name": {"X Y": "a"},
            "framing": {"Content-Length": "0"},
        }[request.key_id]

class Crashes(Scheme):
    def __init__(self):
        raise RuntimeError

class Exits(Scheme):
    def __init__(self):
        raise SystemExit

class Stranger:
    pass
"""


def test_schemes_that_cannot_be_loaded_take_no_other_down(wire, receiver, install_schemes, caplog):
    broken = {name.lower(): f"acme_signing:{name}" for name in ("Crashes", "Exits", "Stranger", "Missing")}
    broken |= {"absent": "no_such_module:Scheme", "standard": "acme_signing:Moody"}
    install_schemes(MISBEHAVING, broken | {"moody": "acme_signing:Moody"})
    assert list(schemes()) == [*BUILT_IN, "moody"]
    assert all(f"scheme {name} " in caplog.text for name in broken)
    assert wire.send(receiver.url()).accepted


def test_a_scheme_that_misbehaves_sends_nothing(wire, receiver, install_schemes):
    install_schemes(MISBEHAVING, {"moody": "acme_signing:Moody"})
    send = partial(wire.send, receiver.url(), signing="moody")
    for fault in ("refuses", "none", "line break", "not ascii", "bad name", "framing"):
        assert send(key_id=fault).error_code == "signing"
    assert send(key_id="refuses").error_message == "Renew the key."
    assert send(key_id="crashes").error_code == "unexpected"
    assert receiver.connections == 0
