import pytest
from sqlalchemy import update

from tests.support.engine import OK, Engine, database_work, ids, reply
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Conflict, NotFound
from webhooks_admin.events import EndpointDisabled


@pytest.fixture
def engine(store):
    return Engine(store)


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint()


both_ways_off = pytest.mark.parametrize(
    ("switch", "reason"), [(lifecycle.disable, "endpoint_disabled"), (lifecycle.delete, "endpoint_deleted")]
)


@both_ways_off
def test_switching_off_cancels_what_waits_and_records_what_is_in_flight(engine, endpoint_id, switch, reason):
    retrying, accepted, refused = engine.publish_many(3)
    first, *in_flight = engine.claim()
    engine.finish([first], reply(500))
    pending = engine.publish()
    engine.add_endpoint("other")
    elsewhere = engine.publish("other")

    engine.do(switch, endpoint_id)
    assert engine.state(accepted) == ("sending", 0)
    engine.finish(in_flight, lambda claim: OK if claim.delivery_id == accepted else reply(500))
    assert [engine.state(each) for each in (retrying, pending, accepted, refused)] == [
        ("cancelled", 1, reason),
        ("cancelled", 0, reason),
        ("succeeded", 1),
        ("cancelled", 1, reason),
    ]
    assert [attempt.status_code for attempt in engine.attempts(refused)] == [500]
    assert ids(engine.run_for(days=2)) == [elsewhere]


@pytest.mark.parametrize(
    ("column", "reason"), [("disabled_at", "endpoint_disabled"), ("deleted_at", "endpoint_deleted")]
)
def test_a_delivery_that_slipped_past_the_switch_is_cancelled_with_no_request(engine, endpoint_id, column, reason):
    delivery_id = engine.publish()
    with engine.store.write() as tx:
        tx.execute(update(Endpoint).values({column: tx.now}))
    assert engine.run() == []
    assert engine.state(delivery_id) == ("cancelled", 0, reason)


def test_disabling_again_keeps_the_first_reason_and_announces_nothing(engine, endpoint_id):
    engine.publish()
    engine.run(reply(410))
    assert engine.do(lifecycle.disable, endpoint_id).disabled_reason == "gone"
    assert [event.reason for event in engine.events if isinstance(event, EndpointDisabled)] == ["gone"]


def test_enabling_resets_the_count_and_resends_nothing(engine, endpoint_id):
    engine.fail_many(5)
    missed = engine.publish()
    endpoint = engine.do(lifecycle.enable, endpoint_id)
    assert (endpoint.enabled, endpoint.disabled_reason, endpoint.consecutive_failures) == (True, None, 0)
    later = engine.publish()
    assert ids(engine.run_for(days=1)) == [later]
    assert engine.state(missed) == ("cancelled", 0, "endpoint_disabled")


def test_enabling_an_enabled_endpoint_cancels_nothing(engine, endpoint_id):
    delivery_id = engine.publish()
    engine.do(lifecycle.enable, endpoint_id)
    assert ids(engine.run()) == [delivery_id]


def test_a_deleted_endpoint_keeps_no_secret_gets_no_delivery_and_cannot_come_back(engine):
    endpoint_id = engine.add_endpoint(url="http://user:hunter2@127.0.0.1/", headers={"X-Key": "hunter3"})
    test = engine.send_test(endpoint_id)
    engine.do(lifecycle.delete, endpoint_id)
    secrets = engine.store.vault.unseal(endpoint_id, engine.endpoint(endpoint_id).sealed)
    assert not any([secrets.key, secrets.headers, secrets.userinfo])
    assert engine.state(test) == ("cancelled", 0, "endpoint_deleted")
    assert engine.publish_many(1) == []
    with pytest.raises(NotFound, match="deleted"):
        engine.do(lifecycle.enable, endpoint_id)


def test_no_switch_reaches_another_tenants_endpoint(engine, endpoint_id):
    for name in ("disable", "enable", "pause", "resume", "delete", "retry_now"):
        with pytest.raises(NotFound), engine.store.write() as tx:
            getattr(lifecycle, name)(tx, "other", endpoint_id)


