"""Credentials that a receiver repeats never reach an attempt's outcome, and so are never stored."""

import pytest

from tests.support.network.receiver import respond

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def refuse_authorization(exchange):
    return respond(401, f"bad {exchange.request.headers['authorization'].split()[1]}!")(exchange)


def test_a_header_credentials_and_a_token_are_masked(wire, receiver):
    url = receiver.script("/", refuse_authorization)
    token_url = receiver.script("/token", respond(200, '{"access_token": "the-access-token"}'))
    outcomes = [
        wire.send(url, headers={"Authorization": "Bearer the-header-token"}),
        wire.send(url.replace("://", "://shop:password@")),
        wire.send(url, oauth={"token_url": token_url, "client_id": "shop", "client_secret": "secret"}),
    ]
    assert [outcome.excerpt for outcome in outcomes] == ["bad ***!"] * 3


def test_a_secret_that_the_limit_cuts_is_masked(make_wire, receiver):
    url = receiver.script("/", respond(401, "." * 1017 + "the-header-token"))
    outcome = make_wire(max_response_bytes=1024).send(url, headers={"X-Key": "the-header-token"})
    assert (outcome.excerpt, outcome.truncated) == ("." * 1017 + "***", True)


def test_a_token_servers_error_does_not_repeat_the_encoded_secret(wire, receiver):
    token_url = receiver.script("/token", respond(401, '{"error": "bad client%2Fsecret"}'))
    oauth = {"token_url": token_url, "client_id": "shop", "client_secret": "client/secret"}
    assert 'with the error "bad ***"' in wire.send(receiver.url(), oauth=oauth).error_message
