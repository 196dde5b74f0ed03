import asyncio
import json
from base64 import b64decode
from urllib.parse import parse_qsl

import pytest

from tests.support.fixtures import or_skip
from tests.support.network.proxies import Tinyproxy
from tests.support.network.receiver import close, hang, respond

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

SECRET = "hunter2 &:é"


def grant(token="t1", **more):
    return respond(200, json.dumps({"access_token": token, "token_type": "Bearer", **more}))


def oauth(token_url, **more):
    return {"token_url": token_url, "client_id": "a:shop", "client_secret": SECRET, **more}


def bearers(receiver, path="/"):
    return [request.headers.get("authorization", "").removeprefix("Bearer ") for request in receiver.received(path)]


def test_the_client_authenticates_in_the_header_or_in_the_form(wire, receiver):
    token_url = receiver.script("/token", grant())
    own = {"X-Key": "k", "authorization": "own"}
    assert wire.send(receiver.url(), headers=own, oauth=oauth(token_url, scope=" a  b ", audience="api")).accepted
    assert wire.send(receiver.url(), oauth=oauth(token_url, auth_method="POST")).accepted
    basic, post = receiver.received("/token")
    assert b64decode(basic.headers["authorization"].removeprefix("Basic ")) == b"a%3Ashop:hunter2+%26%3A%C3%A9"
    assert dict(parse_qsl(basic.body.decode())) == {
        "grant_type": "client_credentials",
        "scope": "a b",
        "audience": "api",
    }
    assert dict(parse_qsl(post.body.decode())) == {
        "grant_type": "client_credentials",
        "client_id": "a:shop",
        "client_secret": SECRET,
    }
    assert ("x-key" in basic.headers, "authorization" in post.headers) == (False, False)
    sent = receiver.received("/")[0].header_lines
    assert [value for name, value in sent if name.lower() == "authorization"] == ["Bearer t1"]


def test_requests_at_once_share_one_token_and_endpoints_share_none(wire, receiver):
    async def at_once():
        return await asyncio.gather(*map(wire.attempt, claims))

    same = oauth(receiver.script("/token", grant("t1"), grant("t2"), grant("t3")))
    endpoints = [wire.save(receiver.url(path), oauth=same) for path in ("/a", "/b")]
    claims = [wire.claim(endpoint) for endpoint in [*endpoints, wire.save(receiver.url("/plain"))] * 5]
    assert all(outcome.accepted for outcome in wire.run(at_once()))
    assert sorted([bearers(receiver, "/a"), bearers(receiver, "/b")]) == [["t1"] * 5, ["t2"] * 5]
    assert bearers(receiver, "/plain") == [""] * 5


@pytest.mark.parametrize(
    ("expires_in", "expected"),
    [(600, "t1 t1 t2"), ("600", "t1 t1 t2"), (None, "t1 t1 t1"), (1e300, "t1 t1 t1"), (0, "t1 t2 t2")],
)
def test_a_token_is_kept_until_shortly_before_it_expires(wire, receiver, clock, expires_in, expected):
    token_url = receiver.script("/token", grant("t1", expires_in=expires_in), grant("t2"))
    endpoint = wire.save(receiver.url(), oauth=oauth(token_url))
    for seconds in (0, 560, 20):
        clock.advance(seconds)
        wire.deliver(endpoint)
    assert bearers(receiver) == expected.split()


@pytest.mark.parametrize(
    ("replies", "outcomes", "tokens"),
    [
        ([200, 401, 200, 200], [200, 200, 200], "t1 t1 t2 t2"),
        ([200, 401, 401, 200], [200, 401, 200], "t1 t1 t2 t3"),
        ([401, 401, 200], [401, 401, 200], "t1 t2 t3"),
        ([200, 403, 200], [200, 403, 200], "t1 t1 t2"),
        ([200, 500, 200], [200, 500, 200], "t1 t1 t1"),
    ],
)
def test_a_refused_token_is_dropped_and_a_kept_one_is_replaced_at_once_after_401(
    wire, receiver, replies, outcomes, tokens
):
    token_url = receiver.script("/token", grant("t1"), grant("t2"), grant("t3"))
    endpoint = wire.save(receiver.script("/", *map(respond, replies)), oauth=oauth(token_url))
    found = [wire.deliver(endpoint) for _ in range(3)]
    assert ([outcome.status_code for outcome in found], bearers(receiver)) == (outcomes, tokens.split())
    for outcome in found:
        blamed = f"the receiver refused it with {outcome.status_code}" in (outcome.error_message or "")
        assert blamed == (outcome.status_code in (401, 403))


