import asyncio
import gzip
import tracemalloc
import zlib
from datetime import timedelta

import httpx
import pytest
import webencodings
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.network.receiver import after, drip, hang, raw, respond
from webhooks_admin.sending.excerpt import Excerpt

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"


def endless(first, repeated):
    def reply(exchange):
        exchange.socket.sendall(first)
        while not exchange.closing.is_set():
            exchange.socket.sendall(repeated * (16384 // len(repeated)))

    return reply


def test_the_status_decides_and_is_explained(wire, receiver):
    for status, code, explanation in [
        (200, None, ""),
        (299, None, ""),
        (304, "redirect_not_followed", "304"),
        (401, "http_status", "401 Unauthorized. Check"),
        (410, "http_status", "gone"),
        (999, "http_status", "999"),
    ]:
        outcome = wire.send(receiver.script("/", respond(status)))
        assert (outcome.status_code, outcome.error_code, outcome.address) == (status, code, "127.0.0.1")
        assert explanation in (outcome.error_message or "")


def test_an_accepted_status_is_a_success_and_the_advice_names_the_field(make_wire, receiver):
    wire = make_wire(max_redirects=1)
    for status, code in [(302, None), (307, None), (409, None), (303, "redirect_not_followed"), (404, "http_status")]:
        url = receiver.script("/", respond(status, headers={"Location": "/done"}))
        outcome = wire.send(url, accepted_statuses=[409, 302, 307])
        assert (outcome.status_code, outcome.error_code) == (status, code)
    assert receiver.received("/done") == []
    outcome = wire.send(receiver.script("/", respond(302, headers={"Location": "/done"})))
    assert "add 302 to the endpoint's accepted_statuses" in outcome.error_message


def test_an_endpoints_own_timeout_replaces_the_usual_one_within_the_limit_in_force(make_wire, receiver):
    assert make_wire(total_timeout=0.1).send(receiver.script("/slow", after(0.3)), timeout=50).accepted
    hanging = make_wire().save(receiver.script("/", hang), timeout=0.2)
    assert "after 0.2 s" in make_wire().deliver(hanging).error_message
    assert "after 0.1 s" in make_wire(max_endpoint_timeout=0.1).deliver(hanging).error_message


def test_retry_after_is_kept_from_any_failed_reply(wire, receiver):
    for status, asked, seconds in [
        (429, "7", 7),
        (302, " 7 ", 7),
        (500, "9" * 5000, 86400),
        (503, "Sat, 07 Nov 2026 12:02:00 GMT", 120),
        (503, "\r\n\t7", 7),
        (503, "Sat, 07 Nov 2026\r\n  12:02:00 GMT", 120),
        (503, "-1", None),
        (503, "\xb2\x00", None),
        (200, "7", None),
    ]:
        outcome = wire.send(receiver.script("/", respond(status, headers={"RETRY-AFTER": asked})))
        assert (outcome.status_code, outcome.retry_after) == (status, seconds)


def test_the_excerpt_is_valid_text_within_the_limit(wire, receiver):
    for body, encoding, excerpt, truncated in [
        (b"x" * 4096, "", "x" * 4096, False),
        (b"x" * 4097, "", "x" * 4096, True),
        (b"x" * 4095 + "é".encode(), "", "x" * 4095, True),
        (b"a\x00b\xff\xed\xa0\x80", "", "a\ufffdb" + "\ufffd" * 4, False),
        (b"mislabelled", "utf-8", "mislabelled", False),
        (gzip.compress(b"hello"), "GZip", "hello", False),
        (gzip.compress(b"x" * 4096), "gzip", "x" * 4096, False),
        (gzip.compress(b"hello")[:-8], "gzip", "hello", True),
        (gzip.compress(b"hel") + gzip.compress(b"lo"), "gzip", "hel", True),
        (zlib.compress(b"hello"), "deflate", "hello", False),
        (b"not gzip", "gzip", "", True),
        (b"\x0b\x02\x80hello\x03", "br", "", True),
    ]:
        outcome = wire.send(receiver.script("/", respond(200, body, {"Content-Encoding": encoding})))
        assert (outcome.error_code, outcome.excerpt, outcome.truncated) == (None, excerpt, truncated)


def test_the_excerpt_is_read_in_the_charset_that_the_reply_declares(wire, receiver):
    for body, charset, excerpt in [
        ("Ungültige Signatur".encode("latin-1"), "ISO-8859-1", "Ungültige Signatur"),
        ("署名".encode("shift_jis"), '"Shift_JIS"', "署名"),
        ("né".encode("utf-16-le"), "utf-16le", "né"),
        (b"x" * 4095 + "署".encode("euc_jp"), "euc-jp", "x" * 4095),
        *(("né".encode(), charset, "né") for charset in ("", "nonsense", "base64", "idna", "utf-7", "\x00", "\xff")),
    ]:
        reply = respond(400, body, {"Content-Type": f"text/plain; charset={charset}"})
        assert wire.send(receiver.script("/", reply)).excerpt == excerpt


def test_any_bytes_in_any_charset_give_an_excerpt_that_can_be_stored(backend):
    @settings(max_examples=500)
    @given(
        st.sampled_from(sorted(set(webencodings.LABELS.values()))).map(lambda name: f"a/b; charset={name}".encode())
        | st.lists(st.sampled_from([b"a/b", b";charset", b"*", b"0", b"=", b"'", b'"', b"%ff", b"\0", b"idna"])).map(
            b"".join
        ),
        st.lists(st.binary(max_size=4) | st.sampled_from([b"\x1b", b"\x1b$", b"\x1b(", b"\x00\xd8"])).map(b"".join),
    )
    def check(content_type, body):
        stream = httpx.ByteStream(body)
        excerpt = Excerpt(httpx.Response(200, headers={b"content-type": content_type}, stream=stream), 16)
        runner.run(excerpt.read(stream))
        assert b"\x00" not in excerpt.text()[0].encode()

    with asyncio.Runner() as runner:
        check()


def test_a_limit_of_zero_keeps_nothing_of_a_body(make_wire, receiver):
    wire = make_wire(max_response_bytes=0)
    endpoint = wire.save(
        receiver.script("/", respond(200, gzip.compress(b"x"), {"Content-Encoding": "gzip"}), respond())
    )
    outcomes = [wire.deliver(endpoint) for _ in range(2)]
    assert [(outcome.excerpt, outcome.truncated) for outcome in outcomes] == [("", True), ("", False)]


def test_a_slow_body_only_shortens_the_excerpt(make_wire, receiver):
    outcome = make_wire(total_timeout=1.5).send(receiver.script("/", drip(b"." * 4000, 0.05, first=OK + b"\r\nsoon")))
    assert (outcome.error_code, outcome.excerpt[:4], outcome.truncated) == (None, "soon", True)


BOMB = OK + b"content-encoding: gzip\r\n\r\n" + gzip.compress(bytes(16 << 20))
FLOODS = {
    "body": (endless(OK + b"\r\n", b"x"), None),
    "chunks": (endless(CHUNKED, b"1\r\nx\r\n"), None),
    "chunk extension": (endless(CHUNKED + b"1;", b"x"), None),
    "chunk size": (endless(CHUNKED, b"0"), None),
    "trailers": (endless(CHUNKED + b"0\r\n", b"x: y\r\n"), None),
    "bomb": (raw(BOMB), None),
    "header": (endless(OK + b"x: ", b"y"), "connection"),
    "headers": (endless(OK, b"x: y\r\n"), "connection"),
    "1xx": (endless(b"", b"HTTP/1.1 102 Processing\r\n\r\n"), "connection"),
    "blank lines": (endless(b"", b"\r\n"), "connection"),
    "NULs": (endless(b"", b"\x00"), "connection"),
}


@pytest.mark.parametrize(("reply", "code"), FLOODS.values(), ids=FLOODS)
def test_a_flood_is_cut_off_in_little_memory_without_waiting_for_the_deadline(make_wire, receiver, reply, code):
    wire = make_wire(total_timeout="1h")
    assert wire.send(receiver.url("/warm-up")).accepted
    claim = wire.claim(wire.save(receiver.script("/", reply)))
    tracemalloc.start()
    try:
        outcome = wire.run(wire.attempt(claim))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (outcome.error_code, outcome.truncated) == (code, code is None)
    assert peak < 2 << 20


def test_any_status_headers_and_body_give_an_outcome_that_can_be_stored(make_wire, receiver):
    wire = make_wire(max_redirects=1, max_response_bytes=16)
    endpoint = wire.save(receiver.url())
    names = [b"location", b"retry-after", b"content-encoding", b"content-length", b"transfer-encoding"]
    words = (
        b"gzip chunked 3 / // http:// https:// [ ] : @ ? # % xn-- a.test \xff \x00 \xe2\x84\x80 Sat, 07 Nov 2026 - +"
    )
    value = st.lists(
        st.sampled_from([*words.split(), b" ", b"12:00:00", b"9" * 30]) | st.binary(max_size=3), max_size=8
    )
    header = st.tuples(st.sampled_from(names), value.map(b"".join)).map(b"%b: %b\r\n".__mod__)
    body = st.binary(max_size=40) | st.binary(max_size=40).map(gzip.compress)

    @settings(max_examples=200)
    @given(st.sampled_from([200, 302, 307, 307, 429, 503]), st.lists(header, max_size=4), body)
    def check(status, headers, body):
        receiver.script("/", raw(b"HTTP/1.1 %d \r\n%b\r\n%b" % (status, b"".join(headers), body)))
        outcome = wire.deliver(endpoint)
        assert outcome.error_code != "unexpected"
        assert status == 307 or (outcome.status_code, outcome.accepted) == (status, status == 200)
        assert b"\x00" not in f"{outcome.excerpt}{outcome.error_message}".encode()
        assert len(outcome.excerpt or "") <= 16

    check()


def test_a_fault_of_our_own_is_an_outcome_with_a_traceback_in_the_log(wire, receiver, caplog):
    claim = wire.claim(wire.save(receiver.url()))
    claim.payload = None
    outcome = wire.run(wire.attempt(claim))
    assert (outcome.error_code, receiver.requests) == ("unexpected", [])
    assert "no payload" in caplog.text
    assert "no payload" not in outcome.error_message


def test_a_worker_that_stood_still_until_its_claim_could_expire_sends_nothing(wire, receiver, clock):
    claim = wire.claim(wire.save(receiver.url()))
    clock.now = claim.expires_at - wire.store.settings.total_timeout + timedelta(seconds=1)
    assert (wire.run(wire.attempt(claim)).error_code, receiver.requests) == ("worker_lost", [])


def test_an_attempt_works_over_a_mock_transport(make_wire):
    def handler(request):
        if request.url.host == "down.test":
            raise httpx.ConnectTimeout("library text")
        url = f"{request.url}{request.extensions['target'].decode()}"
        return httpx.Response(200, text=f"{request.method} {url} {request.content.decode()}")

    wire = make_wire(httpx.MockTransport(handler))
    outcome = wire.send("https://up.test/hook?a=1", b"[1]")
    assert (outcome.accepted, outcome.excerpt, outcome.truncated) == (True, "POST https://up.test/hook?a=1 [1]", False)
    outcome = wire.send("https://down.test/")
    assert (outcome.error_code, "connecting to down.test" in outcome.error_message) == ("timeout", True)
