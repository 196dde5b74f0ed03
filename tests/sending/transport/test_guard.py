import asyncio
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest

from tests.support.network.receiver import Receiver
from tests.support.waiting import wait_for
from webhooks_admin.sending.transport import PinnedTransport, guard
from webhooks_admin.sending.transport.sockets import open_socket

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

# No socket is ever opened to these addresses: the network has no route to them.
PUBLIC, OTHER_PUBLIC, PUBLIC_V6, OTHER_PUBLIC_V6 = "203.0.114.1", "203.0.114.2", "2001:db9::1", "2001:db9::2"


@pytest.fixture
def dns_time(monkeypatch):
    """Setting `now` ages the answers that the guard remembers."""
    time = SimpleNamespace(now=1.0, monotonic=lambda: time.now)
    monkeypatch.setattr(guard, "time", time)
    return time


def test_one_private_address_refuses_the_host_before_any_connection(make_wire, network):
    wire = make_wire(allowed_networks=None)
    private = "127.0.0.1 10.0.0.1 169.254.169.254 168.63.129.16 0.0.0.0 ::1 fe80::1%1 fd00:ec2::254 ::ffff:10.0.0.1"
    for number, address in enumerate(private.split()):
        for place, answer in enumerate(([address], [PUBLIC, address], [address, PUBLIC])):
            network.hosts[host := f"h{number}-{place}.test"] = answer
            outcome = wire.send(f"https://{host}/")
            assert (outcome.error_code, outcome.address) == ("blocked", None)
            assert "blocked (private_address)" in outcome.error_message
    assert network.connected_to == []


def test_a_literal_address_is_checked_again_at_sending(make_wire, network):
    lenient, strict = make_wire(guard=False), make_wire(allowed_networks=None)
    for host in ("127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"):
        outcome = strict.deliver(lenient.save(f"https://{host}/"))
        assert "blocked (private_address)" in outcome.error_message
        assert "leads to" not in outcome.error_message
    assert network.connected_to == network.lookups == []


@pytest.mark.parametrize("settings", [{"guard": False}, {"allowed_networks": "10.0.0.0/8"}])
def test_blocked_networks_are_refused_whatever_else_is_allowed(make_wire, network, settings):
    wire = make_wire(blocked_networks="10.1.0.0/16", **settings)
    network.hosts |= {"blocked.test": ["10.1.0.1"], "allowed.test": ["10.2.0.1"]}
    assert "blocked (blocked_network)" in wire.send("https://blocked.test/").error_message
    wire.send("https://allowed.test/")
    assert network.connected_to == [("10.2.0.1", 443)]


def test_a_host_that_rebinds_is_never_reached_at_its_new_address(wire, network, dns_time):
    async def rebinding():
        return [PUBLIC] if len(network.lookups) == 1 else ["169.254.169.254"]

    network.hosts["rebind.test"] = rebinding
    endpoint = wire.save("https://rebind.test/")
    assert network.lookups == []
    assert wire.deliver(endpoint).error_code == "connection"
    dns_time.now += 60
    assert wire.deliver(endpoint).error_code == "blocked"
    assert (network.lookups, network.connected_to) == (["rebind.test"] * 2, [(PUBLIC, 443)])


def test_a_kept_connection_is_given_up_when_the_host_moves(wire, network, receiver, dns_time):
    endpoint = wire.save(receiver.url(host="localhost"))
    assert wire.deliver(endpoint).address == "127.0.0.1"
    with Receiver(host="127.0.0.2", port=receiver.port) as moved:
        network.serve(moved, "localhost")
        dns_time.now += 60
        assert wire.deliver(endpoint).address == "127.0.0.2"
    assert len(receiver.requests) == len(moved.requests) == 1


@pytest.mark.parametrize("allowed", ["127.0.0.2/32", "127.0.0.0/8"])
def test_nothing_is_sent_on_a_connection_that_arrives_elsewhere(make_wire, network, receiver, allowed):
    network.routes["127.0.0.2", 80] = receiver.host, receiver.port
    outcome = make_wire(allowed_networks=allowed).send("http://127.0.0.2/")
    assert (outcome.error_code, receiver.requests) == ("cannot_pin", [])
    assert "127.0.0.2 arrived at 127.0.0.1" in outcome.error_message


def test_the_unspecified_address_leads_only_where_the_guard_allows(make_wire, network, receiver):
    network.routes["0.0.0.0", 80] = receiver.host, receiver.port  # as the kernel does
    assert make_wire(guard=False, blocked_networks="127.0.0.0/8").send("http://0.0.0.0/").error_code == "cannot_pin"
    assert make_wire(guard=False).send("http://0.0.0.0/").accepted
    assert len(receiver.requests) == 1


def test_an_address_is_the_same_peer_in_another_spelling(wire, network, receiver):
    network.hosts["mapped.test"] = ["::ffff:127.0.0.1"]
    for spelling in ("::ffff:7f00:1", "::ffff:127.0.0.1"):
        network.routes[spelling, 80] = receiver.host, receiver.port
    assert wire.send("http://mapped.test/").accepted