def test_requests_that_a_kept_token_fails_share_one_new_token(wire, receiver):
    async def at_once():
        return await asyncio.gather(*(wire.attempt(claim) for claim in claims))

    def expired(exchange):
        return respond(401 if exchange.request.headers["authorization"] == "Bearer t1" else 200)(exchange)

    token_url = receiver.script("/token", grant("t1"), grant("t2"))
    endpoint = wire.save(receiver.script("/", respond(), expired), oauth=oauth(token_url))
    wire.deliver(endpoint)
    claims = [wire.claim(endpoint) for _ in range(5)]
    assert all(outcome.accepted for outcome in wire.run(at_once()))
    assert len(receiver.received("/token")) == 2


def test_an_accepted_401_is_not_sent_again(wire, receiver):
    url, token_url = receiver.script("/", respond(), respond(401)), receiver.script("/token", grant())
    endpoint = wire.save(url, oauth=oauth(token_url), accepted_statuses=[401])
    assert ([wire.deliver(endpoint).accepted for _ in range(2)], len(bearers(receiver))) == ([True, True], 2)


@pytest.mark.parametrize(("reply", "cause"), [(respond(503), "503"), (hang, "waiting for the reply")])
def test_a_new_token_that_does_not_come_is_blamed_on_the_token_server(wire, receiver, reply, cause):
    url, token_url = receiver.script("/", respond(), respond(401)), receiver.script("/token", grant(), reply)
    endpoint = wire.save(url, oauth=oauth(token_url), timeout=2)
    assert wire.deliver(endpoint).accepted
    outcome = wire.deliver(endpoint)
    assert (outcome.error_code, outcome.status_code) == ("oauth", None)
    assert all(part in outcome.error_message for part in ("token server", "not called again after its 401", cause))


def test_a_failure_to_get_a_token_names_the_token_server_and_keeps_nothing_of_its_reply(wire, receiver):
    for reply, words in [
        (
            respond(401, '{"error": "invalid_client", "error_description": "private"}'),
            '401 Unauthorized with the error "invalid_client"',
        ),
        (respond(200, '{"error": "bad_scope"}'), '"bad_scope"'),
        (respond(400, '{"error": "bad secret hunter2"}'), "400 Bad Request, so"),
        (respond(400, '{"error": {"private": 1}}'), "400 Bad Request, so"),
        (respond(307, "private", {"Location": "/"}), "307"),
        (respond(500, '{"access_token": "private"}'), "500"),
        *((respond(200, body), "usable access_token") for body in ("private", "[]", '{"a":' + "[" * 60_000)),
        (grant("private\r\nX: y"), "usable access_token"),
        (grant("private", padding="x" * 65536), "64 KiB"),
        (close, "closed the connection"),
    ]:
        outcome = wire.send(receiver.url(), oauth=oauth(receiver.script("/token", reply), client_secret="hunter2"))
        assert (outcome.error_code, outcome.status_code, outcome.excerpt) == ("oauth", None, None)
        assert all(part in outcome.error_message for part in ("token server", words)), outcome
        assert not any(secret in outcome.error_message for secret in ("private", "hunter2"))
    assert receiver.received("/") == []


def test_a_failed_fetch_is_not_remembered(wire, receiver):
    endpoint = wire.save(receiver.url(), oauth=oauth(receiver.script("/token", respond(503), grant())))
    assert [wire.deliver(endpoint).error_code for _ in range(2)] == ["oauth", None]


def test_the_token_is_fetched_within_the_attempts_deadline(wire, receiver):
    outcome = wire.send(receiver.url(), timeout=0.2, oauth=oauth(receiver.script("/token", hang)))
    assert (outcome.error_code, "Timed out after 0.2 s" in outcome.error_message) == ("oauth", True)


def test_the_token_stays_behind_when_a_redirect_leaves_the_origin(make_wire, receiver):
    receiver.script("/", respond(307, headers={"Location": "/near"}))
    receiver.script("/near", respond(307, headers={"Location": receiver.url("/far", "localhost")}))
    assert make_wire(max_redirects=2).send(receiver.url(), oauth=oauth(receiver.script("/token", grant()))).accepted
    assert [bearers(receiver, path) for path in ("/", "/near", "/far")] == [["t1"], ["t1"], [""]]


def test_a_token_url_that_leads_to_a_private_address_is_blocked(wire, network):
    network.hosts["inside.test"] = ["10.0.0.1"]
    outcome = wire.send("https://a.test/", oauth=oauth("https://inside.test/token"))
    assert (outcome.error_code, network.connected_to) == ("blocked", [])
    assert all(part in outcome.error_message for part in ("token server", "blocked (private_address)"))


def test_the_token_is_fetched_through_the_proxy_whose_failure_is_still_ours(make_wire, network, receiver):
    with or_skip(Tinyproxy) as proxy:
        address = "127.0.0.1", proxy.port
        network.routes[address] = address
        fields = {"oauth": oauth(receiver.script("/token", grant()))}
        assert make_wire(proxy_url=proxy.url()).send(receiver.url(), **fields).accepted
        assert make_wire(proxy_url=proxy.url("wrong")).send(receiver.url(), **fields).error_code == "proxy"
    assert (set(network.connected_to), len(receiver.requests)) == ({address}, 2)
