"""Ordering groups on PostgreSQL, where a publish can overlap with the end of its group's first delivery."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import pytest

from tests.support.engine import OK, Engine, at_once, ids
from tests.support.publishing import publish_message
from webhooks_admin.engine.claimer import Claimer
from webhooks_admin.publishing import publisher
from webhooks_admin.queue.rows import lock_endpoints
from webhooks_admin.sending.results import Result

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])


@pytest.fixture
def engine(store):
    return Engine(store)


def test_a_publish_that_saw_a_first_delivery_which_ended_before_its_commit_is_not_left_behind(engine):
    engine.add_endpoint(ordered=True)
    engine.publish_keyed("a")
    claims = engine.claim()
    with engine.store.write() as tx:
        late = publisher.publish_batch(tx, [publisher.NewMessage("acme", "invoice.paid", b"1", None, "a")] * 2)
        engine.finish(claims)
    assert ids(engine.run()) == [message.deliveries[0].id for message in late]


def test_a_publish_that_commits_after_a_later_one_has_started_waits_for_it(engine):
    engine.add_endpoint(ordered=True)
    engine.publish_keyed("b")
    engine.run()
    with engine.store.write() as tx:
        slow = publish_message(tx, publisher.NewMessage("acme", "invoice.paid", b"1", None, "a"))
        quick = engine.publish_keyed("a")
        claims = engine.claim()
    assert (ids(claims), engine.claim()) == (quick, [])
    engine.finish(claims)
    assert ids(engine.run()) == [slow.deliveries[0].id]


def test_a_publish_waits_for_neither_the_endpoints_lock_nor_another_publish_to_its_group(engine):
    endpoint_id = engine.add_endpoint(ordered=True)
    engine.publish_keyed("a")
    with engine.store.write() as tx:
        lock_endpoints(tx, [endpoint_id], wait=True)
        publish_message(tx, publisher.NewMessage("acme", "invoice.paid", b"1", None, "a"))
        engine.publish_keyed("a")
    assert len(engine.run()) == 3


def test_racing_publishers_and_workers_keep_every_group_in_order_and_need_no_sweep(make_store):
    store, jobs, each = make_store(clock=None), SimpleQueue(), 30
    engine = Engine(store)
    store.enqueue = lambda queued: [jobs.put(job) for job in queued]
    engine.add_endpoint(ordered=True)
    keys, lock = ["shared", "shared", "own"], threading.Lock()
    sent, in_flight, overlaps = [], defaultdict(set), []
    give_up_at = time.monotonic() + 120

    def publish(key):
        return [engine.publish_keyed([key])[0] for _ in range(each)]

    def work():
        claimer = Claimer(store)
        while len(sent) < each * len(keys) and time.monotonic() < give_up_at:
            with suppress(Empty):
                claimer.accept(jobs.get(timeout=0.002).tokens)
            claims = claimer.claim() if claimer.has_work() else []
            groups = [engine.delivery(claim.delivery_id).ordering_group for claim in claims]
            with lock:
                for group, claim in zip(groups, claims, strict=True):
                    overlaps.extend(in_flight[group])
                    in_flight[group].add(claim.delivery_id)
                    sent.append(claim.delivery_id)
            time.sleep(0.002)
            with lock:
                for group in groups:
                    in_flight[group].clear()
            results = [Result(claim, OK, store.clock(), 1) for claim in claims]
            while results:
                results = claimer.record(results)

    published = at_once(*(partial(publish, key) for key in keys), work, work)[: len(keys)]

    assert overlaps == []
    assert [[delivery_id for delivery_id in sent if delivery_id in own] for own in published] == published
