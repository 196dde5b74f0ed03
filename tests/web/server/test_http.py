"""The server's HTTP, with a small WSGI application and raw sockets."""

import asyncio
import http.client
import json
import os
import socket
import threading

import pytest
import uvloop

from webhooks_admin.web.server.connection import SHORT_BODY
from webhooks_admin.web.server.event_loop import Server


def application(environ, start_response):
    match environ["PATH_INFO"]:
        case "/stream":
            start_response("200 OK", [])
            return iter([b"one", b"", b"two" * 100_000])
        case "/broken-stream":
            start_response("200 OK", [])
            return (b"%d" % (1 // number) for number in (1, 0))
        case "/split-header":
            start_response("200 OK", [("Location", "/\r\nSet-Cookie: a=b"), ("Content-Length", "0")])
            return []
        case "/fail":
            raise ValueError
    seen = {name: value for name, value in environ.items() if isinstance(value, str)}
    body = json.dumps({**seen, "body": environ["wsgi.input"].read().decode()}).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


@pytest.fixture(scope="module")
def address():
    listener, (stop_pipe, keep_running) = socket.create_server(("127.0.0.1", 0)), os.pipe()

    async def serve():
        await Server(application, asyncio.get_running_loop()).run(listener, stop_pipe, lambda: False)

    thread = threading.Thread(target=uvloop.run, args=(serve(),))
    thread.start()
    yield listener.getsockname()
    os.close(keep_running)
    thread.join()
    os.close(stop_pipe)


@pytest.fixture
def client(address):
    with socket.create_connection(address, timeout=30) as connection:
        yield connection


def ask(client, request):
    client.sendall(request)
    with http.client.HTTPResponse(client, method="HEAD" if request.startswith(b"HEAD") else None) as answer:
        answer.begin()
        return answer, answer.read()


def seen(client, request):
    answer, body = ask(client, request)
    assert answer.status == 200
    return json.loads(body)


def test_the_environ_has_the_decoded_path_and_joined_headers_but_no_header_with_an_underscore(client):
    headers = b"Cookie: a=1\r\nCookie: b=2\r\nX-A: 1 \r\nx-a: 2\r\nX_Forwarded_For: 10.0.0.1\r\n"
    environ = seen(client, b"GET http://x/a%20b?c=%20 HTTP/1.1\r\n" + headers + b"\r\n")
    assert (environ["PATH_INFO"], environ["QUERY_STRING"]) == ("/a b", "c=%20")
    assert (environ["HTTP_COOKIE"], environ["HTTP_X_A"]) == ("a=1; b=2", "1,2")
    assert "HTTP_X_FORWARDED_FOR" not in environ


@pytest.mark.parametrize("size", [1, 1 << 16, SHORT_BODY, SHORT_BODY + 1, 5 << 20])
def test_one_connection_carries_bodies_with_a_length_and_in_chunks(client, size):
    body = os.urandom(size).hex()[:size].encode()
    for request in 2 * [
        b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (size, body),
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\nX-Late: 1\r\n\r\n" % (size, body),
    ]:
        environ = seen(client, request)
        assert environ["body"].encode() == body
        assert "HTTP_X_LATE" not in environ


def test_a_request_that_offers_an_upgrade_is_served_with_its_body(client):
    request = b"POST / HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi"
    assert [seen(client, request)["body"] for _ in range(2)] == ["hi", "hi"]


def test_a_client_that_expects_100_continue_gets_it(client):
    client.sendall(b"POST / HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: 2\r\n\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert seen(client, b"hi")["body"] == "hi"


def test_a_streamed_answer_is_chunked_and_a_head_request_gets_no_body(client):
    for path in (b"/stream", b"/"):
        assert ask(client, b"HEAD %b HTTP/1.1\r\n\r\n" % path)[0].status == 200
    assert ask(client, b"GET /stream HTTP/1.1\r\n\r\n")[1] == b"one" + b"two" * 100_000
    answer, body = ask(client, b"GET /stream HTTP/1.0\r\n\r\n")
    assert (answer.chunked, body) == (False, b"one" + b"two" * 100_000)


def test_a_stream_that_fails_does_not_look_complete(client):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        ask(client, b"GET /broken-stream HTTP/1.1\r\n\r\n")


def test_a_pipelined_request_is_left_for_a_new_connection(client):
    answer, body = ask(client, b"GET /first HTTP/1.1\r\n\r\nGET /second HTTP/1.1\r\n\r\n")
    assert (json.loads(body)["PATH_INFO"], answer.headers["Connection"], client.recv(1)) == ("/first", "close", b"")


def test_a_client_that_has_closed_its_sending_side_gets_its_answer(client):
    client.sendall(b"GET /stream HTTP/1.0\r\n\r\n")
    client.shutdown(socket.SHUT_WR)
    with client.makefile("rb") as answer:
        assert answer.read().count(b"two") == 100_000


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"GET /fail HTTP/1.1\r\n\r\n", 500),
        (b"GET /split-header HTTP/1.1\r\n\r\n", 500),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", 400),
        (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\n" + b"A: 1\r\n" * 101 + b"\r\n", 431),
        (b"GET / HTTP/1.1\r\nA: " + b"1" * (2 << 20), 431),
    ],
    ids=lambda value: str(value)[:70],
)
def test_a_faulty_request_or_answer_gives_a_problem_document(client, request_, status):
    answer, body = ask(client, request_)
    assert (answer.status, json.loads(body)["status"]) == (status, status)
    assert "Set-Cookie" not in answer.headers
