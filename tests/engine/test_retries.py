from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.engine import Engine, about, fault, ids, reply
from webhooks_admin.protocol.outcomes import ErrorCode


def test_one_delivery_walks_through_the_default_eight_attempts(make_store):
    engine = Engine(make_store(retry_jitter=0))
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(403))
    for minutes in (1, 4, 16, 64, 256, 540, 540):
        due_at = engine.delivery(delivery_id).due_at
        assert due_at - engine.attempts(delivery_id)[-1].started_at == timedelta(minutes=minutes)
        engine.clock.now = due_at - timedelta(seconds=1)
        engine.sweep()
        assert engine.run(reply(403)) == []
        engine.clock.now = due_at
        engine.sweep()
        assert ids(engine.run(reply(403))) == [delivery_id]

    attempts = engine.attempts(delivery_id)
    assert [attempt.number for attempt in attempts] == [1, 2, 3, 4, 5, 6, 7, 8]
    assert about(attempts[-1].started_at, attempts[0].started_at + timedelta(hours=23, minutes=41), seconds=1)
    assert engine.state(delivery_id) == ("failed", 8)
    assert engine.run_for(days=30) == []
    assert {claim.payload for _, claim in engine.sent} == {b'{"n": 1.10}'}


def test_a_custom_schedule_is_followed_and_its_last_entry_repeats(make_store):
    engine = Engine(make_store(retry_schedule="5, 2m", retry_jitter=0, max_attempts=5))
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run_for(reply(500), hours=1)
    starts = [attempt.started_at for attempt in engine.attempts(delivery_id)]
    assert [round((b - a).total_seconds()) for a, b in pairwise(starts)] == [5, 120, 120, 120]


def test_only_blocked_cannot_pin_signing_and_template_fail_at_once(make_store):
    engine = Engine(make_store())
    engine.add_endpoint()
    of_attempts = [code for code in ErrorCode if code is not ErrorCode.NOT_PULLED]
    codes = dict(zip(engine.publish_many(len(of_attempts)), of_attempts, strict=True))
    engine.run(lambda claim: fault(codes[claim.delivery_id]))
    statuses = {engine.delivery(each).error_code: engine.delivery(each).status for each in codes}
    assert statuses == dict.fromkeys(of_attempts, "retrying") | dict.fromkeys(
        ["blocked", "cannot_pin", "signing", "template"], "failed"
    )


def test_a_wait_of_up_to_max_delay_is_a_delayed_job_and_a_longer_one_is_left_to_the_sweep(make_store):
    engine = Engine(make_store(retry_jitter=0, retry_base=1, max_delay=100))
    engine.add_endpoint()
    near, far = engine.publish_many(2)
    engine.run(lambda claim: reply(500, retry_after=99 if claim.delivery_id == near else 101))
    [job] = engine.queue
    assert job.at == engine.delivery(near).due_at

    engine.clock.advance(99)
    assert ids(engine.run()) == [near]
    engine.clock.advance(30)
    assert engine.run() == []
    engine.sweep()
    assert ids(engine.run()) == [far]


def test_retry_after_only_lengthens_the_wait(make_store):
    engine = Engine(make_store(retry_jitter=0))
    engine.add_endpoint()
    asked = dict(zip(engine.publish_many(2), (5, 600), strict=True))
    engine.run(lambda claim: reply(500, retry_after=asked[claim.delivery_id]))
    waits = [engine.delivery(each).due_at - engine.attempts(each)[0].started_at for each in asked]
    assert waits == [timedelta(seconds=60), timedelta(seconds=600)]
    assert [engine.attempts(each)[0].retry_after for each in asked] == [5, 600]


def test_retries_that_share_a_job_each_come_on_time(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=100))
    engine.add_endpoint()
    published = engine.publish_many(100)
    engine.run(reply(500))
    due = {each: engine.delivery(each).due_at for each in published}
    assert len(engine.queue) <= 14  # the jitter spreads them over 12 seconds

    engine.sent.clear()
    assert sorted(ids(engine.run_for(seconds=70))) == published
    assert all(timedelta(0) <= at - due[claim.delivery_id] < timedelta(seconds=1.5) for at, claim in engine.sent)


@pytest.mark.parametrize(("hours", "disabled_reason"), [(20, None), (30, "failures")])
def test_a_20_hour_outage_under_steady_traffic_disables_nothing_and_a_30_hour_one_does(
    make_store, hours, disabled_reason
):
    engine = Engine(make_store(rate_limit_per_minute=None))
    endpoint_id = engine.add_endpoint()
    for _ in range(hours):
        engine.publish()
        engine.run_for(reply(503), hours=1)
    engine.run_for(hours=11)

    assert engine.endpoint(endpoint_id).disabled_reason == disabled_reason
    statuses = engine.statuses()
    if disabled_reason:
        # With the jitter, a sixth can fail together with the fifth.
        assert statuses in ({"failed": 5, "cancelled": 25}, {"failed": 6, "cancelled": 24})
    else:
        assert statuses == {"succeeded": 20}
