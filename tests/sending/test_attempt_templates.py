import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from tests.support.engine import Engine
from tests.support.network.receiver import respond
from webhooks_admin.shaping.rendering import renderer
from webhooks_admin.values.times import rfc3339

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

MIB = 1 << 20
# Unlike a comparison of constants, it passes the check at saving.
ENDLESS = "{% set n = namespace(a=[], b=[]) %}{% for _ in range(60) %}{% set n.a = [n.a, n.a] %}"
ENDLESS += "{% set n.b = [n.b, n.b] %}{% endfor %}{{ n.a < n.b }}"


def test_the_output_is_the_body_and_is_signed(wire, receiver, clock):
    clock.now = datetime.now(UTC) - timedelta(hours=1)
    engine, template = Engine(wire.store), "{{ [payload.n, event_type, message_id, timestamp, tenant] | tojson }}"
    endpoint_id = wire.save(receiver.script("/hook", respond()), template=template)
    delivery = engine.delivery(engine.publish())
    clock.advance(hours=1)
    assert wire.run(wire.attempt(*engine.claim())).accepted
    [request] = receiver.wait_for(1)
    seen = [1.1, "invoice.paid", delivery.message_id, rfc3339(delivery.created_at), "acme"]
    assert Webhook(wire.key(endpoint_id)).verify(request.body, request.headers) == seen
    assert request.body.startswith(b"[1.10, ")


def test_the_output_must_be_json_unless_the_endpoint_says_otherwise(wire, receiver):
    url, template = receiver.script("/hook", respond()), "é {{ payload }}"
    outcome = wire.send(url, b"1", template=template)
    assert outcome.error_code == "template"
    assert outcome.error_message.startswith("The template makes a body that is not JSON.")
    assert wire.send(url, b"2", template=template, headers={"content-type": "text/plain"}).accepted
    [request] = receiver.wait_for(1)
    assert (request.body.decode(), request.headers["content-type"]) == ("é 2", "text/plain")


def test_a_runaway_template_fails_at_once_and_alone(wire, receiver):
    engine, url = Engine(wire.store), receiver.script("/hook", respond())
    wire.save(url, template=ENDLESS)
    engine.add_endpoint("globex", url)
    runaway, other = engine.publish(), engine.publish("globex")
    claims = sorted(engine.claim(), key=lambda claim: claim.target.tenant)

    async def as_they_end():
        return [await each for each in asyncio.as_completed([asyncio.create_task(wire.result_of(c)) for c in claims])]

    results = wire.run(as_they_end())
    assert [result.claim.delivery_id for result in results] == [other, runaway]
    engine.workers[0].record(results)
    assert (engine.state(runaway), engine.delivery(runaway).error_code) == (("failed", 1), "template")
    assert [request.body for request in receiver.wait_for(1)] == [b'{"n": 1.10}']


def test_each_request_counts_for_the_largest_output_until_its_own_is_known(make_wire, receiver):
    wire = make_wire(max_payload_bytes=40 * MIB)  # so that two fit the room of slow endpoints
    engine, url = Engine(wire.store), receiver.script("/hook", respond())
    for _ in range(6):
        wire.save(url, template="{{ ('x' * 20000) | tojson }}")
    engine.publish_many(1)
    capacity, claimed = engine.workers[0].capacity, []
    for _ in range(3):
        claims = engine.claim()
        assert (len(claims), capacity._bytes["all", ""] // MIB) == (2, 80)
        claimed += claims
        assert all(wire.run(wire.attempt(claim)).accepted for claim in claims)
    assert engine.claim() == []
    assert (capacity._bytes["all", ""], capacity.payloads) == (6 * 20_002, {})
    for claim in claimed:
        engine.finish([claim])
    assert (capacity._bytes["all", ""], capacity.in_flight) == (0, 0)


def test_a_simple_template_needs_a_helper_process_only_for_a_large_payload(wire, receiver, monkeypatch):
    endpoint_id, in_helper, submit = wire.save(receiver.url(), template="[{{ payload | tojson }}]"), [], renderer.submit
    monkeypatch.setattr(renderer, "submit", lambda tenant, task: in_helper.append(task.payload) or submit(tenant, task))
    small, large = b'{"n": 1.10}', b'"%b"' % (b"x" * 100_000)
    assert all(wire.deliver(endpoint_id, payload).accepted for payload in (small, large))
    assert [request.body for request in receiver.requests] == [b"[%b]" % small, b"[%b]" % large]
    assert in_helper == [large]
