from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.engine import OK, Engine, about, fault, ids, reply
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.queue import backlog_changes

DOWN = reply(503)
SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)


@pytest.fixture
def engine(make_store):
    return Engine(make_store(retry_jitter=0), workers=2)


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint()


def is_open(engine, endpoint_id):
    return engine.endpoint(endpoint_id).breaker_opened_at is not None


def break_it(engine, answer=DOWN):
    """Returns the delivery whose third attempt, five minutes after its first, opened the breaker."""
    first = engine.publish()
    engine.run_for(answer, minutes=5, seconds=1)
    return first


def outage(engine, hours, every):
    """A message at each step while the receiver is down. Returns the claims."""
    claims = []
    for _ in range(hours * HOUR // every):
        engine.publish()
        claims += engine.run_for(DOWN, seconds=every.total_seconds())
    return claims


def test_it_opens_with_the_first_failure_after_breaker_after_and_says_so_once(engine, endpoint_id):
    engine.add_endpoint("_system", event_types=["endpoint.*"])

    def answer(claim):
        return OK if claim.target.tenant == "_system" else DOWN

    engine.publish()
    engine.run_for(answer, minutes=4, seconds=59)
    assert not is_open(engine, endpoint_id)
    engine.run_for(answer, hours=2)
    assert is_open(engine, endpoint_id)
    engine.publish()
    engine.run_for(minutes=1)
    assert not is_open(engine, endpoint_id)
    failing, recovered = engine.alerts()
    assert (failing["type"], recovered["type"]) == ("endpoint.failing", "endpoint.recovered")
    assert (failing["data"]["endpoint_id"], failing["data"]["status_code"]) == (endpoint_id, 503)
    assert failing["data"]["failing_since"] == recovered["data"]["failing_since"]


@pytest.mark.parametrize(("settings", "answer"), [({"breaker_after": 0}, DOWN), ({}, fault("unexpected"))])
def test_it_stays_closed_when_it_is_off_or_the_fault_is_ours(make_store, settings, answer):
    engine = Engine(make_store(**settings))
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.run_for(answer, hours=2)
    assert not is_open(engine, endpoint_id)


def test_while_it_is_open_all_workers_together_send_one_probe_an_interval_the_newest_untried_first(engine, endpoint_id):
    first = break_it(engine)
    held = engine.publish_many(3)
    [job] = [job for job in engine.queue if not job.at]
    engine.take(job, worker=1)
    assert engine.run_for(DOWN, seconds=58) == []
    engine.sent.clear()
    assert ids(engine.run_for(DOWN, minutes=3, seconds=5)) == [*held[::-1], held[2]]
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(engine.sent)]
    assert all(MINUTE <= gap < MINUTE + SECOND for gap in gaps)
    assert engine.state(first) == ("retrying", 3)


def test_a_test_is_not_held_and_its_success_closes_it(engine, endpoint_id):
    first = break_it(engine)
    held = engine.publish()
    failed = engine.send_test(endpoint_id)
    assert ids(engine.run(DOWN)) == [failed]
    passed = engine.send_test(endpoint_id)
    assert ids(engine.run()) == [passed, held, first]


def test_a_success_releases_the_retries_in_chunks_except_those_that_a_retry_after_holds(
    engine, endpoint_id, monkeypatch
):
    monkeypatch.setattr(backlog_changes, "CHUNK", 2)
    asked, *others = engine.publish_many(6)
    engine.run_for(lambda claim: reply(500, 7200 if claim.delivery_id == asked else None), minutes=5, seconds=1)
    assert is_open(engine, endpoint_id)
    due_at = engine.delivery(asked).due_at
    probe = engine.publish()
    assert sorted(ids(engine.run_for(minutes=1))) == [*others, probe]
    assert engine.delivery(asked).due_at == due_at
    assert ids(engine.run_for(hours=2)) == [asked]


def change_the_url(tx, tenant, endpoint_id):
    editing.update_endpoint(tx, tenant, endpoint_id, url="http://127.0.0.1/elsewhere")


