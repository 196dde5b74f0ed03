import pytest
from sqlalchemy import func, select

from tests.support.engine import Engine, database_work, ids, reply
from webhooks_admin.db.models import Delivery
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.queue import backlog_changes
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.values.times import EPOCH

CHUNK = 4
CANCELLED = select(func.count()).where(Delivery.status == "cancelled")


@pytest.fixture
def engine(store, monkeypatch):
    monkeypatch.setattr(backlog_changes, "CHUNK", CHUNK)
    return Engine(store)


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint()


def crash_after_the_first_chunk(engine, service, endpoint_id):
    with engine.store.write() as tx:
        service(tx, None, endpoint_id)
        tx.follow_ups.clear()
        tx.jobs.clear()


@pytest.mark.parametrize("switch", [lifecycle.disable, lifecycle.delete])
def test_switching_off_returns_when_all_is_cancelled_and_no_statement_takes_more_than_a_chunk(
    engine, endpoint_id, switch
):
    engine.publish_many(18)
    with engine.store.write() as tx:
        switch(tx, None, endpoint_id)
        assert tx.execute(CANCELLED).scalar() == CHUNK
    assert engine.statuses() == {"cancelled": 18}
    assert (engine.run(), engine.endpoint(endpoint_id).cancelling_before) == ([], None)


def test_a_worker_that_disables_an_endpoint_leaves_its_backlog_to_jobs_and_sends_only_tests(engine, endpoint_id):
    engine.publish()
    claims = engine.claim()
    engine.publish_many(18)
    engine.finish(claims, reply(410))
    assert engine.statuses() == {"failed": 1, "cancelled": CHUNK, "pending": 14}
    test = engine.send_test(endpoint_id)
    assert ids(engine.run()) == [test]
    assert engine.statuses() == {"failed": 1, "cancelled": 18, "succeeded": 1}


@pytest.mark.parametrize("switch", [lifecycle.disable, lifecycle.delete])
def test_the_sweep_finishes_what_a_crash_interrupts_and_nothing_is_sent_meanwhile(engine, endpoint_id, switch):
    engine.publish_many(18)
    crash_after_the_first_chunk(engine, switch, endpoint_id)
    assert engine.run() == []
    assert engine.statuses() == {"cancelled": CHUNK, "pending": 14}
    engine.sweep()
    assert (engine.run(), engine.statuses()) == ([], {"cancelled": 18})


def test_enabling_midway_resends_nothing_and_what_is_published_afterwards_goes(engine, endpoint_id):
    engine.publish_many(9)
    engine.run(reply(500))
    engine.publish_many(9)
    crash_after_the_first_chunk(engine, lifecycle.disable, endpoint_id)
    crash_after_the_first_chunk(engine, lifecycle.enable, endpoint_id)
    later = engine.publish_many(5)
    assert ids(engine.run_for(hours=1)) == later
    assert engine.statuses() == {"cancelled": 18, "succeeded": 5}


def test_a_redelivery_that_starts_midway_misses_nothing(engine, endpoint_id):
    published = engine.publish_many(30)
    crash_after_the_first_chunk(engine, lifecycle.disable, endpoint_id)
    crash_after_the_first_chunk(engine, lifecycle.enable, endpoint_id)
    engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH, include_cancelled=True))
    assert [(claim.delivery_id, claim.series) for claim in engine.run()] == [(each, 2) for each in published]


@pytest.mark.parametrize("crash", [False, True])
def test_retrying_now_goes_a_chunk_at_a_time_and_hurries_each_retry_once(engine, endpoint_id, crash):
    published = engine.publish_many(18)
    engine.run(reply(500, retry_after=36_000))
    with database_work() as written:
        if crash:
            crash_after_the_first_chunk(engine, lifecycle.retry_now, endpoint_id)
            engine.sweep()
        else:
            assert engine.do(lifecycle.retry_now, endpoint_id) == 18
    assert max(written) == CHUNK
    assert sorted(ids(engine.run(reply(500)))) == published
