import contextlib
import json
import pickle
import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.engine import Engine, ids
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from webhooks_admin.db.jobs import Continue, Deliver, Kind
from webhooks_admin.db.models import DailyUsage, Message, Redelivery, UsageEntry
from webhooks_admin.errors import Unavailable
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.tasks import Queue
from webhooks_admin.usage import folding
from webhooks_admin.values.times import EPOCH

# The queue's storage is chosen apart from the database's.
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture(params=["sqlite-queue", "redis", "postgresql"])
def queue_url(request):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").new_database()
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def set_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


@pytest.fixture
def engine(make_store):
    return Engine(make_store(disable_after=0))


@pytest.fixture
def queue(engine):
    with contextlib.closing(Queue(engine.store)) as opened:
        yield opened


def work_off(queue):
    """Run every job, as a consumer does. Returns the tokens that they hand to the sender."""
    tokens = []
    queue.on_tokens = tokens.extend
    while queue.depth():
        queue.huey.execute(queue.huey.dequeue())
    return tokens


def periodic(queue, minute):
    return {task.name: task for task in queue.huey.read_periodic(datetime(2026, 11, 7, 12, minute, tzinfo=UTC))}


def test_jobs_reach_another_process_in_order_and_equal_ones_are_not_merged(make_runtime, queue_url):
    producer, worker = (make_runtime(queue_url=queue_url).queue for _ in range(2))
    producer.enqueue([Deliver(("a", "b")), Deliver(("c",)), Deliver(("c",))])
    assert worker.depth() == 3
    assert work_off(worker) == ["a", "b", "c", "c"]
    assert worker.huey.result_count() == 0


@pytest.mark.parametrize(("producers_zone", "workers_zone"), [("AAA-13", "BBB9:30"), ("BBB9:30", "AAA-13")])
def test_a_delayed_job_is_due_at_the_same_instant_in_any_time_zone(
    make_runtime, queue_url, set_zone, producers_zone, workers_zone
):
    queue = make_runtime(queue_url=queue_url).queue
    now = datetime.now(UTC)
    later = now + timedelta(minutes=10)
    set_zone(producers_zone)
    queue.enqueue([Deliver(("later",), later), Deliver(("past",), now - timedelta(seconds=1))])
    set_zone(workers_zone)

    assert queue.depth() == 0
    [past] = queue.huey.read_schedule()
    assert (past.args, queue.huey.ready_to_run(past)) == (("past",), True)
    assert queue.huey.read_schedule(later - timedelta(seconds=1)) == []
    [task] = queue.huey.read_schedule(later + timedelta(milliseconds=1))
    assert (task.eta, queue.huey.ready_to_run(task)) == (later, False)


def test_a_stored_job_is_json_under_a_name_that_later_releases_must_keep(queue):
    queue.enqueue([Deliver(("a", "b")), Continue(Kind.REDELIVER, "rdl_1", "c")])
    assert [(job["name"], job["args"]) for job in map(json.loads, queue.huey.storage.enqueued_items())] == [
        ("webhooks_admin.tasks.deliver", ["a", "b"]),
        ("webhooks_admin.tasks.redeliver", ["rdl_1", "c", ""]),
    ]


def test_a_pickle_in_the_queue_is_not_loaded_and_the_next_job_runs(queue, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    queue.huey.storage.enqueue(pickle.dumps(Touch()))
    queue.enqueue([Deliver(("a",))])
    with pytest.raises(msgspec.DecodeError):
        queue.huey.dequeue()
    assert work_off(queue) == ["a"]
    assert not (tmp_path / "loaded").exists()


def test_waking_a_queue_that_is_down_never_fails_and_the_jobs_follow_in_order_when_it_is_back(make_runtime, caplog):
    with Redis() as server:
        queue = make_runtime(queue_url=server.url()).queue
        server.process.kill()
        for token in "abc":
            queue.enqueue([Deliver((token,))])
        with pytest.raises(Unavailable, match="The queue cannot be used"):
            queue.depth()
        assert caplog.text.count("Nothing is lost") == 1

        server.start()
        wait_for(lambda: queue.depth() == 3, "the jobs that were held back")
        assert work_off(queue) == ["a", "b", "c"]


def test_the_sweep_runs_every_minute_and_pruning_every_ten(engine, queue):
    assert [sorted(periodic(queue, minute)) for minute in (10, 11)] == [
        ["fold_usage", "prune", "sweep"],
        ["fold_usage", "sweep"],
    ]
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.queue.clear()
    engine.clock.advance(minutes=3)
    queue.huey.enqueue(periodic(queue, 11)["sweep"])
    work_off(queue)
    assert ids(engine.run()) == [delivery_id]


def test_usage_is_folded_by_a_chain_of_jobs(engine, queue, monkeypatch):
    monkeypatch.setattr(folding, "CHUNK", 2)
    for _ in range(5):
        engine.publish_many(1)
    engine.store.enqueue = queue.enqueue
    queue.huey.enqueue(periodic(queue, 11)["fold_usage"])
    work_off(queue)
    assert ([row.messages for row in engine.rows(DailyUsage)], engine.rows(UsageEntry)) == ([5], [])


def test_a_bulk_redelivery_runs_as_a_chain_of_jobs_and_one_that_no_longer_exists_is_dropped(engine, queue, caplog):
    endpoint_id = engine.add_endpoint()
    failed = engine.fail_many(bulk_redelivery.CHUNK + 1)
    engine.store.enqueue = queue.enqueue
    queue.enqueue([Continue(Kind.REDELIVER, "rdl_" + "0" * 32, "token")])
    run = engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    engine.queue.append(Deliver(tuple(work_off(queue))))
    assert ids(engine.run()) == failed
    assert engine.get(Redelivery, run.id).status == "finished"
    assert [record.levelname for record in caplog.records if record.levelname != "INFO"] == []


def test_pruning_lets_deliveries_jobs_in_between_its_transactions(engine, queue):
    engine.publish_many(450)
    engine.store.enqueue = queue.enqueue
    engine.clock.advance(days=91)
    queue.huey.enqueue(periodic(queue, 0)["prune"])
    queue.enqueue([Deliver(("a",))])
    left = []
    queue.on_tokens = lambda tokens: left.append(len(engine.rows(Message)))
    while queue.depth():
        queue.huey.execute(queue.huey.dequeue())
    assert (left, engine.rows(Message)) == ([250], [])


def test_pruning_goes_on_when_another_thread_takes_its_next_job_at_once(engine, queue, monkeypatch):
    engine.publish_many(450)
    engine.store.enqueue = queue.enqueue
    engine.clock.advance(days=91)
    enqueue = queue.huey.storage.enqueue
    monkeypatch.setattr(queue.huey.storage, "enqueue", lambda *job: (enqueue(*job), work_off(queue)))
    queue.huey.enqueue(periodic(queue, 0)["prune"])
    assert len(engine.rows(Message)) == 0