def test_the_next_address_is_tried_when_one_does_not_answer(make_wire, network, receiver):
    network.hosts["several.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    network.routes["127.0.0.3", receiver.port] = network.silence
    outcome = make_wire(connect_timeout=1).send(receiver.url(host="several.test"))
    assert (outcome.status_code, outcome.address) == (200, "127.0.0.1")
    assert [address for address, _ in network.connected_to] == network.hosts["several.test"]


def test_addresses_that_drop_packets_are_not_waited_for(make_wire, network, receiver):
    async def dropping():
        try:
            await network.silence()
        finally:
            given_up.append(True)

    given_up = []
    network.hosts["several.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1", "127.0.0.4"]
    network.routes |= {(address, receiver.port): dropping for address in ("127.0.0.2", "127.0.0.3")}
    outcome = make_wire(connect_timeout="1h", total_timeout="1h").send(receiver.url(host="several.test"))
    assert (outcome.status_code, outcome.address, len(given_up)) == (200, "127.0.0.1", 2)


def test_of_two_addresses_that_answer_together_one_gets_the_request_and_the_other_is_closed(wire, network, receiver):
    def once_both_are_open(address):
        async def connect():
            opened = await open_socket(address, receiver.port)
            await both.wait()
            return opened

        return connect

    both = asyncio.Barrier(2)
    with Receiver(host="127.0.0.2", port=receiver.port) as twin:
        network.hosts["twins.test"] = ["127.0.0.1", "127.0.0.2"]
        network.routes |= {(host, twin.port): once_both_are_open(host) for host in network.hosts["twins.test"]}
        assert wire.send(receiver.url(host="twins.test")).accepted
        wait_for(lambda: receiver.connections == twin.connections == 1, "both connections")
        wait_for(lambda: receiver.open_connections + twin.open_connections == 1, "the loser to close")
    assert len(receiver.requests + twin.requests) == 1


def test_the_next_address_is_tried_when_one_stalls_in_the_handshake(make_wire, network, tls_receiver, ca_bundle):
    with socket.create_server(("127.0.0.2", tls_receiver.port)) as mute:
        network.hosts["localhost"] = ["127.0.0.2", "127.0.0.1"]
        network.routes[mute.getsockname()] = mute.getsockname()
        outcome = make_wire(connect_timeout=1.5, ca_bundle=ca_bundle).send(tls_receiver.url(host="localhost"))
    assert (outcome.status_code, outcome.address) == (200, "127.0.0.1")


def test_address_families_take_turns_so_that_a_dead_one_cannot_use_up_the_deadline(wire, network):
    network.hosts["dual.test"] = [PUBLIC_V6, OTHER_PUBLIC_V6, PUBLIC_V6, PUBLIC, OTHER_PUBLIC]
    wire.send("https://dual.test/")
    assert [address for address, _ in network.connected_to] == [PUBLIC_V6, PUBLIC, OTHER_PUBLIC_V6, OTHER_PUBLIC]


def test_slow_lookups_stall_no_other_host(wire, network, receiver, monkeypatch):
    release = threading.Event()

    def getaddrinfo(host, *_, **__):
        if host != "quick.test":
            release.wait()
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))]

    async def race():
        waiting = [asyncio.create_task(wire.attempt(claim)) for claim in slow]
        try:
            assert (await asyncio.create_task(wire.attempt(quick))).accepted
            assert not any(task.done() for task in waiting)
        finally:
            release.set()
        assert all(outcome.accepted for outcome in await asyncio.gather(*waiting))

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    hosts = ["quick.test", *(f"slow{number}.test" for number in range(40))]  # more than any default thread pool
    network.hosts |= {host: lambda host=host: guard.system_resolver(host) for host in hosts}
    quick, *slow = (wire.claim(wire.save(receiver.url(host=host))) for host in hosts)
    wire.run(race())


def test_requests_share_a_lookup_that_outlives_the_one_that_began_it(wire, network, receiver):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def slow():
        asked.set()
        await answer.wait()
        return ["127.0.0.1"]

    async def give_up_the_first():
        first, second = (asyncio.create_task(wire.attempt(claim)) for claim in claims)
        await asked.wait()
        first.cancel()
        await asyncio.wait([first])
        answer.set()
        return await second

    network.hosts["shared.test"] = slow
    claims = [wire.claim(wire.save(receiver.url(host="shared.test"))) for _ in range(2)]
    assert wire.run(give_up_the_first()).accepted
    assert network.lookups == ["shared.test"]


def test_a_client_is_refused_a_private_address_with_an_httpx_error(make_store, network):
    async def get(url):
        async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
            await client.get(url)

    transport = PinnedTransport(make_store(allowed_networks=None).settings, network.resolve, network.connect)
    network.hosts["inside.test"] = ["10.0.0.1"]
    for host in ("inside.test", "0xa.1", "[::ffff:10.0.0.1]"):
        with pytest.raises(httpx.ConnectError, match=r"blocked \(private_address\)"):
            asyncio.run(get(f"https://{host}/"))
    assert (network.lookups, network.connected_to) == (["inside.test"], [])
