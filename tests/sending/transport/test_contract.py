"""What an httpx transport does. Every test runs against ours and against httpx's own, so the two cannot drift apart."""

import asyncio
import gzip
import socket
import ssl
import threading
import tracemalloc

import httpx
import pytest
import trustme
import uvloop

from tests.support.network.receiver import Receiver, after, close, drip, hang, raw, reset, respond, tls_context
from tests.support.waiting import wait_for
from webhooks_admin.sending.transport import PinnedTransport

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture(params=["ours", "httpx"])
def transport(request, make_store, ca_bundle):
    if request.param == "ours":
        return PinnedTransport(make_store(ca_bundle=ca_bundle).settings)
    return httpx.AsyncHTTPTransport(verify=ssl.create_default_context(cafile=ca_bundle))


@pytest.fixture
def run():
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield lambda coroutine: runner.run(asyncio.wait_for(coroutine, 60))


@pytest.fixture
def client(transport, run, backend):
    client = run(httpx.AsyncClient(transport=transport, timeout=50, trust_env=False).__aenter__())
    yield client
    run(client.__aexit__())


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/"


def test_any_method_path_and_headers_arrive_over_one_connection(client, run, tls_receiver):
    methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"]
    for method in methods:
        headers = [("X-Twice", "1"), ("x-twice", "2")]
        response = run(client.request(method, tls_receiver.url("/a b/é"), params={"q": "1&2"}, headers=headers))
        request = tls_receiver.requests[-1]
        assert (response.status_code, request.method, request.target) == (200, method, "/a%20b/%C3%A9?q=1%262")
        assert request.header_lines[-2:] == headers or request.header_lines[-3:-1] == headers
        assert request.headers["host"] == f"127.0.0.1:{tls_receiver.port}"
    assert tls_receiver.connections == 1


def test_the_target_extension_is_sent_as_it_is(client, run, receiver):
    run(client.get(receiver.url(), extensions={"target": b"/a/../b%2f?x[]=%zz"}))
    assert receiver.requests[0].target == "/a/../b%2f?x[]=%zz"


def test_a_request_body_of_any_kind_arrives(client, run, receiver):
    async def parts(*pieces):
        for piece in pieces:
            yield piece

    large = bytes(range(256)) * 8192
    for given, expected in [
        ({"content": large}, large),
        ({"data": {"a": "b c"}}, b"a=b+c"),
        ({"json": [1]}, b"[1]"),
        ({"content": parts(b"one", b"two")}, b"onetwo"),
        ({"content": parts()}, b""),
        ({"content": parts(b"one", b"two"), "headers": {"content-length": "6"}}, b"onetwo"),
        ({}, b""),
    ]:
        assert run(client.post(receiver.url(), **given)).status_code == 200
        assert receiver.requests[-1].body == expected
    assert receiver.connections == 1


def test_a_header_with_a_line_break_is_refused(client, run, receiver):
    for value in ("a\r\nX-Smuggled: 1", "a\nb", "a\rb"):
        with pytest.raises(httpx.LocalProtocolError):
            run(client.get(receiver.url(), headers={"X": value}))
    assert receiver.requests == []


def test_a_reply_has_its_status_line_and_every_header(client, run, receiver):
    head = b"HTTP/1.0 418 Short and stout\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nX-Padded:   v  \r\nX-Empty:\r\n\r\n"
    response = run(client.get(receiver.script("/", raw(head + b"tea"))))
    assert (response.http_version, response.status_code, response.reason_phrase) == ("HTTP/1.0", 418, "Short and stout")
    expected = [(b"Set-Cookie", b"a=1"), (b"Set-Cookie", b"b=2"), (b"X-Padded", b"v"), (b"X-Empty", b"")]
    assert (response.headers.raw, response.text) == (expected, "tea")


