from datetime import timedelta

import pytest
from sqlalchemy import literal_column, update

from tests.support.engine import Engine, about, at_once, database_work, ids, reply
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import creating, lifecycle
from webhooks_admin.engine.sweep import Swept
from webhooks_admin.queue import overdue


@pytest.fixture
def engine(make_store):
    return Engine(make_store(retry_jitter=0, max_attempts=3))


def minutes_of_copies(engine, minutes):
    """Sweep a little after each full minute, with no worker taking jobs."""
    start, requeues = engine.clock.now, []
    for minute in minutes:
        engine.clock.now = start + timedelta(minutes=minute, seconds=minute / 10)
        if engine.sweep().requeued:
            requeues.append(minute)
    return requeues


def test_a_sweep_leaves_alone_what_is_on_its_way(engine):
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(500))
    engine.publish()
    engine.claim()
    engine.publish()
    queued = list(engine.queue)
    engine.clock.advance(29)
    assert engine.sweep() == Swept()
    assert engine.queue == queued


def test_a_due_delivery_with_no_job_is_dispatched_once(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(500, retry_after=3600))
    engine.clock.advance(hours=1)
    assert engine.sweep() == Swept(dispatched=1)
    engine.clock.advance(minutes=1)
    assert engine.sweep() == Swept()
    assert ids(engine.run()) == [delivery_id]


def test_a_whole_backlog_is_dispatched_with_one_job_and_one_write(engine):
    engine.add_endpoint()
    published = engine.publish_many(100)
    engine.run(reply(500, retry_after=3600))
    engine.clock.advance(hours=1)
    with database_work() as written:
        engine.sweep()
    assert (len(engine.queue), sum(written)) == (1, 1)
    assert ids(engine.run()) == published


def test_a_retry_with_no_job_does_not_wait_behind_a_job_that_was_lost(engine):
    engine.add_endpoint()
    retried = engine.publish()
    engine.run(reply(500, retry_after=3600))
    engine.clock.advance(minutes=59)
    lost = engine.publish()
    engine.queue.clear()
    engine.clock.advance(minutes=1)
    engine.sweep()
    assert ids(engine.run()) == [lost, retried]


def test_a_late_job_is_requeued_with_its_token_and_each_requeue_waits_twice_as_long_up_to_an_hour(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    assert minutes_of_copies(engine, [1, 2, *range(4, 186, 2)]) == [2, 6, 14, 30, 62, 122, 182]
    assert len(engine.queue) == 8
    assert len(set(engine.queue)) == 1
    assert ids(engine.run()) == [delivery_id]


def test_a_late_job_for_many_endpoints_is_requeued_once(engine):
    with engine.store.write() as tx:
        for _ in range(120):
            creating.create_endpoint(tx, "acme", url="http://127.0.0.1/")
    engine.publish_many(2)
    lost = engine.queue.pop()
    engine.clock.advance(121)
    assert engine.sweep() == Swept(requeued=1)
    assert engine.queue == [lost]
    assert len(engine.run()) == 240


def test_a_retry_comes_although_the_queue_was_emptied_while_its_job_waited(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(500))
    engine.queue.clear()
    assert engine.run_for(seconds=60 + 119) == []
    assert ids(engine.run_for(seconds=63)) == [delivery_id]


def test_a_parked_delivery_is_late_only_from_when_it_was_to_be_woken(engine):
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(429, retry_after=600))
    engine.queue.clear()
    engine.publish()
    engine.run()
    engine.kill()
    assert minutes_of_copies(engine, range(1, 14)) == [12]


