import pytest
import webtest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.engine import OK, Engine, fault, reply
from tests.support.waiting import wait_for
from webhooks_admin.access import api_keys
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Unavailable
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.installation import workers
from webhooks_admin.queue import overdue
from webhooks_admin.retention import pruning
from webhooks_admin.web import make_app


@pytest.fixture
def app(make_runtime):
    """With connections of its own, like a web process that did none of the work."""
    return webtest.TestApp(make_app(make_runtime()))


@pytest.fixture
def engine(make_store):
    return Engine(make_store(max_attempts=1, disable_after=0))


def bearer(store, tenant=None, scope=None):
    with store.write() as tx:
        return {"Authorization": f"Bearer {api_keys.create_key(tx, 'prometheus', tenant, scope)[1]}"}


@pytest.fixture
def scrape(app, store):
    headers = bearer(store, scope="metrics")

    def read():
        answer = app.get("/metrics", headers=headers)
        assert answer.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
        samples = [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]
        return {" ".join([s.name.removeprefix("webhooks_"), *s.labels.values()]): s.value for s in samples}

    return read


def test_freezes_are_counted_with_their_age_and_what_they_hold_is_not_late(scrape, engine):
    def figures():
        now, names = scrape(), "freezes oldest_freeze_age_seconds frozen_deliveries oldest_due_age_seconds"
        return [round(now[name]) for name in names.split()]

    engine.add_endpoints(["acme", "globex"])
    assert figures() == [0, 0, 0, 0]
    with engine.store.write() as tx:
        freeze = freezes.freeze(tx, Selector("acme"))
    engine.publish_many(3)
    engine.publish("globex")
    engine.run()
    engine.clock.advance(4000)
    assert figures() == [1, 4000, 3, 0]
    with engine.store.write() as tx:
        freezes.lift(tx, freeze.id)
    assert figures()[:3] == [0, 0, 0]


def test_metrics_need_a_key_that_is_tied_to_no_tenant(app, store):
    app.get("/metrics", status=401)
    app.get("/metrics", headers=bearer(store, "acme"), status=403)


def test_every_series_is_there_from_the_start_and_traffic_adds_none(scrape, engine):
    empty = scrape()
    assert set(empty.values()) == {0}
    engine.add_endpoint(), engine.add_endpoint()
    engine.publish_many(1)
    engine.run_for(seconds=1, answer=reply(500))
    assert scrape().keys() == empty.keys()


def test_attempts_are_counted_by_outcome_and_pruning_takes_none_back(scrape, engine):
    engine.add_endpoint()
    for count, answer in [(3, OK), (2, reply(503)), (1, fault("timeout"))]:
        engine.publish_many(count)
        engine.run_for(seconds=1, answer=answer)
    engine.clock.advance(days=100)
    assert pruning.prune(engine.store)["messages"] == 6
    figures = scrape()
    assert [figures[f"attempts_total {outcome}"] for outcome in ("success", "http_status", "timeout")] == [3, 2, 1]
    assert figures["attempt_duration_seconds_count"] == figures["attempt_duration_seconds_bucket 30.0"] == 6


def test_delays_are_counted_in_a_histogram_that_pruning_leaves_alone(scrape, engine):
    engine.add_endpoint()
    for wait, answer in [(3, OK), (4000, OK), (1, reply(500))]:
        engine.publish()
        engine.clock.advance(wait)
        engine.run(answer)
    engine.clock.advance(days=100)
    pruning.prune(engine.store)
    figures = scrape()
    counts = [figures[f"delivery_delay_seconds_bucket {bound}"] for bound in ("2.5", "5.0", "3600.0", "7200.0", "+Inf")]
    assert (counts, round(figures["delivery_delay_seconds_sum"])) == ([0, 1, 1, 2, 2], 4003)