def test_a_reply_body_of_any_framing_and_size_is_read_whole(client, run, tls_receiver):
    large = bytes(range(256)) * 16384
    chunked = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\nTrailer: x\r\n\r\n"
    for reply, expected in [
        (respond(200, large), large),
        (raw(chunked, keep_open=True), b"hello"),
        (respond(200, gzip.compress(b"hello"), {"Content-Encoding": "gzip"}), b"hello"),
        (raw(b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 204 None\r\n\r\n", keep_open=True), b""),
        (raw(b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", keep_open=True), b""),
    ]:
        assert run(client.get(tls_receiver.script("/", reply))).content == expected
    assert tls_receiver.connections == 1


def test_the_reply_to_a_head_request_has_no_body(client, run, receiver):
    for framing in (b"Content-Length: 9", b"Transfer-Encoding: chunked"):
        response = run(client.head(receiver.script("/", raw(OK + framing + b"\r\n\r\n", keep_open=True))))
        assert (response.status_code, response.content) == (200, b"")
    assert run(client.get(receiver.script("/", respond(200, "next")))).text == "next"
    assert receiver.connections == 1


def test_a_reply_is_streamed_as_it_comes(client, run, receiver):
    async def read():
        async with client.stream("GET", receiver.script("/", reply)) as response:
            pieces = []
            async for piece in response.aiter_raw():
                pieces.append(piece)
                first_was_read.set()
            return pieces

    def reply(exchange):
        exchange.socket.sendall(OK + b"\r\nfirst")
        return after(first_was_read, raw(b"second"))(exchange)

    first_was_read = threading.Event()
    assert run(read()) == [b"first", b"second"]


def test_a_reply_that_nobody_reads_takes_little_memory_and_its_connection_is_closed(client, run, receiver):
    async def dawdle():
        async with client.stream("GET", receiver.script("/", flood)):
            tracemalloc.start()
            try:
                await asyncio.sleep(0.3)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    def flood(exchange):
        exchange.socket.sendall(OK + b"\r\n")
        while True:
            exchange.socket.sendall(bytes(16384))

    assert run(dawdle()) < 2 << 20
    assert run(client.get(receiver.url("/next"))).status_code == 200
    wait_for(lambda: receiver.open_connections == 1, "the flooded connection to close")


def test_the_client_follows_redirects_and_authenticates(client, run, receiver):
    receiver.script("/old", respond(303, "moved", {"Location": "/new"}))
    response = run(client.post(receiver.url("/old"), json={}, auth=("me", "pw"), follow_redirects=True))
    assert (response.url.path, len(response.history)) == ("/new", 1)
    assert [(r.method, r.headers["authorization"]) for r in receiver.requests] == [
        ("POST", "Basic bWU6cHc="),
        ("GET", "Basic bWU6cHc="),
    ]


def test_requests_at_once_each_get_their_own_reply(client, run, receiver):
    async def ask():
        return await asyncio.gather(*(client.post(receiver.url(), content=str(number)) for number in range(20)))

    receiver.default = lambda exchange: respond(200, exchange.request.body)(exchange)
    for _ in range(2):
        assert [response.json() for response in run(ask())] == list(range(20))


BAD_REPLIES = {
    "closed": (close, httpx.RemoteProtocolError),
    "reset": (reset, httpx.ReadError),
    "not HTTP": (raw(b"SSH-2.0-OpenSSH\r\n\r\n"), httpx.RemoteProtocolError),
    "cut body": (raw(OK + b"Content-Length: 9\r\n\r\ncut"), httpx.RemoteProtocolError),
    "bad chunk": (raw(OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"), httpx.RemoteProtocolError),
    "no head": (hang, httpx.ReadTimeout),
    "no body": (drip(b"x", 60, first=OK + b"Content-Length: 1\r\n\r\n"), httpx.ReadTimeout),
}


@pytest.mark.parametrize(("reply", "error"), BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_bad_reply_raises_the_httpx_error_for_it(client, run, receiver, reply, error):
    timeout = httpx.Timeout(50, read=0.1 if error is httpx.ReadTimeout else 50)
    with pytest.raises(error) as caught:
        run(client.get(receiver.script("/", reply), timeout=timeout))
    assert caught.value.request.url == receiver.url()


def test_a_failure_to_connect_raises_the_httpx_error_for_it(client, run, closed_port):
    with pytest.raises(httpx.ConnectError):
        run(client.get(closed_port))
    with Receiver(tls=tls_context(trustme.CA())) as stranger, pytest.raises(httpx.ConnectError):
        run(client.get(stranger.url()))
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(httpx.ConnectTimeout):
        run(client.get(f"https://127.0.0.1:{mute.getsockname()[1]}/", timeout=0.1))
    with pytest.raises(httpx.UnsupportedProtocol):
        run(client.get("ftp://127.0.0.1/"))


def test_an_attempt_sends_and_reads_the_same_over_either(make_wire, transport, receiver):
    wire = make_wire(transport, max_redirects=1, max_response_bytes=8)
    receiver.script("/b", respond(503, "overloaded", {"Retry-After": "7"}))
    receiver.script("/a/../%2f", respond(307, headers={"Location": "/b"}))
    outcome = wire.send(receiver.url("/a/../%2f?x[]=1"), b"[1.10]")
    assert (outcome.status_code, outcome.retry_after, outcome.excerpt, outcome.truncated) == (503, 7, "overload", True)
    assert [(r.target, r.body) for r in receiver.requests] == [("/a/../%2f?x[]=1", b"[1.10]"), ("/b", b"[1.10]")]
    cut = wire.send(receiver.script("/", raw(OK + b"Content-Length: 9\r\n\r\ncut")))
    assert (cut.accepted, cut.excerpt, cut.truncated) == (True, "cut", True)


def test_an_attempt_names_the_same_failures_over_either(make_wire, transport, receiver, closed_port):
    wire = make_wire(transport)
    with Receiver(tls=tls_context(trustme.CA())) as stranger:
        for url, code, words in [
            (closed_port, "connection", "127.0.0.1"),
            (receiver.script("/", close), "connection", "closed the connection"),
            (stranger.url(), "tls", "untrusted issuer"),
        ]:
            outcome = wire.send(url)
            assert (outcome.error_code, words in outcome.error_message) == (code, True), outcome


def test_an_attempt_keeps_its_deadline_over_either(make_wire, transport, receiver):
    outcome = make_wire(transport, total_timeout=0.2).send(receiver.script("/", hang))
    assert (outcome.error_code, "0.2 s" in outcome.error_message) == ("timeout", True)
