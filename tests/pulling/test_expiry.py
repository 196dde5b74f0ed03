"""Deliveries that nobody pulls within `pull_expiry`."""

import pytest

from tests.support.pulling import delivery_ids
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.events import DeliveryFailed
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.recovery import redelivery
from webhooks_admin.reports import charts
from webhooks_admin.retention import pull_expiry
from webhooks_admin.values.times import EPOCH


def expired_after(engine, **time):
    engine.clock.advance(**time)
    return engine.sweep().not_pulled


def test_a_backlog_fails_without_attempts_and_without_disabling_its_endpoint(make_engine, monkeypatch):
    monkeypatch.setattr(pull_expiry, "CHUNK", 2)
    engine = make_engine(disable_after=1)
    engine.add_endpoint("_system", event_types=["delivery.failed"])
    engine.add_endpoint("globex", kind="push", url="http://127.0.0.1/")
    endpoint_id, old, pushed = engine.add_endpoint(), engine.publish_many(5), engine.publish("globex")
    assert expired_after(engine, days=6) == 0
    new = engine.publish()

    assert expired_after(engine, days=1) == 5

    assert {(*engine.state(each), engine.delivery(each).error_code) for each in old} == {("failed", 0, "not_pulled")}
    assert [engine.state(each) for each in (new, pushed)] == [("pending", 0)] * 2
    assert engine.attempts(old[0]) == []
    assert (engine.endpoint(endpoint_id).enabled, engine.endpoint(endpoint_id).consecutive_failures) == (True, 0)
    assert sorted(alert["data"]["delivery_id"] for alert in engine.alerts()) == old
    assert sorted(event.delivery_id for event in engine.events if isinstance(event, DeliveryFailed)) == old
    with engine.store.read() as tx:
        assert charts.stats(tx, endpoint_id, EPOCH).failed == 5
    engine.do(redelivery.redeliver, old[0])
    assert delivery_ids(engine.pull(endpoint_id)) == [new, old[0]]


def test_a_pause_does_not_count(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.do(lifecycle.pause, endpoint_id)
    assert expired_after(engine, days=8) == 0
    engine.do(lifecycle.resume, endpoint_id)
    assert [expired_after(engine, days=days) for days in (6, 1)] == [0, 1]


@pytest.mark.parametrize("frozen_for", [6, 8])
def test_a_freeze_does_not_count(engine, frozen_for):
    engine.add_endpoint()
    engine.publish()
    with engine.store.write() as tx:
        freeze = freezes.freeze(tx, Selector("acme"))
    assert expired_after(engine, days=frozen_for) == 0
    with engine.store.write() as tx:
        freezes.lift(tx, freeze.id)
    engine.take(engine.queue.pop())
    assert [expired_after(engine, days=days) for days in (6, 1.001)] == [0, 1]


def test_the_deliveries_of_an_ordering_group_each_expire_in_their_own_time(engine, monkeypatch):
    monkeypatch.setattr(pull_expiry, "CHUNK", 2)
    endpoint_id = engine.add_endpoint(ordered=True)
    engine.publish_keyed("aaaaaaab")
    engine.publish_keyed("a")
    engine.clock.advance(days=2)
    engine.publish_keyed("aa")
    engine.clock.advance(days=2)
    newest = engine.publish_keyed("aa")

    assert [expired_after(engine, days=days) for days in (3, 1, 1)] == [9, 0, 2]
    assert delivery_ids(engine.pull(endpoint_id)) == newest[:1]


def test_a_retraction_counts_an_expired_delivery_as_sent_only_if_it_had_been_pulled(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish_many(3)
    engine.report(endpoint_id, engine.pull(endpoint_id, limit=1), 500)
    assert expired_after(engine, days=8) == 3

    with engine.store.read() as tx:
        assert retractions.preview(tx, Selector("acme"), EPOCH, None).already_sent == 1