def test_a_paused_endpoint_adds_to_the_backlog_but_not_to_its_age(scrape, engine):
    engine.do(lifecycle.pause, engine.add_endpoint("resting"))
    engine.do(lifecycle.disable, engine.add_endpoint("broken"))
    engine.do(lifecycle.delete, engine.add_endpoint("gone"))
    engine.add_endpoint()
    engine.publish_many(2, "resting")
    engine.clock.advance(hours=1)
    engine.publish()
    engine.clock.advance(90)
    figures = scrape()
    assert (figures["backlog"], round(figures["oldest_due_age_seconds"])) == (3, 90)
    assert [figures[f"endpoints {state}"] for state in ("active", "paused", "disabled")] == [1, 1, 1]


@pytest.mark.parametrize("window", [2, 2000])
def test_what_an_open_breaker_holds_is_not_late(scrape, engine, monkeypatch, window):
    monkeypatch.setattr(overdue, "WINDOW", window)
    engine.add_endpoint("dead")
    engine.add_endpoint()
    for _ in range(2):
        engine.publish_many(1, "dead")
        engine.run(reply(500))
        engine.clock.advance(minutes=6)
    engine.publish_many(3, "dead")
    engine.clock.advance(hours=1)
    engine.publish()
    engine.clock.advance(90)
    figures = scrape()
    assert (figures["breakers_open"], figures["backlog"], round(figures["oldest_due_age_seconds"])) == (1, 4, 90)


def test_a_worker_counts_until_it_falls_silent(scrape, store):
    for worker, in_flight in [("silent", 7), ("first", 2), ("second", 3)]:
        with store.write() as tx:
            workers.beat(tx, worker, in_flight)
        store.clock.advance(60 if worker == "silent" else 1)
    figures = scrape()
    assert (figures["workers"], figures["in_flight"]) == (2, 5)


def test_a_breaker_counts_from_its_opening_until_a_success_or_a_disabling(scrape, engine):
    healing, disabled = engine.add_endpoints(["acme"] * 2)
    counts = []
    for answer in (reply(500), reply(500), lambda claim: OK if claim.target.id == healing else reply(500)):
        engine.publish_many(1)
        engine.run(answer)
        counts.append(scrape()["breakers_open"])
        engine.clock.advance(minutes=6)
    engine.do(lifecycle.disable, disabled)

    assert [*counts, scrape()["breakers_open"]] == [0, 2, 1, 0]


def test_publishes_and_refusals_of_every_web_process_add_up_by_themselves(scrape, make_runtime, store):
    series, key = scrape().keys(), bearer(store)
    message, path = {"event_type": "a", "payload": 1}, "/api/v1/tenants/acme/messages"
    for number in range(2):
        runtime = make_runtime()
        app, once = webtest.TestApp(make_app(runtime)), {**key, "Idempotency-Key": str(number)}
        runtime.store.tally.write_after = 0.01
        app.post_json(path, message, headers=once)
        app.post_json(path, message, headers=once)
        app.post_json(path, {**message, "payload": 2}, headers=once, status=409)
        app.post_json("/api/v1/messages/batch", {"messages": [{"tenant": "acme", **message}] * 3}, headers=key)
        app.post_json(path, message, status=401)

    counted = {
        "messages_published_total": 8,
        "api_refusals_total idempotency_conflict": 2,
        "api_refusals_total unauthorized": 2,
    }
    wait_for(lambda: {name: n for name, n in scrape().items() if n} == counted, "the counts")
    assert scrape().keys() == series


def test_counts_wait_for_a_database_that_is_away(scrape, store, monkeypatch):
    def away(write):
        raise Unavailable("It is away.")

    store.tally.count("refused", "unavailable")
    with monkeypatch.context() as patch:
        patch.setattr(store.database, "transaction", away)
        store.tally.write()
    store.tally.count("refused", "unavailable")
    store.tally.write()
    store.tally.write()
    assert scrape()["api_refusals_total unavailable"] == 2
