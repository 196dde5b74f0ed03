"""A claim whose request could not be prepared in time is given back."""

import pytest

from tests.support.engine import Engine, ids, reply
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.sending.results import Result


def give_back(engine, claims):
    assert engine.workers[0].record([Result.not_started(claim) for claim in claims]) == []


@pytest.mark.parametrize("ordered", [False, True])
def test_it_uses_no_attempt_and_the_delivery_keeps_its_place(make_store, ordered):
    engine = Engine(make_store(max_in_flight_per_endpoint=1))
    endpoint_id = engine.add_endpoint(ordered=ordered)
    published = [engine.publish() for _ in range(3)]
    claims = engine.claim()
    engine.clock.advance(10)
    engine.poll()
    give_back(engine, claims)
    assert (engine.state(published[0]), engine.attempts(published[0])) == (("pending", 0), [])
    assert engine.endpoint(endpoint_id).failing_since is None
    assert ids(engine.run()) == published
    assert {engine.state(each) for each in published} == {("succeeded", 1)}


def test_a_retry_stays_a_retry(make_store):
    engine = Engine(make_store(retry_base="1s"))
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(500))
    engine.clock.advance(2)
    give_back(engine, engine.claim())
    assert engine.state(delivery_id) == ("retrying", 1)
    engine.run()
    assert engine.state(delivery_id) == ("succeeded", 2)


def test_it_is_cancelled_if_its_endpoint_was_disabled_meanwhile_unless_it_is_a_test(make_store):
    engine = Engine(make_store())
    endpoint_id = engine.add_endpoint()
    live, test = engine.publish(), engine.send_test(endpoint_id)
    claims = engine.claim()
    engine.do(lifecycle.disable, endpoint_id)
    give_back(engine, claims)
    engine.run()
    assert (engine.state(live), engine.state(test)) == (("cancelled", 0, "endpoint_disabled"), ("succeeded", 1))
