from datetime import timedelta

import pytest

from tests.support.engine import at_once, database_work, fault, ids, reply
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Delivery, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Conflict, Invalid, NotFound
from webhooks_admin.queue import missed
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.recovery.selection import Counts, Selection
from webhooks_admin.retention import pruning
from webhooks_admin.values.times import EPOCH

EVERYTHING = Selection(since=EPOCH)


def progress(engine, run):
    run = engine.get(Redelivery, run.id)
    return run.status, run.queued, run.skipped_pruned


def next_job(engine, run):
    [job] = [job for job in engine.queue if getattr(job, "subject", None) == run.id]
    engine.queue.remove(job)
    return job


def send_what_is_queued(engine, answer):
    """Without advancing any run."""
    chunks = engine.jobs_of(Kind.REDELIVER)
    engine.queue[:] = [job for job in engine.queue if job not in chunks]
    claims = engine.run(answer)
    engine.queue += chunks
    return claims


def outage_start(engine, endpoint_id):
    with engine.store.read() as tx:
        return missed.outage_start(tx, endpoint_id)


def test_it_takes_the_endpoints_failures_from_since_up_to_but_not_including_until(engine, endpoint_id):
    engine.add_endpoint("other")
    failed = engine.fail_many(4)
    engine.fail_many(1, "other")
    engine.publish()
    engine.run()
    failed += engine.fail_many(4)
    selection = Selection(engine.delivery(failed[1]).created_at, engine.delivery(failed[7]).created_at)

    assert engine.do(bulk_redelivery.preview, endpoint_id, selection) == Counts(6, 0)
    assert (engine.queue, engine.rows(Redelivery)) == ([], [])
    run = engine.do(bulk_redelivery.start, endpoint_id, selection)
    assert [(claim.delivery_id, claim.series) for claim in engine.run()] == [(each, 2) for each in failed[1:7]]
    assert progress(engine, run) == ("finished", 6, 0)


def test_what_was_published_while_disabled_arrives_with_cancelled_but_not_what_an_operator_cancelled(
    engine, endpoint_id
):
    [failed] = engine.fail_many(1)
    for unwanted in engine.publish_many(4):
        engine.do(redelivery.cancel, unwanted)
    waiting = engine.publish()
    engine.do(lifecycle.disable, endpoint_id)
    while_disabled = engine.publish()
    engine.do(lifecycle.enable, endpoint_id)

    assert engine.do(bulk_redelivery.preview, endpoint_id, EVERYTHING) == Counts(1, 0)
    run = engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH, include_cancelled=True))
    assert ids(engine.run()) == [failed, waiting, while_disabled]
    assert progress(engine, run) == ("finished", 3, 0)


def test_a_run_that_is_killed_between_and_within_chunks_resumes_with_exact_counts(engine, endpoint_id):
    def die_before_the_commit(job):
        chunk = bulk_redelivery.find_chunk(engine.store, job.subject, job.cursor, engine.chunk)
        with engine.store.write() as tx:
            chunk.write(tx)
            raise ZeroDivisionError

    engine.fail_many(2)
    engine.clock.advance(days=31)
    pruning.prune(engine.store)
    kept = engine.fail_many(8)
    assert engine.do(bulk_redelivery.preview, endpoint_id, EVERYTHING) == Counts(8, 2)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)

    for queued in (1, 4, 7):
        engine.take(next_job(engine, run))
        with pytest.raises(ZeroDivisionError):
            die_before_the_commit(next_job(engine, run))
        assert progress(engine, run) == ("running", queued, 2)
        engine.clock.advance(119)
        assert engine.sweep().resumed == 0
        engine.clock.advance(2)
        assert [engine.sweep().resumed for _ in range(2)] == [1, 0]
    assert ids(engine.run()) == kept
    assert progress(engine, run) == ("finished", 8, 2)


def test_copies_of_a_chunks_job_queue_it_once(engine, endpoint_id):
    engine.fail_many(10)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    job = next_job(engine, run)
    at_once(*[lambda: engine.take(job)] * 3)
    assert progress(engine, run) == ("running", 3, 0)
    assert next_job(engine, run) != job


def test_two_runs_at_once_queue_each_delivery_once(engine, endpoint_id):
    failed = engine.fail_many(20)
    runs = at_once(*[lambda: engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)] * 2)
    sent = []
    while running := [run for run in runs if progress(engine, run)[0] == "running"]:
        jobs = [next_job(engine, run) for run in running]
        at_once(*(lambda job=job: engine.take(job) for job in jobs))
        sent += send_what_is_queued(engine, fault("blocked"))
    assert sorted(ids(sent)) == failed
    assert sum(progress(engine, run)[1] for run in runs) == 20


def test_a_run_that_joins_later_leaves_what_the_first_queued_even_if_it_failed_again(engine, endpoint_id):
    engine.fail_many(10)
    first = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.take(next_job(engine, first))
    send_what_is_queued(engine, fault("blocked"))
    assert engine.do(bulk_redelivery.preview, endpoint_id, EVERYTHING) == Counts(7, 0)
    engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.run(fault("blocked"))
    assert {delivery.series for delivery in engine.rows(Delivery)} == {2}

    afterwards = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.run()
    assert progress(engine, afterwards) == ("finished", 10, 0)


