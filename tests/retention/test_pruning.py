import base64
import contextlib
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import text

from tests.support.engine import Engine, at_once, ids, reply
from tests.support.waiting import wait_for
from webhooks_admin import chunked
from webhooks_admin.db.jobs import Continue, Kind
from webhooks_admin.db.models import Attempt, AuditEntry, Delivery, Message, Redelivery, Rollup
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Conflict
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.retention import pruning
from webhooks_admin.values.times import EPOCH


@pytest.fixture
def engine(make_store):
    return Engine(make_store(disable_after=0, max_in_flight_per_endpoint=500))


def pruned(engine):
    counts = pruning.prune(engine.store)
    return counts["payloads"], counts["messages"]


def test_an_old_payload_goes_with_its_reply_excerpts_and_the_rows_remain(engine):
    engine.add_endpoint()
    old = engine.publish()
    engine.clock.advance(minutes=2)
    young = engine.publish()
    engine.run()
    engine.clock.advance(days=30, minutes=-1)

    assert [pruned(engine), pruned(engine)] == [(1, 0), (0, 0)]
    assert [message.payload_pruned for message in engine.rows(Message)] == [True, False]
    assert [(a.status_code, a.response_excerpt) for a in engine.attempts(old) + engine.attempts(young)] == [
        (200, None),
        (200, "reply 200"),
    ]


@pytest.mark.parametrize("unfinished", ["pending", "sending", "retrying"])
def test_a_message_is_kept_whole_for_as_long_as_one_delivery_is_unfinished(engine, unfinished):
    engine.add_endpoint()
    slow = engine.add_endpoint()
    engine.do(lifecycle.pause, slow)
    engine.publish_many(1)
    engine.run()
    engine.do(lifecycle.resume, slow)
    claims = engine.claim() if unfinished != "pending" else []
    engine.finish(claims if unfinished == "retrying" else [], reply(500))
    assert engine.statuses() == {"succeeded": 1, unfinished: 1}

    engine.clock.advance(days=100)
    assert pruned(engine) == (0, 0)
    assert [claim.payload for claim in engine.run_for(minutes=5)] == [b'{"n": 1.10}']
    assert pruned(engine) == (0, 1)


def test_old_history_goes_entirely_but_for_the_totals_of_all_time(engine):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    engine.run()
    history = (Message, Delivery, Attempt, Redelivery, AuditEntry)
    engine.clock.advance(days=89)
    pruning.prune(engine.store)
    assert all(engine.rows(model) for model in history)

    engine.clock.advance(days=2)
    pruning.prune(engine.store)
    assert not any(engine.rows(model) for model in history)
    assert [(rollup.hour, rollup.attempts) for rollup in engine.rows(Rollup)] == [(EPOCH, 1), (EPOCH, 1)]
    assert engine.endpoint(endpoint_id).enabled


def messages_removed_by_each_chunk(store):
    job, steps = Continue(Kind.PRUNE), []
    while job:
        job = chunked.do_chunk(store, partial(pruning.find_chunk, removed=(removed := Counter())), job)
        steps.append(removed["messages"])
    return list(filter(None, steps))


def test_a_run_that_finds_nothing_to_remove_writes_nothing(engine, monkeypatch):
    engine.do(lifecycle.pause, engine.add_endpoint())
    engine.publish_many(450)
    engine.clock.advance(days=91)
    assert pruned(engine) == (0, 0)  # but for the audit log's old entries

    monkeypatch.setattr(engine.store, "write", None)
    assert pruned(engine) == (0, 0)
    engine.queue[:] = [Continue(Kind.PRUNE)]
    engine.run()
    assert engine.jobs_taken > 450 / pruning.BATCH


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("size", [100, 1000, 20_000])
def test_the_space_of_pruned_payloads_is_free_to_be_used_again(engine, size):
    def free_bytes():
        with engine.store.read() as tx:
            return tx.execute(
                text("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
            ).scalar()

    count, incompressible = 400_000 // size, base64.b64encode(random.Random(size).randbytes(size))
    engine.publish_many(count, payload=b'"%s"' % incompressible)
    engine.clock.advance(days=31)
    before = free_bytes()
    pruning.prune(engine.store)
    assert free_bytes() - before > count * size


def test_pruning_works_in_small_transactions_and_gets_past_what_it_must_keep(engine):
    engine.do(lifecycle.pause, engine.add_endpoint("paused"))
    engine.publish_many(250, "paused")
    engine.publish_many(450, "without-endpoints")
    engine.clock.advance(days=91)
    steps = messages_removed_by_each_chunk(engine.store)
    assert (sum(steps), max(steps)) == (450, pruning.BATCH)
    assert engine.statuses() == {"pending": 250}


def test_a_transaction_takes_fewer_messages_where_each_went_to_many_endpoints(engine):
    for _ in range(25):
        engine.do(lifecycle.disable, engine.add_endpoint())
    engine.publish_many(100)
    engine.clock.advance(days=91)
    assert messages_removed_by_each_chunk(engine.store) == [80, 20]


def test_pruning_that_races_with_redelivery_never_sends_an_empty_body(engine):
    def redeliver_singly():
        for delivery_id in reversed(failed[::10]):
            with contextlib.suppress(Conflict):
                engine.do(redelivery.redeliver, delivery_id)

    def redeliver_in_bulk():
        while chunks := engine.jobs_of(Kind.REDELIVER):
            engine.queue.remove(chunks[0])
            engine.take(chunks[0])

    endpoint_id = engine.add_endpoint()
    failed = engine.fail_many(600)
    engine.clock.advance(days=31)
    engine.chunk = 50
    engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    engine.take(engine.queue.pop())
    at_once(redeliver_singly, redeliver_in_bulk, lambda: pruned(engine), lambda: pruned(engine))

    claims = engine.run()
    assert {claim.payload for claim in claims} == {b'{"n": 1.10}'}
    assert len(claims) + len(engine.rows(Message, Message.payload_pruned)) == 600


@pytest.mark.parametrize("backend", ["postgresql"])
def test_pruning_spares_a_payload_whose_redelivery_has_not_committed_yet(engine):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)
    engine.clock.advance(days=91)
    with engine.store.write() as tx:
        redelivery.redeliver(tx, None, delivery_id)
        assert pruned(engine) == (0, 0)
    assert ids(engine.run()) == [delivery_id]


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("remove", [pruning._remove_payloads, pruning._remove_messages])
def test_a_redelivery_waits_for_pruning_that_has_not_committed_yet_and_is_refused(engine, postgres, remove):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)
    with ThreadPoolExecutor() as pool, engine.store.write() as tx:
        remove(tx, [engine.delivery(delivery_id).message_id])
        redelivering = pool.submit(engine.do, redelivery.redeliver, delivery_id)
        wait_for(lambda: redelivering.done() or postgres.query("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert redelivering.exception().code == "payload_pruned"
    assert engine.run() == []
