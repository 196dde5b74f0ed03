"""The alert `endpoint.behind`."""

import pytest

from tests.support.engine import OK, Engine, at_once, reply
from webhooks_admin.db.models import BehindEndpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.engine.sweep import sweep
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def make_engine(make_store):
    def make(**settings):
        engine = Engine(make_store(**{"behind_after": "5m"} | settings))
        engine.add_endpoint("_system", event_types=["endpoint.behind"])
        return engine

    return make


@pytest.fixture
def engine(make_engine):
    return make_engine()


@pytest.mark.parametrize("ordered", [False, True])
def test_a_backlog_behind_the_rate_limit_raises_one_alert_until_it_has_caught_up(engine, ordered):
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1, ordered=ordered, uid="shop")
    first = engine.delivery(engine.publish_many(9)[0])
    engine.run_for(minutes=4)
    assert engine.alerts() == []

    engine.run_for(minutes=8)

    [alert] = engine.alerts()
    assert alert["type"] == "endpoint.behind"
    assert alert["data"].pop("due_since")[:19] == first.created_at.isoformat()[:19]
    about = {"tenant": "acme", "endpoint_id": endpoint_id, "uid": "shop", "link": f"/endpoints/{endpoint_id}"}
    assert alert["data"] == {**about, "reason": "rate_limit"}
    engine.sweep()
    assert engine.rows(BehindEndpoint) == []
    engine.publish_many(9)
    engine.run_for(minutes=8)
    assert len(engine.alerts()) == 2


@on_sqlite
def test_a_backlog_that_shrinks_without_catching_up_or_is_paused_raises_no_second_alert(engine):
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(7)
    engine.run_for(minutes=5.5)
    engine.publish_many(12)
    engine.run_for(minutes=3)
    engine.do(lifecycle.pause, endpoint_id)
    engine.run_for(minutes=2)
    engine.do(lifecycle.resume, endpoint_id)
    engine.run_for(minutes=5)
    assert len(engine.alerts()) == 1


def test_sweeps_at_once_raise_one_alert(engine):
    engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(3)
    engine.clock.advance(minutes=6)
    engine.run()
    at_once(*[lambda: sweep(engine.store)] * 4)
    engine.sweep()
    assert len(engine.alerts()) == 1


@on_sqlite
@pytest.mark.parametrize("cause", ["paused", "frozen", "failing", "no worker", "turned off"])
def test_other_waits_raise_none(make_engine, cause):
    engine = make_engine(breaker_after="1m", behind_after=0 if cause == "turned off" else "5m")
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(20)
    engine.run(reply(500) if cause == "failing" else OK)
    if cause == "paused":
        engine.do(lifecycle.pause, endpoint_id)
    if cause == "frozen":
        with engine.store.write() as tx:
            freezes.freeze(tx, Selector("acme"))
    if cause == "no worker":
        engine.clock.advance(minutes=8)
    else:
        engine.run_for(minutes=8, answer=reply(500) if cause == "failing" else OK)
    engine.sweep()
    assert engine.alerts() == []


@on_sqlite
def test_an_alert_endpoint_that_is_added_later_hears_of_an_endpoint_that_is_still_behind(make_store):
    engine = Engine(make_store(behind_after="5m"))
    engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(20)
    engine.run_for(minutes=7)
    engine.add_endpoint("_system")
    engine.run_for(minutes=2)
    assert [alert["type"] for alert in engine.alerts()] == ["endpoint.behind"]


@on_sqlite
def test_a_consumer_that_stays_away_raises_one_alert(engine):
    engine.add_endpoint(url="", kind="pull")
    engine.publish()
    engine.run_for(minutes=12)
    assert [alert["data"]["reason"] for alert in engine.alerts()] == ["consumer"]
