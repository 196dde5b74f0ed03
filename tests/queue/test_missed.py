from datetime import timedelta

import pytest

from tests.support.engine import Engine, fault
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.queue import missed


@pytest.fixture
def engine(make_store):
    return Engine(make_store(retry_jitter=0, disable_after=0))


def first_hit(engine, endpoint_id):
    with engine.store.read() as tx:
        return missed.first_hit(tx, engine.endpoint(endpoint_id).failing_since)


def test_an_outage_reaches_back_to_the_backlog_that_it_hit_but_not_to_earlier_trouble(engine):
    backlogged, _, _ = engine.add_endpoints(["backlogged", "long-dead", "once-failed"])
    engine.fail_many(1, "once-failed")
    engine.publish("long-dead")
    engine.run(fault("timeout"))
    engine.clock.advance(hours=1)
    engine.do(lifecycle.pause, backlogged)
    oldest, _ = engine.publish_many(2, "backlogged")
    engine.clock.advance(days=3)
    engine.do(lifecycle.resume, backlogged)
    engine.run(fault("connection"))
    engine.run_for(fault("connection"), minutes=3)

    assert first_hit(engine, backlogged) == engine.delivery(oldest).created_at


def test_an_outage_reaches_back_to_the_message_whose_attempt_began_it(engine):
    endpoint_id = engine.add_endpoint()
    first, _ = engine.fail_many(2)
    assert first_hit(engine, endpoint_id) == engine.delivery(first).created_at


def test_an_outage_too_large_to_read_reaches_back_as_far_as_a_retry_can(engine, monkeypatch):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    monkeypatch.setattr(missed, "MOST_ATTEMPTS_READ", 2)
    reach = engine.endpoint(endpoint_id).failing_since - first_hit(engine, endpoint_id)
    assert reach == timedelta(hours=23, minutes=41)
