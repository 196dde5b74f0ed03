"""A proxy's own trouble is `proxy`, and a receiver that it cannot reach is `connection`, as each proxy words them."""

import asyncio
import socketserver
import threading
from contextlib import contextmanager

import pytest

from tests.support.network.receiver import Receiver, drip, raw, respond
from webhooks_admin.protocol.addresses import AddressPolicy
from webhooks_admin.sending.transport.guard import Guard, system_resolver
from webhooks_admin.sending.transport.proxy import Proxy

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

ENVOY = "upstream connect error or disconnect/reset before headers. reset reason: "


def status_line(text):
    return raw(f"HTTP/1.1 {text}\r\n\r\n".encode())


def squid(status, error):
    return respond(status, "<html>", {"X-Squid-Error": error})


def body_comes_late(body):
    return drip(body, 0.001, first=b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: %d\r\n\r\n" % len(body))


ANSWERS = {
    "proxy": {
        **{f"a bare {status}": respond(status) for status in (500, 501, 503, 505)},
        "Smokescreen is overloaded": respond(503, "Proxy overloaded. Please retry later.\n", {"Retry-After": "1"}),
        "Smokescreen has a fault": respond(500, headers={"X-Smokescreen-Error": "An unexpected error occurred"}),
        "Squid has no sockets": squid(500, "ERR_SOCKET_FAILURE 24"),
        "Squid is stopping": squid(503, "ERR_SHUTTING_DOWN 0"),
        "Squid lost its parent": squid(502, "ERR_CONNECT_FAIL 0"),
        "tinyproxy has a fault": status_line("503 Internal error"),
        "tinyproxy lost its parent": status_line("502 Unable to connect to upstream proxy"),
        "Envoy is at a limit": respond(503, ENVOY + "overflow"),
        "Envoy has no sockets": respond(503, ENVOY + "local connection failure"),
        "a body that never comes": raw(b"HTTP/1.1 503 Busy\r\nContent-Length: 9\r\n\r\n", keep_open=True),
    },
    "connection": {
        "Smokescreen is refused": respond(502, headers={"X-Smokescreen-Error": "Failed to connect to remote host"}),
        "Smokescreen times out": respond(504),
        "Squid is refused": squid(503, "ERR_CONNECT_FAIL 111"),
        "Squid finds no address": squid(503, "ERR_DNS_FAIL 0"),
        "tinyproxy is refused": status_line("500 Unable to connect"),
        "Envoy is refused": respond(503, ENVOY + "remote connection failure"),
        "Envoy times out": respond(503, ENVOY + "connection timeout"),
        "Envoy finds no address": body_comes_late(b"DNS resolution failure"),
    },
}


@contextmanager
def socks_proxy(reply):
    """The port of a SOCKS5 proxy that connects nowhere, and answers every request with this reply."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\x05\x00", bytes([5, reply, 0, 1, 0, 0, 0, 0, 0, 0])):
                self.request.recv(512)
                self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def trial(url):
    """What `doctor` warns of."""
    return asyncio.run(Proxy(url, Guard(AddressPolicy(guard=False), system_resolver)).check(30))


@pytest.mark.parametrize("code", ANSWERS)
def test_an_http_proxys_answer_says_whose_trouble_it_is_and_doctor_warns_of_each(make_wire, network, code):
    with Receiver() as proxy:
        network.serve(proxy)
        wire = make_wire(proxy_url=proxy.url())
        endpoint = wire.save("http://127.0.0.1:9/")
        for case, answer in ANSWERS[code].items():
            proxy.default = answer
            assert wire.deliver(endpoint).error_code == code, case
            assert "trial tunnel" in trial(proxy.url()), case
        proxy.default = respond(200)
        assert trial(proxy.url()) is None


@pytest.mark.parametrize(
    ("reply", "host", "code"),
    [
        (1, "127.0.0.1", "proxy"),
        (7, "127.0.0.1", "proxy"),
        (5, "127.0.0.1", "connection"),
        (1, "gone.test", "connection"),
    ],
)
def test_a_socks_reply_says_whose_trouble_it_is(make_wire, network, reply, host, code):
    with socks_proxy(reply) as port:
        network.routes["127.0.0.1", port] = "127.0.0.1", port
        url = f"socks5://127.0.0.1:{port}"
        assert make_wire(proxy_url=url, proxy_resolves=True).send(f"http://{host}:9/").error_code == code
        assert "trial tunnel" in trial(url)
