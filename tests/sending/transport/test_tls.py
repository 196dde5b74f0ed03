"""An endpoint's own certificate and authority, against nginx, which answers with the subject that it was shown."""

import ssl
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from tests.support.fixtures import or_skip
from tests.support.network.certificates import ca_of, identity
from tests.support.network.proxies import Microsocks
from tests.support.network.receiver import Receiver, respond, tls_context
from tests.support.processes import Process, free_port
from tests.support.servers import find_program
from webhooks_admin.presentation.wording import attempt_details
from webhooks_admin.sending.transport import tls as tls_module

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

THEIRS = trustme.CA()
CA = ca_of(THEIRS)


@pytest.fixture(scope="module")
def nginx_port(tmp_path_factory):
    program = or_skip(lambda: find_program("nginx", "nginx-light", Path("/usr/sbin")))
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    THEIRS.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "ca.pem").write_text(CA)
    temporary = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            access_log off; {temporary}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.pem;
                ssl_verify_client on; ssl_client_certificate ca.pem; ssl_verify_depth 2;
                location /near {{ return 307 https://127.0.0.1:{port}/; }}
                location /far {{ return 307 https://localhost:{port}/; }}
                location / {{ return 200 $ssl_client_s_dn; }}
            }}
        }}""")
    process = Process([program, "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")
    try:
        process.wait_until((folder / "pid").exists, "nginx listens")
        yield port
    finally:
        process.kill()


@pytest.fixture
def nginx(nginx_port, network):
    network.serve(SimpleNamespace(host="127.0.0.1", port=nginx_port), "localhost")
    return f"https://127.0.0.1:{nginx_port}"


def seen_as(outcome):
    """Whom nginx took us for, or else why it did not."""
    return outcome.excerpt.partition(",")[0] if outcome.accepted else outcome.status_code or outcome.error_code


def test_endpoints_on_one_host_share_neither_a_certificate_nor_an_authority(wire, nginx):
    endpoints = [
        wire.save(nginx, tls=tls)
        for tls in (
            {"ca": CA, **identity(THEIRS, "one")},
            {"ca": CA, **identity(THEIRS.create_child_ca(), "two", key_type=trustme.KeyType.RSA)},
            {"ca": CA},
            identity(THEIRS, "four"),
            None,
        )
    ]
    # The second time round, the connections of the first are still open.
    for _ in range(2):
        assert [seen_as(wire.deliver(endpoint)) for endpoint in endpoints] == ["CN=one", "CN=two", 400, "tls", "tls"]


def test_the_certificate_stays_behind_when_a_redirect_leaves_the_origin(make_wire, nginx):
    wire, tls = make_wire(max_redirects=1), {"ca": CA, **identity(THEIRS)}
    near, far = (wire.send(nginx + path, tls=tls) for path in ("/near", "/far"))
    assert (seen_as(near), seen_as(far), "was withheld" in far.error_message) == ("CN=sender", 400, True)


def test_the_certificate_is_presented_through_a_proxy(make_wire, network, nginx):
    with or_skip(Microsocks) as proxy:
        network.routes = {("127.0.0.1", proxy.port): ("127.0.0.1", proxy.port)}
        outcome = make_wire(proxy_url=proxy.url()).send(nginx, tls={"ca": CA, **identity(THEIRS)})
    assert seen_as(outcome) == "CN=sender"


def test_only_a_token_server_at_the_endpoints_origin_is_shown_the_certificate(wire, network):
    def grant(exchange):
        shown.append(bool(exchange.socket.getpeercert()))
        return respond(200, '{"access_token": "t"}')(exchange)

    shown, context = [], tls_context(THEIRS)
    context.verify_mode = ssl.CERT_OPTIONAL
    THEIRS.configure_trust(context)
    with Receiver(tls=context) as receiver:
        network.serve(receiver, "localhost")
        receiver.script("/token", grant)
        for host in ("127.0.0.1", "localhost"):
            oauth = {"token_url": receiver.url("/token", host), "client_id": "a", "client_secret": "b"}
            assert wire.send(receiver.url(), oauth=oauth, tls={"ca": CA, **identity(THEIRS)}).accepted
    assert shown == [True, False]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_token_server_elsewhere_that_wants_the_certificate_is_said_not_to_get_it(wire, network, nginx, version):
    def failure(token_url, **tls):
        oauth = {"token_url": token_url, "client_id": "a", "client_secret": "b"}
        return wire.send("https://a.test/", oauth=oauth, tls={"ca": CA, **tls})

    context = tls_context(THEIRS)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    with Receiver(tls=context) as demanding:
        network.serve(demanding)
        for token_url in (demanding.url(), nginx):
            outcome = failure(token_url, **identity(THEIRS))
            assert (outcome.error_code, "Give the endpoint one" in outcome.error_message) == ("oauth", False)
            for for_customer in (False, True):
                assert "was withheld" in attempt_details(outcome, for_customer)["error_message"]
            assert "was withheld" not in failure(token_url).error_message
    assert "was withheld" not in failure("https://gone.test/", **identity(THEIRS)).error_message


def test_an_endpoints_authority_is_trusted_beside_the_usual_ones(make_wire, tls_receiver, ca_bundle):
    assert make_wire(ca_bundle=ca_bundle).send(tls_receiver.url(), tls={"ca": CA}).accepted


def test_a_receiver_that_does_not_trust_our_certificate_is_said_to_refuse_it(wire, network):
    context = tls_context(THEIRS)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
    THEIRS.configure_trust(context)
    with Receiver(tls=context) as receiver:
        network.serve(receiver)
        outcome = wire.send(receiver.url(), tls={"ca": CA, **identity(trustme.CA())})
    assert (outcome.error_code, "refused our client certificate" in outcome.error_message) == ("tls", True)


def test_more_certificates_than_are_kept_ready_all_work(wire, nginx, monkeypatch):
    monkeypatch.setattr(tls_module, "_KEPT", 1)
    one, two = ({"ca": CA, **identity(THEIRS, name)} for name in ("one", "two"))
    outcomes = [
        wire.send(url, tls=tls) for url in (nginx, nginx.replace("127.0.0.1", "localhost")) for tls in (one, two)
    ]
    assert list(map(seen_as, outcomes)) == ["CN=one", "CN=two"] * 2