@pytest.mark.parametrize("action", [lifecycle.enable, lifecycle.retry_now, change_the_url])
def test_an_operator_can_close_it_and_breaker_after_then_counts_afresh(engine, endpoint_id, action):
    break_it(engine)
    held = engine.publish_many(3)
    engine.run(DOWN)
    engine.do(action, endpoint_id)
    assert set(held) <= set(ids(engine.run(DOWN)))
    engine.run_for(DOWN, minutes=4, seconds=55)
    assert not is_open(engine, endpoint_id)
    engine.run_for(DOWN, seconds=10)
    assert is_open(engine, endpoint_id)


@pytest.fixture
def seldom_probed(make_store):
    """Waits of 10 + 10 + 10 minutes, a breaker that is open, and no probe for a day."""
    settings = {"retry_jitter": 0, "retry_schedule": "10m", "max_attempts": 4, "disable_after": 0, "breaker_after": 1}
    engine = Engine(make_store(**settings, probe_interval="1d"))
    engine.add_endpoint()
    engine.fail_many(1)
    engine.clock.advance(2)
    return engine


@pytest.mark.parametrize(("answer", "status"), [(DOWN, "failed"), (OK, "succeeded")])
def test_a_delivery_is_held_no_longer_than_its_retries_would_have_taken(seldom_probed, answer, status):
    engine = seldom_probed
    tried = engine.publish()
    engine.run(DOWN)
    untried = engine.publish()
    assert engine.run_for(answer, minutes=29, seconds=59) == []
    assert sorted(ids(engine.run_for(answer, seconds=2))) == [tried, untried]
    assert (engine.state(tried), engine.state(untried)) == ((status, 2), (status, 1))


def test_a_fault_of_ours_does_not_end_one_that_was_held_long_enough(seldom_probed):
    engine = seldom_probed
    engine.fail_many(1)
    held = engine.publish()
    assert ids(engine.run_for(fault("unexpected"), minutes=31)) == [held]
    assert engine.state(held) == ("retrying", 1)


def test_time_spent_paused_does_not_count_as_held(seldom_probed):
    engine = seldom_probed
    engine.fail_many(1)
    before = engine.publish()
    endpoint_id = engine.delivery(before).endpoint_id
    engine.run_for(DOWN, minutes=10)
    engine.do(lifecycle.pause, endpoint_id)
    engine.run_for(DOWN, hours=1)
    during = engine.publish()
    engine.run_for(DOWN, hours=1)
    engine.do(lifecycle.resume, endpoint_id)
    assert engine.run_for(DOWN, minutes=19, seconds=59) == []
    assert ids(engine.run_for(DOWN, minutes=10)) == [before]
    assert ids(engine.run_for(DOWN, seconds=2)) == [during]


def test_being_a_probe_does_not_restart_the_time_for_which_a_delivery_is_held(make_store):
    settings = {"retry_jitter": 0, "retry_schedule": "10m", "max_attempts": 4, "breaker_after": 1}
    engine = Engine(make_store(**settings, probe_interval="18m"))
    engine.add_endpoint()
    engine.fail_many(1)
    engine.clock.advance(2)
    engine.fail_many(1)
    held, published_at = engine.publish(), engine.clock.now
    engine.run_for(DOWN, hours=1)
    probe, last = engine.attempts(held)
    assert about(probe.started_at, published_at + 18 * MINUTE)
    assert about(last.started_at, published_at + 30 * MINUTE)
    assert engine.state(held) == ("failed", 2)


def test_however_often_the_receiver_flaps_the_last_attempt_comes_no_sooner_than_the_schedule_has_it(make_store):
    engine = Engine(make_store(retry_jitter=0, retry_schedule="2h", max_attempts=5, breaker_after=1, disable_after=0))
    endpoint_id = engine.add_endpoint()
    unlucky, published_at = engine.publish(), engine.clock.now

    def answer(claim):
        return DOWN if claim.delivery_id == unlucky else OK

    engine.run(answer)
    for _ in range(6):
        engine.clock.advance(2)
        engine.publish()
        engine.run(DOWN)
        assert is_open(engine, endpoint_id)
        engine.send_test(endpoint_id)
        engine.run(answer)
        engine.publish()
        engine.run(DOWN)
    assert engine.state(unlucky) == ("retrying", 4)
    engine.run_for(answer, hours=9)
    assert 8 * HOUR <= engine.attempts(unlucky)[4].started_at - published_at < 8 * HOUR + 2 * MINUTE


