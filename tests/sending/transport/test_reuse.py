import asyncio

import pytest

from tests.support.network.receiver import Receiver, after, close, raw, reset, respond, tls_context
from tests.support.waiting import wait_for
from webhooks_admin.sending.transport import pinned

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"


@pytest.fixture(params=["http", "https"])
def either(request, network):
    receiver = request.getfixturevalue("receiver" if request.param == "http" else "tls_receiver")
    network.serve(receiver)
    return receiver


@pytest.fixture
def wire(make_wire, ca_bundle, monkeypatch):
    monkeypatch.setattr(pinned, "_AT_ONCE", 30)  # however slow this machine is
    return make_wire(ca_bundle=ca_bundle)


def test_one_connection_carries_replies_of_every_framing(wire, either):
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\nTrailer: x\r\n\r\n"
    framings = [chunked, b"HTTP/1.1 204 No Content\r\n\r\n", b"HTTP/1.1 100 Continue\r\n\r\n" + OK]
    replies = [respond(500, "a"), *(raw(reply, keep_open=True) for reply in framings), respond(200, "c")]
    endpoint = wire.save(either.script("/", *replies))
    assert [wire.deliver(endpoint).excerpt for _ in replies] == ["a", "b", "", "", "c"]
    assert either.connections == 1


def test_a_connection_closed_while_idle_costs_no_attempt(wire, either):
    endpoint = wire.save(either.url())
    assert wire.deliver(endpoint).accepted
    either.drop_connections()
    wait_for(lambda: not either.open_connections, "the connection to close")
    assert wire.deliver(endpoint).accepted
    assert [request.connection for request in either.requests] == [1, 2]


@pytest.mark.parametrize("ending", [close, reset])
def test_a_connection_closed_just_as_it_is_reused_costs_no_attempt(wire, either, ending):
    endpoint = wire.save(either.script("/", respond(), ending, respond(), ending))
    assert [wire.deliver(endpoint).error_code for _ in range(3)] == [None, None, "connection"]
    assert [request.connection for request in either.requests] == [1, 1, 2, 2, 3]


def test_a_408_on_a_kept_connection_costs_no_attempt(wire, either):
    endpoint = wire.save(either.script("/", respond(), respond(408), respond(), respond(408)))
    assert [wire.deliver(endpoint).status_code for _ in range(3)] == [200, 200, 408]
    assert [request.connection for request in either.requests] == [1, 1, 2, 2, 3]


@pytest.mark.parametrize(("ending", "code"), [(close, "connection"), (respond(408), "http_status")])
def test_a_request_that_the_receiver_had_time_to_work_on_is_not_sent_again(wire, receiver, monkeypatch, ending, code):
    monkeypatch.setattr(pinned, "_AT_ONCE", 0.1)
    endpoint = wire.save(receiver.script("/", respond(), after(0.2, ending), respond()))
    assert [wire.deliver(endpoint).error_code for _ in range(2)] == [None, code]
    assert len(receiver.requests) == 2


def test_a_receiver_that_closes_after_each_reply_without_notice_costs_no_attempt(wire, either):
    async def one_after_another(claims):
        return [(await wire.attempt(claim)).error_code for claim in claims]

    async def race():
        return await asyncio.gather(*map(one_after_another, lanes))

    endpoint = wire.save(either.script("/", respond(keep_open=False)))
    lanes = [[wire.claim(endpoint) for _ in range(10)] for _ in range(4)]
    assert wire.run(race()) == [[None] * 10] * 4
    assert len(either.requests) == 40


def test_a_request_that_was_partly_answered_is_not_sent_again(wire, receiver):
    endpoint = wire.save(receiver.script("/", respond(), raw(b"HTTP/1.1 2")))
    assert [wire.deliver(endpoint).error_code for _ in range(2)] == [None, "connection"]
    assert len(receiver.requests) == 2


def test_what_is_left_of_one_reply_is_never_taken_for_the_next(wire, receiver):
    for first in [
        OK + OK,
        OK + b"HTTP/1.1 200",
        OK + b"junk",
        b"HTTP/1.1 200 OK\r\ncontent-length: 9000\r\n\r\n" + b"x" * 5000,
        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n",
    ]:
        endpoint = wire.save(receiver.script("/", raw(first, keep_open=True), respond(500)))
        assert [wire.deliver(endpoint).status_code for _ in range(2)] == [200, 500]
        assert receiver.requests[-1].connection != receiver.requests[-2].connection


def test_a_connection_on_which_a_large_request_was_refused_is_not_used_again(wire, either):
    endpoint = wire.save(either.script("/", respond(), respond(413)))
    assert [wire.deliver(endpoint, b"1" * 100_000).status_code for _ in range(3)] == [200, 413, 413]
    assert [request.connection for request in either.requests] == [1, 1, 2]


def test_a_connection_is_not_reused_for_a_name_that_its_certificate_was_not_checked_for(wire, network, authority):
    with Receiver(tls=tls_context(authority, "a.test", "b.test")) as receiver:
        network.serve(receiver, "a.test", "b.test", "c.test")
        codes = [wire.send(receiver.url(host=f"{name}.test")).error_code for name in "abca"]
    assert codes == [None, None, "tls", None]
    assert receiver.server_names == ["a.test", "b.test", "c.test"]
    assert [request.connection for request in receiver.requests] == [1, 2, 1]


def test_the_certificate_is_checked_against_the_name_as_dns_spells_it(wire, network, authority):
    with Receiver(tls=tls_context(authority, "xn--fa-hia.test", "dotted.test")) as receiver:
        network.serve(receiver, "xn--fa-hia.test", "dotted.test.")
        assert wire.send(receiver.url(host="Faß.test")).accepted
        assert wire.send(receiver.url(host="dotted.test.")).accepted
    assert receiver.server_names == ["xn--fa-hia.test", "dotted.test"]


def test_no_cookie_is_kept(wire, receiver):
    endpoint = wire.save(receiver.script("/", respond(headers={"Set-Cookie": "session=1"})))
    assert all(wire.deliver(endpoint).accepted for _ in range(2))
    assert "cookie" not in receiver.requests[1].headers


def test_proxy_variables_and_netrc_are_ignored(make_wire, network, receiver, monkeypatch, tmp_path):
    (tmp_path / ".netrc").write_text("default login someone password something\n")
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    with Receiver() as proxy:
        network.serve(proxy)
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url())
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert make_wire().send(receiver.url()).accepted
    assert proxy.connections == 0
    assert "authorization" not in receiver.requests[0].headers
