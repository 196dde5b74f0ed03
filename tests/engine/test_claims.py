import pytest

from tests.support.engine import Engine, about, at_once, ids, reply
from tests.support.publishing import publish_message
from webhooks_admin.db.jobs import Deliver
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Unavailable
from webhooks_admin.publishing import publisher
from webhooks_admin.queue import wakeups
from webhooks_admin.sending.results import Result


@pytest.fixture
def engine(make_store):
    return Engine(make_store(retry_jitter=0), workers=2)


def test_a_delivery_goes_from_pending_through_sending_to_succeeded(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    assert engine.state(delivery_id) == ("pending", 0)
    [claim] = engine.claim()
    assert engine.state(delivery_id) == ("sending", 0)
    assert (claim.number, claim.series, claim.payload) == (1, 1, b'{"n": 1.10}')
    engine.finish([claim])
    assert engine.state(delivery_id) == ("succeeded", 1)
    assert [(a.number, a.status_code, a.manual) for a in engine.attempts(delivery_id)] == [(1, 200, False)]
    assert engine.run_for(days=2) == []


def test_a_publish_that_is_rolled_back_queues_no_job(engine):
    def publish_and_fail():
        with engine.store.write() as tx:
            publish_message(tx, publisher.NewMessage("acme", "a", b"{}"))
            raise ZeroDivisionError

    engine.add_endpoint()
    with pytest.raises(ZeroDivisionError):
        publish_and_fail()
    engine.sweep()
    assert (engine.queue, engine.statuses()) == ([], {})


def test_a_repeated_job_sends_nothing_during_the_attempt_or_once_the_retry_is_due(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    [job] = engine.queue
    claims = engine.claim()
    engine.take(job, worker=1)
    assert engine.claim_accepted(worker=1) == []

    engine.finish(claims, reply(500))
    engine.clock.advance(61)
    engine.take(job, worker=1)
    assert engine.claim_accepted(worker=1) == []
    assert ids(engine.claim()) == [delivery_id]


def test_a_job_with_a_superseded_token_claims_nothing_even_when_the_row_is_due(engine):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    with engine.store.write() as tx:
        wakeups.dispatch(tx, endpoint_id)
    superseded, current = engine.queue
    assert engine.delivery(delivery_id).due_at < engine.clock.now

    engine.take(superseded)
    assert engine.claim_accepted() == []
    assert engine.state(delivery_id) == ("pending", 0)
    engine.take(current)
    assert ids(engine.claim_accepted()) == [delivery_id]


def test_a_job_that_comes_early_waits_for_its_row_to_be_due(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(500))
    engine.take(engine.queue.pop())
    engine.clock.advance(59)
    engine.poll()
    assert engine.claim() == []
    engine.clock.advance(1)
    engine.poll()
    assert ids(engine.claim()) == [delivery_id]


def test_a_job_with_an_unknown_token_is_dropped(engine):
    engine.add_endpoint()
    engine.publish()
    engine.queue[:] = [Deliver(("no such token",))]
    assert engine.claim() == []
    assert engine.workers[0].active.next_timer() is None


def test_one_job_drains_a_backlog_oldest_first(engine):
    engine.add_endpoint()
    published = engine.publish_many(100)
    assert ids(engine.run()) == published
    assert engine.jobs_taken == 1


def test_workers_that_race_with_the_same_job_claim_each_delivery_once(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=8), workers=4)
    for _ in range(3):
        engine.add_endpoint()
    published = engine.publish_many(60)

    def work(worker):
        engine.take(engine.queue[0], worker)
        done = []
        while claims := engine.claim_accepted(worker):
            engine.finish(claims)
            done += ids(claims)
        return done

    claimed = at_once(*(lambda worker=worker: work(worker) for worker in range(4)))
    rest = engine.run_for(seconds=1)  # a worker that found an endpoint locked comes back a moment later
    assert sorted([*(each for done in claimed for each in done), *ids(rest)]) == sorted(published)
    assert engine.statuses() == {"succeeded": 180}


def test_a_claim_lasts_twenty_seconds_longer_than_the_total_timeout(make_store):
    engine = Engine(make_store(total_timeout=7))
    engine.add_endpoint()
    engine.publish()
    [claim] = engine.claim()
    engine.clock.advance(27)
    assert about(claim.expires_at, engine.clock.now)


@pytest.mark.parametrize("taken_over_by_now", ["retrying", "sending", "succeeded"])
def test_a_result_that_comes_after_a_takeover_changes_nothing(engine, taken_over_by_now):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    late = engine.claim(worker=0)
    engine.clock.advance(31)
    engine.sweep()
    if taken_over_by_now != "retrying":
        engine.clock.advance(61)
        second = engine.claim(worker=1)
        if taken_over_by_now == "succeeded":
            engine.finish(second)
    before = engine.state(delivery_id), len(engine.attempts(delivery_id)), len(engine.events)

    engine.finish(late, reply(410))
    assert (engine.state(delivery_id), len(engine.attempts(delivery_id)), len(engine.events)) == before
    assert engine.delivery(delivery_id).status == taken_over_by_now
    assert engine.endpoint(endpoint_id).enabled
    assert engine.workers[0].capacity.in_flight == 0


def test_another_worker_takes_up_the_jobs_and_the_backlog_of_one_that_leaves(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=1), workers=2)
    engine.add_endpoint("backlog")
    engine.add_endpoint("untouched")
    _, *backlog = engine.publish_many(3, "backlog")
    engine.finish(engine.claim(worker=0))
    untouched = engine.publish("untouched")
    engine.take(engine.queue.pop(), worker=0)

    engine.kill(worker=0)
    engine.poll(worker=1)
    assert sorted(ids(engine.run())) == [*backlog, untouched]


