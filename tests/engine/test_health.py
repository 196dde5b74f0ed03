import pytest

from tests.support.engine import OK, Engine, at_once, fault, reply
from webhooks_admin.endpoints import editing
from webhooks_admin.events import EndpointDisabled


def disablings(engine):
    return [event for event in engine.events if isinstance(event, EndpointDisabled)]


def test_deliveries_that_end_failed_are_counted_and_not_attempts(make_store):
    engine = Engine(make_store(max_attempts=3, disable_after=2))
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.run_for(reply(500), minutes=2)
    assert engine.endpoint(endpoint_id).consecutive_failures == 0
    engine.run_for(reply(500), minutes=10)
    assert (engine.endpoint(endpoint_id).consecutive_failures, engine.endpoint(endpoint_id).enabled) == (1, True)
    engine.fail_many(1)
    assert disablings(engine) == [EndpointDisabled(tenant="acme", endpoint_id=endpoint_id, reason="failures")]


@pytest.mark.parametrize("group", [1, 5])
def test_any_success_resets_the_count_also_within_one_group_of_results(make_store, group):
    engine = Engine(make_store(max_attempts=1, disable_after=3, max_in_flight_per_endpoint=group))
    endpoint_id = engine.add_endpoint()
    answers = dict(zip(engine.publish_many(5), (500, 500, 204, 500, 500), strict=True))
    engine.run(lambda claim: reply(answers[claim.delivery_id]))
    assert (engine.endpoint(endpoint_id).consecutive_failures, engine.endpoint(endpoint_id).enabled) == (2, True)


def test_our_own_faults_and_test_messages_neither_count_nor_reset(make_store):
    engine = Engine(make_store(max_attempts=1, disable_after=2))
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    for error_code in ("unexpected", "worker_lost"):
        engine.publish()
        engine.run(fault(error_code))
    engine.send_test(endpoint_id)
    engine.run(reply(500))
    assert engine.statuses() == {"failed": 4}
    assert (engine.endpoint(endpoint_id).consecutive_failures, engine.endpoint(endpoint_id).enabled) == (1, True)


def test_disable_after_zero_never_disables_and_a_limit_set_later_takes_the_next_failure(make_store):
    engine = Engine(make_store(disable_after=0))
    endpoint_id = engine.add_endpoint()
    engine.fail_many(20)
    assert (engine.endpoint(endpoint_id).consecutive_failures, engine.endpoint(endpoint_id).enabled) == (20, True)
    Engine(make_store(disable_after=5)).fail_many(1)
    assert engine.endpoint(endpoint_id).disabled_reason == "failures"


def test_a_410_fails_the_delivery_disables_the_endpoint_and_cancels_the_rest(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=3))
    endpoint_id = engine.add_endpoint()
    gone, refused, accepted, waiting = engine.publish_many(4)
    answers = {gone: reply(410), refused: reply(500), accepted: OK}
    engine.run_for(lambda claim: answers[claim.delivery_id], hours=1)
    assert [engine.state(each) for each in (gone, refused, accepted, waiting)] == [
        ("failed", 1),
        ("cancelled", 1, "endpoint_disabled"),
        ("succeeded", 1),
        ("cancelled", 0, "endpoint_disabled"),
    ]
    assert disablings(engine) == [EndpointDisabled(tenant="acme", endpoint_id=endpoint_id, reason="gone")]


def test_a_410_is_retried_without_disable_on_gone(make_store):
    engine = Engine(make_store(disable_on_gone=False))
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(410))
    assert (engine.state(delivery_id), engine.endpoint(endpoint_id).enabled) == (("retrying", 1), True)


def test_a_410_from_a_url_that_was_changed_since_the_claim_is_retried_at_the_new_one(store):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint()
    engine.publish()
    claims = engine.claim()
    engine.do(editing.update_endpoint, endpoint_id, url="http://127.0.0.1/new")
    engine.finish(claims, reply(410))
    assert engine.endpoint(endpoint_id).enabled
    assert [claim.target.url for claim in engine.run_for(minutes=2)] == ["http://127.0.0.1/new"]


@pytest.mark.parametrize("status", [410, 500])
def test_failures_that_race_disable_announce_and_alert_once(make_store, status):
    engine = Engine(make_store(max_attempts=1, disable_after=2, max_in_flight_per_endpoint=1), workers=6)
    engine.add_endpoint("_system", event_types=["endpoint.disabled"])
    endpoint_id = engine.add_endpoint()
    groups = []
    for worker in range(6):
        engine.publish()
        groups.append(engine.claim(worker))
    at_once(*(lambda claims=claims: engine.finish(claims, reply(status)) for claims in groups))
    assert engine.endpoint(endpoint_id).consecutive_failures == 6
    assert len(disablings(engine)) == len(engine.alerts()) == 1
