"""Huey's own worker and scheduler loops, stepped by the test."""

import contextlib
import threading
from datetime import UTC, datetime

import pytest

from tests.support.engine import Engine
from tests.support.fixtures import or_skip
from tests.support.processes import free_port
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from webhooks_admin import chunked
from webhooks_admin.db.jobs import Continue, Deliver, Kind
from webhooks_admin.db.models import Delivery, Message, Redelivery
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.tasks import consumer
from webhooks_admin.tasks.consumer import WorkerHuey
from webhooks_admin.values.times import EPOCH

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

EVERY_PERIODIC_TASK_IS_DUE = datetime(2026, 11, 7, 12, tzinfo=UTC)


class Worker:
    def __init__(self, store):
        self.huey = WorkerHuey(store)
        self.queue, self.tokens, self.executed = self.huey.queue, [], []
        self.queue.on_tokens = self.tokens.extend
        self.huey.post_execute("count")(lambda task, *_: self.executed.append(task.name))

    def schedule_periodic_tasks(self):
        consumer._Scheduler(self.huey, threading.Event(), 1, True).enqueue_periodic_tasks(EVERY_PERIODIC_TASK_IS_DUE)

    def take_jobs(self):
        while task := self.huey.dequeue():
            self.huey.execute(task)

    def stop(self):
        self.huey._stop_flag.set()
        self.huey._background.finish()

    def close(self):
        self.stop()
        self.queue.close()


@pytest.fixture
def engine(make_store):
    return Engine(make_store(disable_after=0))


@pytest.fixture
def worker(engine):
    with contextlib.closing(Worker(engine.store)) as opened:
        yield opened


def redelivery_jobs(store, count):
    """Each holds its lease and is not queued yet. A superseded job would end without waiting for the writer."""
    with store.write() as tx:
        for number in range(count):
            chunked.start(tx, Kind.REDELIVER, f"rdl_{number:032}")
        jobs, tx.jobs = tx.jobs, []
    return jobs


def test_a_wake_up_is_taken_while_the_sweep_pruning_and_a_redelivery_all_wait(engine, worker):
    engine.publish_many(1)
    engine.clock.advance(days=91)  # so that there is something to prune
    jobs = redelivery_jobs(engine.store, 1)
    with engine.store.write():  # each of them needs SQLite's one writer
        worker.schedule_periodic_tasks()
        worker.queue.enqueue([*jobs, Deliver(("a",))])
        worker.take_jobs()
        assert (worker.tokens, worker.executed) == (["a"], ["deliver"])
    wait_for(lambda: {"sweep", "prune", "redeliver"} < set(worker.executed), "the other tasks")


def test_sweeps_do_not_pile_up_behind_a_slow_one(engine, worker):
    with engine.store.write():
        for _ in range(5):
            worker.schedule_periodic_tasks()
            worker.take_jobs()
    worker.huey._background.finish()
    assert worker.executed.count("sweep") in (1, 2)


def test_a_stopping_worker_puts_back_the_jobs_that_it_has_not_begun(engine, worker):
    jobs = redelivery_jobs(engine.store, 3)
    with engine.store.write():
        worker.queue.enqueue(jobs)
        worker.take_jobs()
        worker.huey._stop_flag.set()
    worker.stop()
    assert len(worker.executed) <= 1
    assert [Continue(Kind.REDELIVER, *task.args) for task in worker.huey.pending()] == jobs[len(worker.executed) :]


def test_the_sweep_a_bulk_redelivery_and_pruning_go_on_without_the_queue(engine, make_store):
    engine.publish_many(450)
    engine.clock.advance(days=91)
    endpoint_id = engine.add_endpoint()
    failed = engine.fail_many(bulk_redelivery.CHUNK + 1)
    run = engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    engine.clock.advance(minutes=3)
    store = make_store(queue_url=f"redis://127.0.0.1:{free_port()}")
    with contextlib.closing(Worker(store)) as worker:
        store.enqueue = worker.queue.enqueue
        worker.schedule_periodic_tasks()
        wait_for(lambda: engine.get(Redelivery, run.id).status == "finished", "the redelivery that the sweep resumes")
        wait_for(lambda: len(engine.rows(Message)) == len(failed), "pruning")
    assert [row.status for row in engine.rows(Delivery)] == ["pending"] * len(failed)


def test_a_queue_that_refuses_jobs_for_being_full_is_still_emptied(make_store):
    with or_skip(Redis) as redis, contextlib.closing(Worker(make_store(queue_url=redis.url()))) as worker:
        worker.queue.enqueue([Deliver(("a",)), Deliver(("later",), EPOCH)])
        redis.command("CONFIG", "SET", "maxmemory", 1)
        worker.queue.enqueue([Deliver(("refused",))])
        assert worker.queue.is_down
        worker.take_jobs()
        assert (worker.tokens, worker.huey.read_schedule(), worker.huey.scheduled_count()) == (["a"], [], 0)