def test_a_result_that_cannot_be_stored_costs_only_its_own_claim(engine, caplog):
    engine.add_endpoint()
    good, bad = engine.publish_many(2)
    engine.finish(engine.claim(), lambda claim: reply(200, retry_after=object() if claim.delivery_id == bad else None))
    assert (engine.state(good), engine.state(bad)) == (("succeeded", 1), ("sending", 0))
    assert bad in caplog.text
    engine.run_for(minutes=3)
    assert [attempt.error_code for attempt in engine.attempts(bad)] == ["worker_lost", None]


@pytest.mark.parametrize("backend", ["postgresql"])
def test_an_endpoint_that_somebody_holds_locked_delays_no_other(engine):
    locked = engine.add_endpoint("slow")
    engine.add_endpoint("quick")
    waits, goes = engine.publish("slow"), engine.publish("quick")
    with engine.store.write() as tx:
        lifecycle.enable(tx, None, locked)
        assert ids(engine.claim()) == [goes]
    engine.clock.advance(1)
    assert ids(engine.claim()) == [waits]


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_result_for_a_locked_endpoint_is_left_for_later_and_the_others_are_recorded(engine):
    locked = engine.add_endpoint("slow")
    engine.add_endpoint("quick")
    waits, goes = engine.publish("slow"), engine.publish("quick")
    results = [Result(claim, reply(200), engine.clock(), 0) for claim in engine.claim()]
    with engine.store.write() as tx:
        lifecycle.enable(tx, None, locked)
        left = engine.workers[0].record(results)
    assert (engine.state(waits), engine.state(goes)) == (("sending", 0), ("succeeded", 1))
    assert engine.workers[0].record(left) == []
    assert (engine.state(waits), engine.workers[0].capacity.in_flight) == (("succeeded", 1), 0)


def test_a_worker_that_looks_in_the_database_needs_no_job(engine):
    engine.add_endpoints(["acme"] * 3)
    published = engine.publish_many(2)
    engine.queue.clear()
    engine.poll()
    assert sorted(ids(engine.run())) == sorted(published)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_worker_forgets_nothing_while_the_database_refuses_it(engine, postgres):
    database = engine.store.database.url.database
    engine.add_endpoint()
    first = engine.publish()
    claims = engine.claim()
    second = engine.publish()

    postgres.query(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    engine.store.close()
    with pytest.raises(Unavailable):
        engine.finish(claims)
    with pytest.raises(Unavailable):
        engine.claim()
    postgres.query(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")

    engine.finish(claims)
    assert ids(engine.run()) == [second]
    assert engine.state(first) == engine.state(second) == ("succeeded", 1)


def test_without_a_queue_a_worker_notices_that_a_hold_was_lifted(engine):
    endpoint_id = engine.add_endpoint()
    retried = engine.publish()
    engine.run(reply(429, 600))
    held = engine.publish()
    assert engine.run() == []
    engine.do(lifecycle.retry_now, endpoint_id)
    engine.queue.clear()
    engine.poll()
    assert {claim.delivery_id for claim in engine.claim_accepted()} == {retried, held}