def test_a_run_against_a_receiver_that_still_fails_comes_to_an_end_under_live_traffic(engine, endpoint_id):
    engine.fail_many(10)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    for _ in range(4):
        engine.clock.advance(2)
        engine.publish_many(5)
        engine.take(next_job(engine, run))
        send_what_is_queued(engine, fault("blocked"))
    assert progress(engine, run) == ("finished", 10, 0)
    assert (engine.statuses(), engine.queue) == ({"failed": 30}, [])


def test_it_respects_the_throttle_and_yields_to_live_deliveries(engine, endpoint_id):
    failed = engine.fail_many(6)
    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=2)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    assert ids(engine.run()) == failed[:1]
    assert progress(engine, run) == ("finished", 6, 0)
    live = engine.publish()
    assert ids(engine.run_for(minutes=4)) == [live, *failed[1:]]


def test_stopping_leaves_what_is_queued_and_does_not_touch_a_finished_run(engine, endpoint_id):
    failed = engine.fail_many(10)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.take(next_job(engine, run))
    engine.do(bulk_redelivery.stop, run.id)
    assert ids(engine.run()) == failed[:3]
    engine.clock.advance(hours=1)
    assert (engine.sweep().resumed, progress(engine, run)) == (0, ("stopped", 3, 0))

    rest = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    assert ids(engine.run()) == failed[3:]
    assert engine.do(bulk_redelivery.stop, rest.id).status == "finished"


@pytest.mark.parametrize("switch", [lifecycle.disable, lifecycle.delete])
def test_a_run_stops_by_itself_when_its_endpoint_is_switched_off(engine, endpoint_id, switch):
    engine.fail_many(10)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.take(next_job(engine, run))
    engine.do(switch, endpoint_id)
    assert engine.run() == []
    assert (progress(engine, run), engine.statuses()) == (("stopped", 3, 0), {"cancelled": 3, "failed": 7})


def test_a_paused_endpoint_gets_its_redeliveries_when_it_is_resumed(engine, endpoint_id):
    failed = engine.fail_many(5)
    engine.do(lifecycle.pause, endpoint_id)
    engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    assert engine.run() == []
    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run()) == failed


def test_a_refused_run_changes_nothing(engine, endpoint_id):
    engine.fail_many(1)
    now = engine.clock.now
    with pytest.raises(Invalid, match="until"):
        engine.do(bulk_redelivery.start, endpoint_id, Selection(now, now - timedelta(hours=1)))
    with pytest.raises(NotFound), engine.store.write() as tx:
        bulk_redelivery.start(tx, "other", endpoint_id, EVERYTHING)
    engine.do(lifecycle.disable, endpoint_id)
    for service in (bulk_redelivery.start, bulk_redelivery.preview):
        with pytest.raises(Conflict, match=f"webhooks-admin enable {endpoint_id}"):
            engine.do(service, endpoint_id, EVERYTHING)
    assert engine.do(bulk_redelivery.preview, endpoint_id, EVERYTHING, even_if_disabled=True) == Counts(1, 0)
    assert (engine.rows(Redelivery), engine.queue) == ([], [])


def test_a_chunk_takes_as_many_statements_whatever_its_size(engine, endpoint_id):
    engine.fail_many(110)
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    statements = []
    for engine.chunk in (3, 100):
        with database_work() as written:
            engine.take(next_job(engine, run))
        statements.append(len(written))
    assert statements[0] == statements[1]


def test_the_outage_starts_when_its_first_failure_was_created_and_not_a_day_later_when_it_failed(engine, endpoint_id):
    engine.publish()
    engine.run()
    assert outage_start(engine, endpoint_id) is None
    first = engine.publish()
    engine.run_for(reply(503), hours=2)
    engine.publish()
    engine.run_for(reply(503), hours=28)
    engine.publish()
    engine.run()
    assert engine.statuses() == {"succeeded": 2, "failed": 2}

    since = outage_start(engine, endpoint_id)
    assert since == engine.delivery(first).created_at
    assert engine.do(bulk_redelivery.preview, endpoint_id, Selection(since)) == Counts(2, 0)


def test_an_outage_ends_only_with_a_success_and_a_day_without_failure(engine, endpoint_id):
    def succeed_and_wait(**duration):
        engine.publish()
        engine.run()
        engine.clock.advance(**duration)

    engine.fail_many(1)
    succeed_and_wait(days=2)
    [first] = engine.fail_many(1)
    succeed_and_wait(hours=20)
    engine.fail_many(1)
    engine.send_test(endpoint_id)
    engine.run()
    engine.clock.advance(days=5)
    engine.do(lifecycle.disable, endpoint_id)
    engine.publish()
    assert outage_start(engine, endpoint_id) == engine.delivery(first).created_at


def test_a_failed_test_message_is_no_outage(engine, endpoint_id):
    engine.send_test(endpoint_id)
    engine.run(reply(500))
    assert outage_start(engine, endpoint_id) is None