def test_an_expired_claim_is_recorded_as_worker_lost_and_uses_an_attempt(engine):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    for _ in range(3):
        assert ids(engine.claim()) == [delivery_id]
        claimed_at = engine.clock.now
        engine.kill()
        engine.clock.advance(29)
        assert engine.sweep().lost == 0
        engine.clock.advance(1)
        assert engine.sweep().lost == 1
        assert about(engine.attempts(delivery_id)[-1].started_at, claimed_at)
        engine.clock.advance(minutes=5)

    assert [(a.number, a.error_code) for a in engine.attempts(delivery_id)] == [(n, "worker_lost") for n in (1, 2, 3)]
    assert engine.state(delivery_id) == ("failed", 3)
    assert engine.endpoint(endpoint_id).consecutive_failures == 0


def test_an_expired_claim_of_an_endpoint_that_was_deleted_is_cancelled(engine):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    engine.claim()
    engine.do(lifecycle.delete, endpoint_id)
    engine.clock.advance(31)
    engine.sweep()
    assert engine.state(delivery_id) == ("cancelled", 1, "endpoint_deleted")


def test_sweeps_that_run_at_once_record_each_lost_claim_once_and_requeue_a_job_once(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=500, max_in_flight=4096, retry_base="1h"))
    engine.add_endpoint()
    engine.publish_many(500)
    claimed = len(engine.claim())
    engine.kill()
    engine.add_endpoint("other")
    engine.publish("other")
    engine.clock.advance(121)
    sweeps = at_once(*[engine.sweep] * 3)
    assert sum(swept.lost for swept in sweeps) == engine.statuses()["retrying"] == claimed > 0
    assert engine.queue.count(engine.queue[0]) == 2


def test_every_endpoint_is_served_within_sweep_batch_jobs_whatever_the_others_backlog(make_store):
    engine = Engine(make_store(sweep_batch=2, max_delay=0, max_in_flight_per_endpoint=3))
    for tenant, count in (("backlog", 110), ("single", 20)):
        with engine.store.write() as tx:
            for _ in range(count):
                creating.create_endpoint(tx, tenant, url="http://127.0.0.1/")
    engine.publish_many(5, "backlog")
    engine.run(reply(500))
    engine.clock.advance(20)
    engine.publish_many(1, "single")
    engine.run(reply(500))
    engine.clock.advance(70)

    engine.sweep()
    assert len(engine.queue) == 2
    assert len({claim.target.id for claim in engine.claim()}) == 130


def test_a_sweep_with_nothing_to_do_takes_as_many_statements_however_many_endpoints_have_work(engine):
    def statements(endpoints):
        engine.add_endpoints([f"tenant{endpoints}"] * endpoints)
        engine.publish_many(1, f"tenant{endpoints}")
        with database_work() as written:
            assert engine.sweep() == Swept()
        return len(written)

    assert statements(2) == statements(2100)


def test_a_paused_backlog_that_is_older_than_everything_else_hides_no_endpoint(engine, monkeypatch):
    monkeypatch.setattr(overdue, "WINDOW", 5)
    monkeypatch.setattr(overdue, "_PAGE", 2)
    engine.do(lifecycle.pause, engine.add_endpoint("paused"))
    engine.publish_many(20, "paused")
    engine.add_endpoints(["acme"] * 7)
    published = engine.publish_many(1)
    engine.queue.clear()
    engine.clock.advance(121)
    with engine.store.read() as tx:
        assert list(overdue.most_overdue(tx, tx.now, 1).values()) == [engine.delivery(published[0]).due_at]
    engine.sweep()
    assert sorted(ids(engine.run())) == sorted(published)


def test_a_row_that_cannot_be_swept_stops_no_other(engine, caplog):
    bad, _ = engine.add_endpoints(["acme"] * 2)
    engine.publish_many(1)
    engine.claim()
    engine.publish_many(1)
    engine.kill()
    engine.queue.clear()
    with engine.store.write() as tx:
        tx.execute(update(Endpoint).where(Endpoint.id == bad).values(held_until=literal_column(str(2**62))))
    engine.clock.advance(121)
    assert engine.sweep() == Swept(lost=1, requeued=1)
    assert bad in caplog.text
