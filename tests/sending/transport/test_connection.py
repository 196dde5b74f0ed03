"""The reply reader, fed directly, because only so can a test choose where one read ends and the next begins."""

import asyncio
from itertools import pairwise

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhooks_admin.protocol.outcomes import AttemptFailed
from webhooks_admin.protocol.urls import Origin
from webhooks_admin.sending.transport.connection import MAX_HEAD, ClosedUnanswered, Connection, Route
from webhooks_admin.sending.transport.request import WireRequest

LIMIT = 32
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"


class Socket(asyncio.Transport):
    aborted = False

    def write(self, data):
        pass

    def abort(self):
        self.aborted = True

    def is_closing(self):
        return self.aborted

    def get_write_buffer_size(self):
        return 0

    def set_write_buffer_limits(self, high):
        pass


def read(*reads):
    """(status, body, whether that is all of it) or the failure's message, once the receiver has closed."""

    async def exchange():
        socket, connection = Socket(), Connection(Route(Origin("http", "a.test", 80)), "127.0.0.1", lambda _: None)
        connection.connection_made(socket)
        reply = connection.send(WireRequest(b"", b""))
        for data in reads:
            if data and not socket.aborted:
                connection.data_received(data)
        connection.connection_lost(None)
        try:
            response = reply.result()
        except AttemptFailed as failure:
            return failure.message
        except ClosedUnanswered:
            return "unanswered"
        body, whole = b"", True
        try:
            async for data in response.stream:
                body += data
        except httpx.RemoteProtocolError:
            whole = False
        return response.status_code, body[:LIMIT], whole and len(body) <= LIMIT

    return asyncio.run(exchange())


REPLIES = [
    (OK + b"Content-Length: 2\r\n\r\nhi", (200, b"hi", True)),
    (OK + b"\r\nuntil closed", (200, b"until closed", True)),
    (OK + b"transfer-encoding: identity\r\n\r\nuntil closed", (200, b"until closed", True)),
    (CHUNKED + b"1;x=y\r\nh\r\n1\r\ni\r\n0\r\n\r\n", (200, b"hi", True)),
    (CHUNKED + b"0001  \r\nh\r\n1 \r\ni\r\n0 \r\n\r\n", (200, b"hi", True)),
    (OK + b"Transfer-Encoding:\r\n chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", (200, b"hi", True)),
    (b"HTTP/1.0 503\ncontent-length:2\n\nhi", (503, b"hi", True)),
    (b"\r\nHTTP/1.1 200 Tr\xe8s bien\r\nbad name: \x00\r\n folded\r\nno colon\r\n\r\n", (200, b"", True)),
    (b"HTTP/1.1 100 \r\n\r\n\r\nHTTP/1.1 103 \r\ncontent-length: 9\r\n\r\n" + OK + b"\r\nhi", (200, b"hi", True)),
    (b"HTTP/1.1 204 \r\ncontent-length: 9\r\n\r\n", (204, b"", True)),
    (b"HTTP/1.1 999 \r\n\r\n", (999, b"", True)),
    (OK + b"content-length: 2\r\nContent-Length: 2\r\n\r\nhi", (200, b"hi", True)),
    (OK + b"content-length: 2\r\ncontent-length: 3\r\n\r\nhi", (200, b"", False)),
    (OK + b"content-length: -1\r\n\r\nhi", (200, b"", False)),
    (OK + b"content-length: " + b"9" * 30 + b"\r\n\r\nhi", (200, b"", False)),
    (OK + b"content-length: 9\r\n\r\ncut", (200, b"cut", False)),
    (CHUNKED + b"2\r\nhi\r\nnot a size\r\n", (200, b"hi", False)),
    (CHUNKED + b"2\r\nhi\r\n", (200, b"hi", False)),
    (OK + b"\r\n" + b"x" * LIMIT, (200, b"x" * LIMIT, True)),
    (OK + b"\r\n" + b"x" * (LIMIT + 1), (200, b"x" * LIMIT, False)),
]


@pytest.mark.parametrize(("reply", "expected"), REPLIES, ids=range(len(REPLIES)))
def test_a_reply_reads_the_same_wherever_it_is_split(reply, expected):
    assert read(*(bytes([byte]) for byte in reply)) == expected
    for cut in range(len(reply)):
        assert read(reply[:cut], reply[cut:]) == expected


@pytest.mark.parametrize(
    "reply", [b"hello", b"\x15\x03\x03\x00\x02", b"HTTP/2 200\r\n\r\n", b"HTTP/1.1 2000\r\n\r\n", b"HTTP/1.1 099 \n\n"]
)
def test_what_is_not_http_is_called_so(reply):
    assert "not HTTP" in read(reply)


def test_a_head_may_have_64_kib_and_not_a_byte_more():
    def head(size):
        return (OK + b"x: ").ljust(size - 4, b"y") + b"\r\n\r\n"

    assert read(head(MAX_HEAD) + b"hi") == (200, b"hi", True)
    assert read(b"HTTP/1.1 100 \r\n\r\n" + head(MAX_HEAD) + b"hi") == (200, b"hi", True)
    assert "64 KiB" in read(head(MAX_HEAD + 1))


FRAGMENTS = [
    *(b"HTTP/1.1 %d \r\n" % status for status in (100, 101, 200, 204, 304, 500)),
    *(b"\r\n", b"\r\n\r\n", b"\n", b"\r", b"\x00", b" ", b"0\r\n\r\n", b"3\r\nabc\r\n", b"f" * 17, b"x" * 40),
    *(b"content-length: ", b"content-length: 3\r\n", b"transfer-encoding: ", b"transfer-encoding: chunked\r\n"),
    *(b"connection: close\r\n", b"connection: upgrade\r\nupgrade: h2c\r\n"),
]


@settings(max_examples=400)
@given(
    st.sampled_from([b"", OK, OK, CHUNKED]),
    st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4), max_size=12).map(b"".join),
    st.lists(st.integers(0, 120), max_size=6),
)
def test_any_bytes_split_anywhere_give_the_verdict_that_they_give_whole(start, rest, cuts):
    reply = start + rest
    assert read(*(reply[begin:end] for begin, end in pairwise([0, *sorted(cuts), None]))) == read(reply)
