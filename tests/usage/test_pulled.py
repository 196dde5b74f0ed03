"""A pull endpoint is measured like any other."""

import pytest

from tests.support.pulling import PullingEngine
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.reports import charts
from webhooks_admin.usage.reading import list_usage
from webhooks_admin.values.times import EPOCH


@pytest.fixture
def engine(make_store):
    engine = PullingEngine(make_store(retry_schedule="1s", behind_after="5m"))
    engine.add_endpoint("_system", event_types=["endpoint.behind"])
    return engine


def reasons_after(engine, minutes):
    engine.clock.advance(minutes=minutes)
    engine.sweep()
    return [alert["data"]["reason"] for alert in engine.alerts()]


def test_results_and_leases_that_run_out_are_usage_and_stale_results_are_not(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    abandoned = engine.pull(endpoint_id)
    reasons_after(engine, 2)
    assert engine.report(endpoint_id, abandoned) == 0
    for status_code in (500, 200):
        engine.clock.advance(minutes=1)
        pulled = engine.pull(endpoint_id)
        assert [engine.report(endpoint_id, pulled, status_code) for _ in range(2)] == [1, 0]

    with engine.store.read() as tx:
        assert [(row.messages, row.attempts) for row in list_usage(tx, "acme").items] == [(1, 3)]
        assert round(charts.stats(tx, endpoint_id, EPOCH).delay_ms.p50 / 1000) == 240


def test_a_consumer_is_reported_once_for_each_absence(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    assert [reasons_after(engine, minutes) for minutes in (4, 2, 60)] == [[], ["consumer"], ["consumer"]]
    engine.do(lifecycle.pause, endpoint_id), engine.do(lifecycle.resume, endpoint_id)
    assert reasons_after(engine, 0) == reasons_after(engine, 6) == ["consumer"]
    engine.report(endpoint_id, engine.pull(endpoint_id))
    engine.publish()
    assert [len(reasons_after(engine, minutes)) for minutes in (0, 6)] == [1, 2]


@pytest.mark.parametrize("hold", ["pause", "freeze"])
def test_a_consumer_has_its_full_time_after_a_pause_or_a_freeze(engine, hold):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    with engine.store.write() as tx:
        held = freezes.freeze(tx, Selector("acme")) if hold == "freeze" else lifecycle.pause(tx, None, endpoint_id)
    assert reasons_after(engine, 60) == []
    with engine.store.write() as tx:
        freezes.lift(tx, held.id) if hold == "freeze" else lifecycle.resume(tx, None, endpoint_id)
    assert [reasons_after(engine, minutes) for minutes in (4, 2)] == [[], ["consumer"]]
