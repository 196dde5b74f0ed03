from datetime import timedelta

import pytest

from tests.support.engine import OK, Engine, about, database_work, ids, reply
from webhooks_admin.endpoints import editing


def busiest_minute(starts):
    return max(sum(start <= other <= start + timedelta(seconds=60) for other in starts) for start in starts)


@pytest.mark.parametrize(("limit", "backlog"), [(1, 4), (7, 20), (60, 100), (3000, 700)])
def test_a_backlog_drains_oldest_first_within_the_limit_and_at_four_fifths_of_it_or_more(make_store, limit, backlog):
    engine = Engine(make_store(), workers=2)
    engine.add_endpoint(rate_limit_per_minute=limit)
    published = engine.publish_many(backlog)
    engine.take(engine.queue[0], worker=1)
    assert ids(engine.run_for(minutes=backlog / (0.8 * limit))) == published
    assert busiest_minute([at for at, _ in engine.sent]) <= limit


def test_the_limit_holds_across_workers_that_come_and_go_and_counts_retries(make_store):
    engine = Engine(make_store(rate_limit_per_minute=20, retry_schedule=1, max_attempts=3, disable_after=0), workers=3)
    engine.add_endpoint()
    for step in range(40):
        engine.publish()
        engine.finish(engine.claim(worker=step % 3), reply(500))
        engine.kill(worker=step % 3)
        engine.clock.advance(2)
    assert {claim.number for _, claim in engine.sent} > {1}
    assert 12 <= busiest_minute([at for at, _ in engine.sent]) <= 20


@pytest.mark.parametrize(("limit", "at_once"), [(3, 1), (200, 20)])
def test_an_idle_endpoint_takes_a_tenth_of_its_limit_at_once_however_long_it_was_idle(make_store, limit, at_once):
    engine = Engine(make_store(rate_limit_per_minute=limit))
    engine.add_endpoint()
    engine.publish()
    engine.run_for(days=1)
    published = engine.publish_many(30)
    assert len(engine.run()) == at_once
    assert engine.state(published[-1]) == ("pending", 0)
    assert engine.attempts(published[-1]) == []


def test_an_endpoints_own_limit_wins_and_a_throttled_endpoint_delays_no_other(make_store):
    engine = Engine(make_store(rate_limit_per_minute=1))
    throttled, free = engine.add_endpoint(), engine.add_endpoint(rate_limit_per_minute=0)
    engine.publish_many(50)
    targets = [claim.target.id for claim in engine.run()]
    assert (targets.count(throttled), targets.count(free)) == (1, 50)


def test_raising_the_limit_releases_the_parked_backlog_at_once(make_store):
    engine = Engine(make_store())
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(10)
    assert len(engine.run()) == 1
    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=0)
    assert len(engine.run()) == 9


@pytest.mark.parametrize(
    ("status", "retry_after", "quiet"), [(429, 30, 30), (503, 30, 30), (429, 86_400, 900), (500, 30, 0), (429, None, 0)]
)
def test_a_429_or_503_with_retry_after_holds_the_whole_endpoint_for_at_most_max_delay(
    make_store, status, retry_after, quiet
):
    engine = Engine(make_store(retry_base="1h"), workers=2)
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(status, retry_after))
    asked_at = engine.clock.now
    later = engine.publish()
    engine.finish(engine.claim(worker=1))
    engine.run_for(minutes=16)
    [attempt] = engine.attempts(later)
    assert about(attempt.started_at, asked_at + timedelta(seconds=quiet))


def test_a_shorter_retry_after_does_not_cut_a_longer_one(make_store):
    engine = Engine(make_store(retry_base="1h"))
    engine.add_endpoint()
    engine.publish_many(2)
    first, second = engine.claim()
    engine.finish([first], reply(429, 100))
    engine.finish([second], reply(429, 1))
    later = engine.publish()
    assert engine.run_for(seconds=99) == []
    assert ids(engine.run_for(seconds=2)) == [later]


@pytest.mark.parametrize("recorded", ["before", "after"])
def test_a_new_url_is_not_held_for_what_the_old_one_asked(make_store, recorded):
    engine = Engine(make_store())
    endpoint_id = engine.add_endpoint()
    engine.publish()
    claims = engine.claim()
    engine.finish(claims if recorded == "before" else [], reply(429, 600))
    engine.do(editing.update_endpoint, endpoint_id, url="http://127.0.0.1/new")
    engine.finish(claims if recorded == "after" else [], reply(429, 600))
    later = engine.publish()
    assert ids(engine.run()) == [later]


def test_a_held_backlog_is_not_written_to_and_queues_no_job_while_it_waits(make_store):
    engine = Engine(make_store())
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(429, 86_400))
    engine.publish_many(1000)
    engine.run()
    jobs = engine.jobs_taken
    with database_work() as written:
        assert engine.run_for(minutes=14) == []
    assert (sum(written), engine.jobs_taken, engine.queue) == (0, jobs, [])
    assert len(engine.run_for(OK, minutes=2)) == 1000


def test_the_work_to_drain_a_parked_backlog_grows_with_its_size_alone(make_store):
    engine = Engine(make_store(rate_limit_per_minute=5))
    engine.add_endpoint()
    per_delivery = []
    for backlog in (10, 60):
        engine.publish_many(backlog)
        jobs = engine.jobs_taken
        with database_work() as written:
            assert len(engine.run_for(hours=1)) == backlog
        per_delivery.append((len(written) / backlog, sum(written) / backlog))
        assert engine.jobs_taken - jobs <= 1 + backlog / 4  # at most one for each sweep
    (statements, rows), (more_statements, more_rows) = per_delivery
    assert more_statements < statements * 1.25
    assert more_rows < rows * 1.25


def test_a_parked_backlog_outlives_its_worker(make_store):
    engine = Engine(make_store(rate_limit_per_minute=6))
    engine.add_endpoint()
    published = engine.publish_many(4)
    engine.run()
    engine.kill()
    assert ids(engine.run_for(minutes=4)) == published[1:]


@pytest.mark.parametrize(
    ("tenant", "own_limit", "at_once"), [("_system", None, 30), ("_system", 60, 6), ("acme", None, 6)]
)
def test_the_default_limit_is_for_customers_and_holds_no_alert_back(make_store, tenant, own_limit, at_once):
    engine = Engine(make_store(rate_limit_per_minute=60))
    endpoint_id = engine.add_endpoint(tenant, rate_limit_per_minute=own_limit)
    for _ in range(30):
        engine.send_test(endpoint_id)
    assert len(engine.run()) == at_once
