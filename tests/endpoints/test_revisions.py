import pytest

from tests.support.engine import Engine, reply
from tests.support.network.receiver import respond
from webhooks_admin.db.models import Attempt, EndpointRevision
from webhooks_admin.endpoints import revisions
from webhooks_admin.endpoints.editing import update_endpoint
from webhooks_admin.endpoints.signing_keys import rotate_secret
from webhooks_admin.retention.pruning import prune

pytest_plugins = ["tests.support.network.wire"]


@pytest.fixture
def engine(store):
    return Engine(store)


def called(engine):
    attempts = engine.rows(Attempt)
    with engine.store.read() as tx:
        outlines = revisions.outlines(tx, attempts)
    return [outlines[attempt.id].url for attempt in attempts]


def test_an_attempt_keeps_the_url_that_it_called_even_if_an_edit_overtook_it(engine, clock):
    endpoint_id = engine.add_endpoint(url="https://me:pw@a.example/1")
    engine.publish()
    claims = engine.claim()
    engine.do(update_endpoint, endpoint_id, url="https://a.example/2")
    engine.finish(claims, reply(500))
    engine.run_for(reply(500), minutes=2)
    engine.do(update_endpoint, endpoint_id, url="https://a.example/3")
    engine.run_for(minutes=10)
    assert called(engine) == ["https://***@a.example/1", "https://a.example/2", "https://a.example/3"]


def test_an_edit_that_leaves_the_request_as_it_looks_starts_no_revision(engine):
    endpoint_id = engine.add_endpoint(headers={"X-Key": "1"})
    engine.do(update_endpoint, endpoint_id, description="Billing", headers={"X-Key": "2"}, timeout=3)
    engine.do(rotate_secret, endpoint_id)
    assert engine.rows(EndpointRevision) == []


def test_a_revision_is_pruned_only_after_its_last_attempt(engine, clock):
    endpoint_id = engine.add_endpoint(url="https://a.example/1")
    engine.publish()
    engine.run()
    engine.do(update_endpoint, endpoint_id, url="https://a.example/2")
    engine.publish()
    engine.run(reply(500))  # it stays unfinished, so it is never pruned
    engine.do(update_endpoint, endpoint_id, url="https://a.example/3")
    clock.advance(days=100)
    prune(engine.store)
    assert [revision.url for revision in engine.rows(EndpointRevision)] == called(engine) == ["https://a.example/2"]


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"signing": "rfc9421", "key_id": "k", "headers": {"user-agent": "hunter2", "X-Key": "hunter2"}},
        {"signing": "svix", "oauth": {"client_id": "a", "client_secret": "hunter2"}},
        {"signing": "stripe", "signature_header": "Shop-Signature"},
    ],
)
def test_the_headers_that_are_shown_are_those_that_were_sent_with_secrets_masked(wire, receiver, fields):
    if "oauth" in fields:
        fields["oauth"]["token_url"] = receiver.script("/token", respond(200, '{"access_token": "hunter2"}'))
    engine = Engine(wire.store)
    endpoint_id = engine.add_endpoint(url=receiver.url(host="me:hunter2@127.0.0.1"), **fields)
    engine.publish()
    [claim] = engine.claim()
    engine.workers[0].record([wire.run(wire.result_of(claim))])
    engine.do(update_endpoint, endpoint_id, headers={"X-Later": "1"}, signing="github", oauth=None)

    [attempt] = engine.rows(Attempt)
    with engine.store.read() as tx:
        shown = revisions.outlines_with_message_headers(tx, [attempt], claim.message_id)[attempt.id].headers
    sent = dict(receiver.requests[-1].header_lines)
    assert set(sent) - set(shown) == {"Host", "Content-Length"}
    assert all(sent[name].startswith(value.removesuffix("***")) for name, value in shown.items())
    assert all(sent[name] == value for name, value in shown.items() if "***" not in value)
    assert all("***" in value for name, value in shown.items() if "hunter2" in sent[name] or "Basic" in sent[name])
