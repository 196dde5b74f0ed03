from dataclasses import asdict
from datetime import timedelta

import pytest

from tests.support.engine import Engine, at_once, fault, ids, reply
from webhooks_admin import chunked
from webhooks_admin.db.jobs import Deliver, Kind
from webhooks_admin.db.models import Delivery, Endpoint, Recovery, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Invalid, NotFound
from webhooks_admin.queue import backlog_changes
from webhooks_admin.recovery import bulk_redelivery, recoveries, scope, selection
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.retention import pruning
from webhooks_admin.values.statuses import DisabledReason
from webhooks_admin.values.times import EPOCH

EVERYTHING = Scope(EPOCH)
COUNTS = ("endpoints", "enabled", "skipped_endpoints", "retried", "queued", "skipped_pruned")


@pytest.fixture
def engine(make_store, monkeypatch):
    monkeypatch.setattr(scope, "WINDOW", 3)
    engine = Engine(make_store(disable_after=2, breaker_after=0))
    engine.chunk = 3
    return engine


def start(engine, asked=EVERYTHING):
    with engine.store.write() as tx:
        return recoveries.start(tx, asked)


def preview(engine, asked=EVERYTHING):
    with engine.store.read() as tx:
        return scope.preview(tx, asked)


def progress(engine, recovery):
    with engine.store.read() as tx:
        return recoveries.progress(tx, tx.session.get(Recovery, recovery.id))


def counts(figures):
    return {name: value for name, value in asdict(figures).items() if name in COUNTS and value}


def outage(engine, tenants, each=4):
    """An endpoint for each tenant, disabled for its failures. Returns the ids of what they missed."""
    engine.add_endpoints(tenants)
    return sorted(
        missed for tenant in tenants for missed in engine.fail_many(2, tenant) + engine.publish_many(each - 2, tenant)
    )


def next_job(engine):
    [job] = engine.jobs_of(Kind.RECOVER)
    engine.queue.remove(job)
    return job


def test_it_does_what_its_preview_says_for_endpoints_in_every_state(engine):
    names = ("pruned", "healthy", "tested", "gone", "manual", "deleted", "paused", "retrying", "_system")
    endpoint = dict(zip(names, engine.add_endpoints(names), strict=True))
    engine.do(lifecycle.pause, endpoint["_system"])
    engine.fail_many(1, "pruned")
    engine.clock.advance(days=31)
    pruning.prune(engine.store)
    engine.publish("healthy")
    engine.run()
    engine.send_test(endpoint["tested"])
    engine.publish("gone")
    engine.run(reply(410))
    engine.do(lifecycle.enable, endpoint["tested"])
    for name, switch in [("manual", lifecycle.disable), ("deleted", lifecycle.delete), ("paused", lifecycle.pause)]:
        engine.fail_many(1, name)
        engine.do(switch, endpoint[name])
    retrying = engine.publish_many(5, "retrying")
    engine.run(reply(503, retry_after=36_000))
    missed = outage(engine, ["a", "b"], each=8)

    expected = {"endpoints": 5, "enabled": 2, "skipped_endpoints": 2, "retried": 5, "queued": 17, "skipped_pruned": 1}
    assert (counts(preview(engine)), preview(engine).paused) == (expected, 1)
    recovery = start(engine)
    assert sorted(ids(engine.run())) == sorted(retrying + missed)
    done = progress(engine, recovery)
    assert (counts(done), done.status, done.arrived, done.waiting) == (expected, "finished", 21, 1)
    off = {each.tenant for each in engine.rows(Endpoint) if each.paused or not each.enabled}
    assert off == {"gone", "manual", "paused", "_system"}
    [alert] = [alert for alert in engine.alerts() if alert["type"].endswith(".finished")]
    assert (alert["type"], alert["data"]["recovery_id"]) == ("recovery.finished", recovery.id)
    assert {name: alert["data"][name] for name in COUNTS} == expected