def test_a_test_message_gets_one_attempt_even_when_the_endpoint_is_disabled(engine, endpoint_id):
    before = engine.send_test(endpoint_id)
    engine.do(lifecycle.disable, endpoint_id)
    after = engine.send_test(endpoint_id)
    assert ids(engine.run_for(reply(500), days=1)) == [before, after]
    assert engine.state(before) == engine.state(after) == ("failed", 1)


def test_a_test_message_goes_before_the_backlog_and_does_not_enable_the_endpoint(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=1))
    endpoint_id = engine.add_endpoint()
    engine.publish_many(5)
    test = engine.send_test(endpoint_id)
    claims = engine.claim()
    assert ids(claims) == [test]
    engine.do(lifecycle.disable, endpoint_id)
    engine.finish(claims)
    assert not engine.endpoint(endpoint_id).enabled


def test_a_paused_endpoint_gets_no_request_and_loses_nothing(engine, endpoint_id):
    retried = engine.publish()
    in_flight = engine.claim()
    queued = engine.publish()
    engine.do(lifecycle.pause, endpoint_id)
    engine.finish(in_flight, reply(500))
    new, test = engine.publish(), engine.send_test(endpoint_id)
    assert engine.run_for(minutes=10) == []
    assert engine.statuses() == {"retrying": 1, "pending": 3}

    engine.do(lifecycle.resume, endpoint_id)
    assert [(claim.delivery_id, claim.number) for claim in engine.run()] == [
        (test, 1),
        (queued, 1),
        (new, 1),
        (retried, 2),
    ]


def test_pausing_stops_a_backlog_that_is_being_drained(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=2))
    endpoint_id = engine.add_endpoint()
    published = engine.publish_many(6)
    in_flight = engine.claim()
    engine.do(lifecycle.pause, endpoint_id)
    engine.finish(in_flight)
    assert engine.run() == []
    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run()) == published[2:]


def test_10000_paused_deliveries_cause_no_queue_traffic_and_each_goes_once_on_resuming(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=500))
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.pause, endpoint_id)
    published = engine.publish_many(10_000)
    with database_work() as written:
        for _ in range(5):
            engine.clock.advance(hours=1)
            engine.sweep()
    assert (engine.queue, sum(written)) == ([], 0)

    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run_for(hours=1)) == published
    assert (engine.statuses(), engine.jobs_taken) == ({"succeeded": 10_000}, 1)


def test_retry_now_sends_what_is_backing_off_and_its_delayed_job_then_sends_nothing(engine, endpoint_id):
    near, far, done = engine.publish_many(3)
    answers = {near: reply(500), far: reply(429, retry_after=36_000), done: OK}
    engine.run(lambda claim: answers[claim.delivery_id])
    [delayed] = engine.queue

    assert engine.do(lifecycle.retry_now, endpoint_id) == 2
    assert [(claim.delivery_id, claim.number) for claim in engine.run(reply(500))] == [(near, 2), (far, 2)]
    engine.queue[:] = [delayed]
    engine.clock.advance(hours=1)
    assert engine.run() == []


def test_retry_now_does_not_send_a_retry_that_is_due_already_to_the_back(engine, endpoint_id):
    retried = engine.publish()
    engine.run(reply(500))
    engine.clock.advance(minutes=2)
    newer = engine.publish()
    assert engine.do(lifecycle.retry_now, endpoint_id) == 1
    assert ids(engine.run()) == [retried, newer]


def test_retry_now_waits_for_a_paused_endpoint_and_is_refused_for_a_disabled_one(engine, endpoint_id):
    delivery_id = engine.publish()
    engine.run(reply(500, retry_after=36_000))
    engine.do(lifecycle.pause, endpoint_id)
    assert (engine.do(lifecycle.retry_now, endpoint_id), engine.queue) == (1, [])
    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run()) == [delivery_id]

    engine.do(lifecycle.disable, endpoint_id)
    with pytest.raises(Conflict, match=f"webhooks-admin enable {endpoint_id}"):
        engine.do(lifecycle.retry_now, endpoint_id)