def test_probes_go_on_after_the_worker_that_made_them_is_killed(engine, endpoint_id):
    break_it(engine)
    engine.publish_many(3)
    engine.run_for(DOWN, minutes=1)
    for worker in (0, 1):
        engine.kill(worker)
    engine.queue.clear()
    engine.run_for(minutes=5)
    assert engine.statuses() == {"succeeded": 4}


# A message every 6 seconds for 20 hours takes minutes; one every half hour shows the same lifetimes.
@pytest.mark.parametrize("every", [30 * MINUTE, pytest.param(6 * SECOND, marks=pytest.mark.chaos)], ids=str)
def test_a_20_hour_outage_disables_nothing_and_its_backlog_starts_within_a_probe_interval(make_store, every):
    engine = Engine(make_store())
    endpoint_id = engine.add_endpoint()
    outage(engine, 20, every)
    assert engine.endpoint(endpoint_id).enabled
    assert engine.statuses().keys() <= {"pending", "retrying"}

    back_at = engine.clock.now
    engine.sent.clear()
    engine.publish()
    engine.run_for(minutes=2)
    assert engine.sent[1][0] - back_at <= MINUTE + SECOND
    engine.run_for(hours=10)
    assert engine.statuses() == {"succeeded": 20 * HOUR // every + 1}


@pytest.mark.parametrize("every", [HOUR, pytest.param(6 * SECOND, marks=pytest.mark.chaos)], ids=str)
def test_a_30_hour_outage_still_disables_and_no_sooner_than_the_retries_take(make_store, every):
    engine = Engine(make_store(retry_jitter=0))
    endpoint_id, began = engine.add_endpoint(), engine.clock.now
    outage(engine, 30, every)
    endpoint = engine.endpoint(endpoint_id)
    assert endpoint.disabled_reason == "failures"
    assert endpoint.disabled_at - began >= timedelta(hours=23, minutes=41) + 4 * every


@pytest.mark.chaos
def test_at_ten_messages_a_minute_an_outage_costs_a_tenth_of_the_attempts_or_less(make_store):
    attempts = {}
    for breaker_after in ("5m", "0"):
        engine = Engine(make_store(breaker_after=breaker_after, rate_limit_per_minute=None))
        endpoint_id = engine.add_endpoint()
        attempts[breaker_after] = len(outage(engine, 20, 6 * SECOND))
        engine.do(lifecycle.delete, endpoint_id)
    print(f"Attempts in 20 hours, by breaker_after: {attempts}")
    assert attempts["5m"] <= attempts["0"] / 10


def test_at_ten_messages_a_minute_an_open_breaker_makes_one_attempt_a_minute(engine, endpoint_id):
    break_it(engine)
    claims = []
    for _ in range(10):
        engine.publish_many(10)
        claims += engine.run_for(DOWN, minutes=1, seconds=0.1)
    assert len(claims) == 10


def test_a_failed_test_neither_starts_an_outage_nor_opens_the_breaker(make_store):
    engine = Engine(make_store(retry_schedule="2h"))
    endpoint_id = engine.add_endpoint()
    engine.add_endpoint("_system", event_types=["endpoint.failing"])
    engine.send_test(endpoint_id)
    engine.run(DOWN)
    engine.clock.advance(days=7)
    engine.publish()
    engine.run(DOWN)
    engine.clock.advance(hours=1)
    engine.send_test(endpoint_id)
    engine.run(DOWN)
    assert (is_open(engine, endpoint_id), engine.alerts()) == (False, [])
    assert engine.clock.now - engine.endpoint(endpoint_id).failing_since < 2 * HOUR