def test_it_can_be_narrowed_by_tenant_range_and_error_code(engine):
    engine.add_endpoints(["a", "b", "c"])
    engine.fail_many(1, "c")
    since = engine.clock()
    engine.fail_many(1, "a")
    engine.publish("a")
    engine.run(fault("timeout"))
    engine.fail_many(1, "b")

    assert counts(preview(engine, Scope(since))) == {"endpoints": 2, "retried": 1, "queued": 2}
    assert counts(preview(engine, Scope(EPOCH, since))) == {"endpoints": 1, "queued": 1}
    assert counts(preview(engine, Scope(EPOCH, tenant=" b "))) == {"endpoints": 1, "queued": 1}
    recovery = start(engine, Scope(EPOCH, error_codes=[" Timeout", "", "tls"]))
    assert {claim.target.tenant for claim in engine.run()} == {"a"}
    assert counts(progress(engine, recovery)) == {"endpoints": 1, "retried": 1, "queued": 1}


@pytest.mark.parametrize("open_ended", [True, False])
def test_an_open_range_takes_what_an_endpoint_misses_until_the_recovery_enables_it(engine, open_ended):
    missed = outage(engine, ["acme"])
    start(engine, Scope(EPOCH, None if open_ended else engine.clock()))
    engine.clock.advance(minutes=1)
    meanwhile = engine.publish_many(2)
    assert sorted(ids(engine.run())) == missed + (meanwhile if open_ended else [])


def test_it_closes_an_open_breaker(make_store):
    engine = Engine(make_store(retry_jitter=0))
    engine.add_endpoint()
    published = engine.publish_many(3)
    engine.run_for(reply(503), minutes=5, seconds=1)
    published += engine.publish_many(3)
    assert engine.run() == []
    start(engine)
    assert sorted(ids(engine.run())) == published


def test_one_that_is_killed_between_and_within_jobs_ends_with_exact_counts(engine, monkeypatch):
    missed = outage(engine, list("abcd"), each=8)
    recovery, deaths = start(engine), 0
    while progress(engine, recovery).status == "running":
        job, before = next_job(engine), progress(engine, recovery)
        with monkeypatch.context() as patch:
            # The last thing that a job does before it commits, unless it is the one that finishes.
            patch.setattr(chunked, "_renew_token", lambda *_: 1 / 0)
            patch.setattr(recoveries, "raise_alerts", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                engine.take(job)
        assert progress(engine, recovery) == before
        engine.clock.advance(121)
        assert engine.sweep().resumed == 1
        copy = next_job(engine)
        at_once(*[lambda copy=copy: engine.take(copy)] * 2)
        deaths += 1
    assert deaths > 8
    assert sorted(ids(engine.run())) == missed
    assert counts(progress(engine, recovery)) == {"endpoints": 4, "enabled": 4, "queued": 32}


@pytest.mark.parametrize("recovery_jobs_before_the_run", [0, 1, 3])
@pytest.mark.parametrize("run_ends_first", [False, True])
def test_one_that_overlaps_a_bulk_redelivery_queues_nothing_twice_even_if_it_fails_again(
    make_store, recovery_jobs_before_the_run, run_ends_first
):
    def work(job_is_wanted):
        """Take those jobs, and let the receiver refuse everything."""
        spared = [job for job in engine.queue if not job_is_wanted(job)]
        jobs, engine.queue[:] = [job for job in engine.queue if job_is_wanted(job)], []
        for job in jobs:
            engine.take(job)
        spared += [job for job in engine.queue if not isinstance(job, Deliver)]
        engine.queue[:] = [job for job in engine.queue if isinstance(job, Deliver)]
        engine.run(fault("blocked"))
        engine.queue += spared
        return jobs

    engine = Engine(make_store(disable_after=0, breaker_after=0))
    engine.chunk = 3
    endpoint_id, _ = engine.add_endpoints(["acme", "acme"])
    engine.fail_many(5)
    recovery = start(engine)
    for _ in range(recovery_jobs_before_the_run):
        work(lambda job: True)
    run = engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH))
    while work(lambda job: not (run_ends_first and getattr(job, "kind", None) == Kind.RECOVER)):
        pass
    engine.run(fault("blocked"))
    assert {delivery.series for delivery in engine.rows(Delivery)} == {2}
    assert progress(engine, recovery).queued + engine.get(Redelivery, run.id).queued == 10


