import asyncio
from base64 import b64decode

import psutil
import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from tests.support.network.receiver import tls_context
from webhooks_admin.errors import Invalid
from webhooks_admin.protocol.headers import clean_headers
from webhooks_admin.protocol.urls import MAX_URL_LENGTH, parse_url

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def test_the_request_is_exactly_this(wire, receiver):
    payload = '{"b": 1.10,  "a":"\\u00e9é"}'.encode()
    claim = wire.claim(wire.save(f" {receiver.url('/a/../b%2f//é x?ids[]=1&q=%zz#part', 'LOCALHOST')}\n"), payload)
    assert wire.run(wire.attempt(claim)).accepted
    (request,) = receiver.requests
    assert (request.method, request.target, request.body) == ("POST", "/a/../b%2f//%C3%A9%20x?ids[]=1&q=%zz", payload)
    headers = request.headers
    assert len(headers) == len(request.header_lines)
    assert headers.pop("webhook-signature").startswith("v1,")
    assert headers == {
        "host": f"localhost:{receiver.port}",
        "content-length": str(len(payload)),
        "content-type": "application/json",
        "accept": "*/*",
        "accept-encoding": "identity",
        "user-agent": "webhooks-admin Webhooks",
        "webhook-id": claim.message_id,
        "webhook-timestamp": "1794052800",
        "webhook-event-type": "invoice.paid",
    }


def test_the_headers_of_http_itself_have_their_usual_spelling(wire, receiver):
    wire.send(receiver.url(host="me:pw@127.0.0.1"))
    names = {name for name, _ in receiver.requests[0].header_lines if not name.startswith("webhook-")}
    assert names == {
        "Host",
        "Content-Length",
        "Content-Type",
        "Accept",
        "Accept-Encoding",
        "User-Agent",
        "Authorization",
    }


def sent(receiver, name):
    return [value for given, value in receiver.requests[-1].header_lines if given.lower() == name]


@pytest.mark.parametrize(
    ("settings", "headers", "expected"),
    [
        ({"app_name": "Café Acme"}, {}, "Caf%C3%A9 Acme Webhooks"),
        ({"app_name": "Acme", "user_agent": "acme/2"}, {}, "acme/2"),
        ({"user_agent": "acme/2"}, {"USER-AGENT": "own"}, "own"),
    ],
)
def test_the_most_particular_user_agent_is_sent(make_wire, receiver, settings, headers, expected):
    make_wire(**settings).send(receiver.url(), headers=headers)
    assert sent(receiver, "user-agent") == [expected]


def test_credentials_in_the_url_become_basic_authentication(wire, receiver):
    for userinfo, credentials in [("me:p%40ss", "me:p@ss"), ("me@a.test:p:é", "me@a.test:p:é"), ("token", "token:")]:
        wire.send(receiver.url(host=f"{userinfo}@127.0.0.1"))
        (header,) = sent(receiver, "authorization")
        assert b64decode(header.removeprefix("Basic ")).decode() == credentials
        assert sent(receiver, "host") == [f"127.0.0.1:{receiver.port}"]


def test_an_own_authorization_header_is_sent_alone(wire, receiver):
    wire.send(receiver.url(host="me:pw@127.0.0.1"), headers={"AUTHORIZATION": "Bearer own"})
    assert sent(receiver, "authorization") == ["Bearer own"]


LABELS = st.sampled_from(["a", "a_b", "-", "faß", "xn--", "xn--a", "例", "אב", "0x1", "1", "x" * 63])
NAMES = st.lists(LABELS | st.text(min_size=1, max_size=2), min_size=1, max_size=4).map(".".join)
HOSTS = NAMES | st.ip_addresses(v=4).map(str) | st.ip_addresses(v=6).map("[{}]".format)
TEXT = st.text(st.characters(min_codepoint=32, max_codepoint=126) | st.characters(min_codepoint=128), max_size=12)


def test_any_host_that_can_be_saved_is_connected_to(make_wire, network):
    wire = make_wire(guard=False)

    @settings(max_examples=100)
    @given(HOSTS, st.sampled_from(["", ":", ":1", ":65535", ".", ".:443"]))
    def check(host, port):
        url = f"https://{host}{port}/"
        try:
            endpoint = wire.save(url)
        except Invalid:
            reject()
        origin = parse_url(url).origin
        network.hosts[origin.host] = ["127.0.0.9"]
        assert wire.deliver(endpoint).error_code == "connection"  # this network has no routes
        assert network.connected_to.pop() in {(origin.host, origin.port), ("127.0.0.9", origin.port)}
        assert origin.host.encode("idna") == origin.host.encode()  # as the system's resolver and TLS encode it

    check()


def test_any_path_credentials_and_headers_that_can_be_saved_arrive(wire, receiver):
    names = st.text("aZ0-_!#$%&'*+.^`|~", min_size=1) | st.sampled_from(["Content-Type", "Expect", "TE", "Cookie"])
    values = st.text(st.sampled_from([*map(chr, range(32, 127)), "\t"]))

    @given(
        st.text("a:@%é ", max_size=5),
        TEXT,
        st.dictionaries(names, values, max_size=3),
        st.sampled_from(["standard", "ed25519", "rfc9421"]),
    )
    @example("a", "é" * 4000, {"X": "y" * 16000}, "rfc9421")
    def check(userinfo, path, headers, signing):
        url = receiver.url(f"/{path}", f"{userinfo}@127.0.0.1")
        try:
            endpoint = wire.save(url, headers=headers, signing=signing, key_id="k")
        except Invalid:
            reject()
        assert wire.deliver(endpoint).accepted
        assert receiver.requests[-1].target == parse_url(url).target
        assert all(sent(receiver, name.lower()) == [value] for name, value in clean_headers(headers).items())

    check()


def test_the_longest_url_with_credentials_that_can_be_saved_is_sent(wire, receiver):
    assert wire.send(receiver.url(host="user@127.0.0.1").ljust(MAX_URL_LENGTH, "x")).accepted


def test_a_large_payload_arrives_whole_and_is_not_copied_for_receivers_that_do_not_read(
    make_wire, tls_receiver, ca_bundle, authority, network
):
    payload, process = b'"%b"' % (b"0123456789" * (1 << 21)), psutil.Process()
    wire = make_wire(ca_bundle=ca_bundle)
    assert wire.send(tls_receiver.url(), payload).accepted
    assert tls_receiver.requests[0].body == payload

    async def growth_while_nobody_reads():
        writers = []

        def stop_reading(reader, writer):
            writer.transport.pause_reading()
            writers.append(writer)

        async with await asyncio.start_server(stop_reading, "127.0.0.1", ssl=tls_context(authority)) as server:
            address = server.sockets[0].getsockname()
            network.routes[address] = address
            endpoint_id = wire.save(f"https://127.0.0.1:{address[1]}/")
            before = process.memory_info().rss
            attempts = [asyncio.create_task(wire.attempt(wire.claim(endpoint_id, payload))) for _ in range(10)]
            while len(writers) < 10 and not any(attempt.done() for attempt in attempts):
                await asyncio.sleep(0.05)
            assert len(writers) == 10
            await asyncio.sleep(0.5)
            growth = process.memory_info().rss - before
            for writer in writers:
                writer.transport.abort()
            assert {outcome.error_code for outcome in await asyncio.gather(*attempts)} == {"connection"}
        return growth

    assert wire.run(growth_while_nobody_reads()) < 2 * len(payload)
