import signal
import socket
from base64 import b64decode
from functools import partial

import pytest
import trustme

from tests.support.engine import Engine, fault
from tests.support.fixtures import or_skip
from tests.support.network.proxies import PASSWORD, Microsocks, Squid, Tinyproxy
from tests.support.network.receiver import Receiver, close, drip, hang, raw, respond, tls_context
from webhooks_admin.sending.transport import proxy as proxy_module

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

TUNNEL = b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n"


@pytest.fixture(params=[Squid, Tinyproxy, Microsocks])
def proxy(request, network):
    """Whatever happens in the test, nothing but the proxy may be connected to."""
    with or_skip(request.param) as running:
        address = "127.0.0.1", running.port
        network.routes[address], network.hosts["egress.test"] = address, ["127.0.0.1"]
        yield running
    assert set(network.connected_to) <= {address}


@pytest.fixture
def scripted(network):
    """An HTTP proxy that connects nowhere: it answers CONNECT as it is told, and then plays the receiver."""
    with Receiver() as running:
        network.serve(running)
        running.script("/", respond())
        running.default = raw(TUNNEL, keep_open=True)
        yield running
    assert set(network.connected_to) <= {(running.host, running.port)}


def test_requests_go_through_one_tunnel_with_tls_from_end_to_end(make_wire, proxy, receiver, tls_receiver, ca_bundle):
    wire = make_wire(proxy_url=proxy.url(host="egress.test"), ca_bundle=ca_bundle)
    for far_end in (receiver, tls_receiver):
        outcomes = [wire.send(far_end.url("/a/../b", "localhost")) for _ in range(2)]
        assert [(outcome.status_code, outcome.address) for outcome in outcomes] == [(200, "127.0.0.1")] * 2
        assert (far_end.connections, far_end.requests[0].target) == (1, "/a/../b")
        assert "proxy-authorization" not in far_end.requests[0].headers
    assert tls_receiver.server_names == ["localhost"]
    with Receiver(tls=tls_context(trustme.CA())) as stranger:
        assert wire.send(stranger.url()).error_code == "tls"


def test_a_proxy_that_refuses_us_or_is_down_is_never_gone_around(make_wire, proxy, receiver):
    outcomes = [make_wire(proxy_url=proxy.url(password)).send(receiver.url()) for password in (None, PASSWORD + "x")]
    assert all("credentials" in outcome.error_message for outcome in outcomes)
    proxy.crash()
    outcomes += [make_wire(proxy_url=proxy.url(host=host)).send(receiver.url()) for host in ("127.0.0.1", "typo.test")]
    assert [outcome.error_code for outcome in outcomes] == ["proxy"] * 4
    assert not any(PASSWORD in outcome.error_message for outcome in outcomes)
    assert receiver.connections == 0