def test_a_large_backlog_does_not_keep_the_other_endpoints_waiting(engine):
    outage(engine, ["large"], each=30)
    outage(engine, ["small"], each=2)
    recovery = start(engine)
    for _ in range(2):
        engine.take(next_job(engine))
    with engine.store.read() as tx:
        runs = recoveries.list_runs(tx, recovery).items
    assert {(run.tenant, run.status, run.queued) for run in runs} == {("large", "running", 3), ("small", "finished", 2)}


@pytest.mark.parametrize("jobs_done", [0, 2, 100])
def test_cancelling_takes_back_what_has_had_no_attempt_whenever_it_comes(engine, jobs_done):
    outage(engine, list("abc"), each=7)
    before = [(delivery.status, delivery.series) for delivery in engine.rows(Delivery)]
    recovery = start(engine)
    for _ in range(jobs_done):
        if progress(engine, recovery).status == "running":
            engine.take(next_job(engine))
    for _ in range(2):
        engine.do(recoveries.cancel, recovery.id)
    while jobs := engine.jobs_of(Kind.RECOVER):
        engine.queue.remove(jobs[0])
        engine.take(jobs[0])

    assert engine.run_for(minutes=10) == []
    done = progress(engine, recovery)
    assert (done.status, done.waiting, done.taken_back) == ("stopped", 0, {0: 0, 2: 6, 100: 21}[jobs_done])
    assert [(delivery.status, delivery.series) for delivery in engine.rows(Delivery)] == before
    assert {run.status for run in engine.rows(Redelivery)} <= {"stopped"}


def test_bad_input_is_refused_by_name_and_changes_nothing(engine):
    outage(engine, ["acme"])
    now, hour = engine.clock.now, timedelta(hours=1)
    for asked, why in [
        (Scope(now, now), "until: the range is empty"),
        (Scope(now, now - hour), "until: the range ends"),
        (Scope(now + hour), "since: .* in the future"),
        (Scope(EPOCH, tenant="acne"), "tenant: there is no tenant 'acne'"),
        (Scope(EPOCH, error_codes=["timeout", "503"]), "error_codes: '503' is not one of http_status"),
        (Scope(EPOCH, error_codes=[" "]), "error_codes: is blank"),
    ]:
        for call in (preview, start):
            with pytest.raises(Invalid, match=why):
                call(engine, asked)
    assert (engine.rows(Recovery), engine.queue) == ([], [])


def test_a_tenant_cannot_cancel_a_recovery_of_another_or_of_all(engine):
    outage(engine, ["acme", "other"])
    for asked in (EVERYTHING, Scope(EPOCH, tenant="other")):
        recovery = start(engine, asked)
        with pytest.raises(NotFound), engine.store.write() as tx:
            recoveries.cancel(tx, "acme", recovery.id)


def test_the_preview_says_how_long_the_slowest_endpoint_takes_and_when_it_stopped_counting(engine, monkeypatch):
    outage(engine, list("abcd"), each=5)
    engine.do(editing.update_endpoint, engine.rows(Endpoint)[0].id, rate_limit_per_minute=1)
    whole = preview(engine)
    assert (whole.takes // timedelta(minutes=1), whole.queued, whole.capped) == (4, 20, False)
    monkeypatch.setattr(selection, "MOST_COUNTED", 12)
    assert (preview(engine).queued, preview(engine).capped) == (12, True)
    monkeypatch.setattr(selection, "MOST_COUNTED", 100)
    monkeypatch.setattr(scope, "MOST_PREVIEWED", 3)
    assert (preview(engine).endpoints, preview(engine).capped) == (3, True)


def test_retries_that_an_unfinished_disabling_cancels_are_counted_as_queued_only(engine, monkeypatch):
    monkeypatch.setattr(backlog_changes, "CHUNK", 2)
    endpoint_id = engine.add_endpoint()
    engine.publish_many(12)
    engine.run(reply(500))
    engine.do(lifecycle.disable, endpoint_id, DisabledReason.FAILURES)
    engine.queue.clear()
    recovery = start(engine)
    engine.run()
    with engine.store.read() as tx:
        done = recoveries.progress(tx, tx.session.get(Recovery, recovery.id))
    assert (done.retried, done.queued) == (0, 12)
