import errno
import socket
import ssl
import subprocess
from datetime import UTC, datetime

import pytest
import trustme

from tests.support.fixtures import or_skip
from tests.support.network.receiver import Receiver, close, drip, hang, raw, reset, tls_context
from tests.support.servers import find_program
from tests.support.waiting import wait_for

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def assert_failed(outcome, code, *words):
    assert (outcome.error_code, outcome.status_code) == (code, None), outcome
    assert all(word in outcome.error_message for word in words), outcome.error_message
    assert "library text" not in outcome.error_message


@pytest.fixture
def port(network):
    """A socket that owns its port and, until the test says so, does not listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        network.routes[bound.getsockname()] = bound.getsockname()
        yield bound


@pytest.fixture
def silent(network, port):
    """A host and port where nothing reads. Connecting never yields, so no timeout can come before the connection."""

    async def connect():
        return socket.create_connection(port.getsockname())

    port.listen()
    network.routes[port.getsockname()] = connect
    return f"127.0.0.1:{port.getsockname()[1]}"


def test_a_bad_certificate_is_explained_and_gets_no_request(make_wire, network, authority, ca_bundle):
    def valid(first, last):
        dates = {"not_before": datetime(first, 1, 1, tzinfo=UTC), "not_after": datetime(last, 1, 1, tzinfo=UTC)}
        return tls_context(authority, **dates)

    wire = make_wire(ca_bundle=ca_bundle)
    for tls, host, explanation in [
        (valid(2001, 2002), "localhost", "has expired"),
        (valid(2900, 2901), "localhost", "not valid yet"),
        (tls_context(authority, "other.test"), "localhost", "another name"),
        (tls_context(authority, "localhost"), "127.0.0.1", "another name"),
        (tls_context(authority, "127.0.0.1"), "localhost", "another name"),
        (tls_context(trustme.CA()), "localhost", "untrusted issuer"),
    ]:
        with Receiver(tls=tls) as receiver:
            network.serve(receiver, "localhost")
            outcome = wire.send(receiver.url(host=host))
        assert_failed(outcome, "tls", host, explanation)
        assert (outcome.address, receiver.requests) == ("127.0.0.1", [])


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b""])
def test_https_to_a_plain_port_says_to_check_the_port(wire, network, answer):
    async def plain_server():
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            accepted.append(server.accept()[0])
        accepted[0].sendall(answer)
        accepted[0].shutdown(socket.SHUT_WR)
        return client

    accepted = []
    network.routes["127.0.0.1", 8080] = plain_server
    outcome = wire.send("https://127.0.0.1:8080/")
    accepted[0].close()
    assert_failed(outcome, "tls", "port 8080 serves https")


def test_http_to_an_https_port_says_to_check_the_scheme(wire, tls_receiver):
    assert_failed(wire.send(tls_receiver.url().replace("https", "http")), "connection", "https")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_demand_for_a_client_certificate_is_explained(make_wire, network, authority, ca_bundle, version):
    tls = tls_context(authority)
    tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, version
    with Receiver(tls=tls) as receiver:
        network.serve(receiver)
        outcome = make_wire(ca_bundle=ca_bundle).send(receiver.url())
    # Under TLS 1.3 the alert comes after our request, and the receiver's reset may overtake it.
    assert outcome.error_code in ({"tls"} if version is ssl.TLSVersion.TLSv1_2 else {"tls", "connection"})
    assert "client certificate" in outcome.error_message
    assert "cipher" not in outcome.error_message


def test_a_receiver_without_a_modern_cipher_is_refused_for_its_ciphers(make_wire, network, authority, ca_bundle):
    tls = tls_context(authority, key_type=trustme.KeyType.RSA)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("AES256-GCM-SHA384")
    with Receiver(tls=tls) as receiver:
        network.serve(receiver)
        outcome = make_wire(ca_bundle=ca_bundle).send(receiver.url())
    assert_failed(outcome, "tls", "none of our ciphers")
    assert "certificate" not in outcome.error_message


def test_an_authority_made_with_plain_openssl_is_trusted_on_any_python(make_wire, network, tmp_path, monkeypatch):
    def as_python_3_13(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    openssl = or_skip(lambda: find_program("openssl", "openssl"))
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in [
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=authority",
        f"req {new_key} -keyout server.key -out server.csr -subj /CN=server",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out server.pem",
    ]:
        subprocess.run([openssl, *command.split()], cwd=tmp_path, check=True, capture_output=True)
    tls, default_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    with Receiver(tls=tls) as receiver:
        network.serve(receiver)
        assert make_wire(ca_bundle=tmp_path / "ca.pem").send(receiver.url()).accepted


def test_a_timeout_while_looking_up_says_so(make_wire, network):
    network.hosts["slow.test"] = network.silence
    assert_failed(make_wire(total_timeout=0.1).send("https://slow.test/"), "timeout", "0.1 s", "looking up slow.test")


@pytest.mark.parametrize("setting", ["connect_timeout", "total_timeout"])
def test_a_timeout_while_connecting_says_so(make_wire, network, setting):
    network.routes["127.0.0.1", 443] = network.silence
    outcome = make_wire(**{setting: 0.3}).send("https://127.0.0.1/")
    assert_failed(outcome, "timeout", "0.3 s", "connecting to 127.0.0.1 on port 443")
    assert outcome.address is None


def test_a_timeout_in_the_handshake_says_so(make_wire, silent):
    assert_failed(make_wire(connect_timeout=0.2).send(f"https://{silent}/"), "timeout", "TLS handshake")


@pytest.mark.parametrize(
    "reply", [hang, drip(b"x" * 10_000, 0.05, first=b"HTTP/1.1 200 OK\r\nx: ")], ids=["hang", "drip"]
)
def test_a_timeout_while_waiting_says_so(make_wire, receiver, reply):
    wire = make_wire(total_timeout=0.4)
    # With a connection at hand, even a slow machine gets as far as waiting.
    wait_for(lambda: wire.send(receiver.url("/warm-up")).accepted, "a kept connection")
    outcome = wire.send(receiver.script("/", reply))
    assert_failed(outcome, "timeout", "waiting for the reply")
    assert outcome.address == "127.0.0.1"


def test_a_receiver_that_reads_nothing_cannot_hold_a_large_request(make_wire, silent):
    assert_failed(make_wire(total_timeout=0.5).send(f"http://{silent}/", b"1" * (16 << 20)), "timeout")


def test_a_closed_port_is_told_from_an_unreachable_host(wire, port):
    number = port.getsockname()[1]
    assert_failed(wire.send(f"http://127.0.0.1:{number}/"), "connection", f"refused the connection on port {number}")
    assert_failed(wire.send("https://127.0.0.9/"), "connection", "cannot be reached on port 443")


def test_a_refusal_is_reported_rather_than_an_address_with_no_route(wire, network, port):
    network.hosts["both.test"] = ["::1", "127.0.0.1", "127.0.0.9"]
    assert_failed(wire.send(f"http://both.test:{port.getsockname()[1]}/"), "connection", "(127.0.0.1) refused")


def test_a_receiver_that_hangs_up_or_speaks_no_http_gets_one_request(wire, receiver):
    cases = [
        (close, "closed the connection"),
        (reset, "closed the connection"),
        (raw(b"HTTP/1.1 200 OK\r\ncontent-"), "closed the connection"),
        (raw(b"SSH-2.0-OpenSSH\r\n", keep_open=True), "not HTTP"),
    ]
    for reply, explanation in cases:
        assert_failed(wire.send(receiver.script("/", reply)), "connection", explanation)
    assert len(receiver.requests) == len(cases)


def test_a_host_without_an_address_is_told_from_a_resolver_that_fails(wire, network):
    async def outage():
        raise socket.gaierror(socket.EAI_AGAIN, "library text")

    network.hosts |= {"empty.test": [], "outage.test": outage}
    assert_failed(wire.send("https://unknown.test/"), "unresolved", "unknown.test has no address")
    assert_failed(wire.send("https://empty.test/"), "unresolved", "empty.test has no address")
    assert_failed(wire.send("https://outage.test/"), "unresolved", "outage.test", "resolver")


def test_running_out_of_sockets_is_not_blamed_on_the_receiver(wire, network):
    async def exhausted():
        raise OSError(errno.EMFILE, "library text")

    network.routes["127.0.0.1", 443] = exhausted
    assert_failed(wire.send("https://127.0.0.1/"), "unexpected", "open-file limit")