def test_a_receiver_that_the_proxy_cannot_reach_is_the_receivers_fault(make_wire, proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = make_wire(proxy_url=proxy.url()).send(f"http://127.0.0.1:{closed.getsockname()[1]}/")
    assert (outcome.error_code, "through the proxy" in outcome.error_message) == ("connection", True)


def test_squids_rules_and_its_own_trouble_are_not_the_receivers_fault(make_wire, network, receiver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead_parent = f"cache_peer 127.0.0.1 parent {closed.getsockname()[1]} 0 no-query no-digest"
        for rules, advice in [
            (["http_access deny all"], "Check its rules"),
            ([dead_parent, "never_direct allow all"], "Check its logs"),
        ]:
            with or_skip(partial(Squid, *rules)) as proxy:
                network.routes["127.0.0.1", proxy.port] = "127.0.0.1", proxy.port
                wire = make_wire(proxy_url=proxy.url())
                for outcome in (wire.send(receiver.url()) for _ in range(2)):
                    assert (outcome.error_code, advice in outcome.error_message) == ("proxy", True), outcome
    assert receiver.connections == 0


def test_a_frozen_proxy_is_our_fault(make_wire, proxy, receiver, monkeypatch):
    monkeypatch.setattr(proxy_module, "_GREETING_TIMEOUT", 0.2)
    proxy.process.send_signal(signal.SIGSTOP)
    assert make_wire(proxy_url=proxy.url(), connect_timeout=0.2).send(receiver.url()).error_code == "proxy"


def test_a_blocked_address_is_blocked_before_the_proxy_is_asked(make_wire, network, scripted):
    network.hosts["inside.test"] = ["10.0.0.1"]
    lenient = make_wire(guard=False)
    for resolves, hosts in [(False, ["inside.test", "10.0.0.1"]), (True, ["10.0.0.1", "0xa.1", "[::ffff:10.0.0.1]"])]:
        wire = make_wire(proxy_url=scripted.url(), proxy_resolves=resolves)
        assert {wire.deliver(lenient.save(f"http://{host}/")).error_code for host in hosts} == {"blocked"}
    assert network.connected_to == []


def test_the_proxy_is_given_the_checked_address_and_needs_no_allowance_itself(make_wire, network, scripted):
    network.hosts |= {"four.test": ["203.0.114.1"], "six.test": ["2001:db9::1"]}
    url = scripted.url(host="me:p%40ss@127.0.0.1")
    wire = make_wire(proxy_url=url, allowed_networks=None, blocked_networks="127.0.0.0/8")
    assert [wire.send(f"http://{host}:81/").address for host in network.hosts] == ["203.0.114.1", "2001:db9::1"]
    connects = [request for request in scripted.requests if request.method == "CONNECT"]
    assert [request.target for request in connects] == ["203.0.114.1:81", "[2001:db9::1]:81"]
    assert b64decode(connects[0].headers["proxy-authorization"].removeprefix("Basic ")) == b"me:p@ss"


def test_with_proxy_resolves_the_name_is_the_proxys_to_look_up(make_wire, network, proxy, receiver):
    wire = make_wire(proxy_url=proxy.url(), proxy_resolves=True, allowed_networks=None)
    outcomes = [wire.send(receiver.url(host="localhost")) for _ in range(2)]
    assert [(outcome.status_code, outcome.address) for outcome in outcomes] == [(200, None)] * 2
    assert (network.lookups, receiver.connections) == ([], 1)


def test_proxy_resolves_without_a_proxy_leaves_the_guard_in_charge(make_wire, network):
    network.hosts["inside.test"] = ["10.0.0.1"]
    assert make_wire(proxy_resolves=True).send("https://inside.test/").error_code == "blocked"


def test_the_proxys_answer_says_whose_fault_it_is(make_wire, scripted):
    for answer, code, words in [
        (respond(403), "proxy", "forbids a tunnel"),
        (respond(405), "proxy", "allows CONNECT"),
        (respond(407, headers={"Proxy-Authenticate": "Basic"}), "proxy", "credentials"),
        (respond(407, headers={"X-Smokescreen-Error": "Egress proxying is denied"}), "proxy", "Check its rules"),
        (close, "proxy", "hung up"),
        (raw(b"SSH-2.0\r\n\r\n"), "proxy", "does not speak http"),
        (respond(502), "connection", "through the proxy"),
    ]:
        scripted.default = answer
        outcome = make_wire(proxy_url=scripted.url()).send("http://203.0.114.1/")
        assert (outcome.error_code, words in outcome.error_message) == (code, True), outcome


def test_an_answer_that_comes_in_pieces_is_not_taken_for_the_receivers(make_wire, scripted):
    scripted.default = lambda exchange: drip(TUNNEL[-8:], 0.01, first=TUNNEL[:-8])(exchange) or True
    assert make_wire(proxy_url=scripted.url()).send("http://203.0.114.1/").status_code == 200


def test_a_host_that_keeps_a_live_proxy_waiting_times_out_and_its_next_address_is_tried(make_wire, network, scripted):
    network.hosts["two.test"] = ["203.0.114.1", "203.0.114.2"]
    scripted.script("203.0.114.1:80", hang)
    assert make_wire(proxy_url=scripted.url()).send("http://two.test/").address == "203.0.114.2"
    outcome = make_wire(proxy_url=scripted.url(), connect_timeout=1).send("http://203.0.114.1/")
    assert (outcome.error_code, "through the proxy" in outcome.error_message) == ("timeout", True)


def test_the_proxys_failures_disable_no_endpoint(make_store):
    engine = Engine(make_store(max_attempts=1, disable_after=1))
    endpoint_id, delivery_id = engine.add_endpoint(), engine.publish()
    engine.run(fault("proxy"))
    assert (engine.state(delivery_id), engine.endpoint(endpoint_id).enabled) == (("failed", 1), True)
