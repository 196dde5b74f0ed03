import json
import random
import time

import pytest
import sqlalchemy as sa

from tests.support.engine import OK, Engine, database_work, fault, reply
from tests.support.erasing import erase, every_row, stage_of, start_erasing, stays, step, step_until, traces
from tests.support.publishing import publish_message
from tests.support.waiting import wait_for
from webhooks_admin.access import api_keys, portal_links
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import AuditEntry, Payload, Recovery
from webhooks_admin.db.store import Actor
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.engine.claimer import poll
from webhooks_admin.engine.heartbeat import Heartbeat
from webhooks_admin.errors import Conflict, Invalid, NotFound
from webhooks_admin.installation import workers
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, recoveries
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.retention import tenant_erasure, tenant_rows
from webhooks_admin.values.statuses import DisabledReason
from webhooks_admin.values.times import EPOCH

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])
on_postgresql = pytest.mark.parametrize("backend", ["postgresql"])


@pytest.fixture
def engine(make_store):
    return Engine(make_store(disable_after=0), workers=2)


@pytest.fixture
def store(engine):
    return engine.store


def assert_erased(store, *more):
    assert {table: len(rows) for table, rows in traces(store, "acme", *more).items()} == {"audit_entries": 1}


def active_endpoints(worker):
    return list(worker.active._active)


def test_from_its_first_commit_nothing_is_sent_and_nothing_can_be_added(engine, store):
    endpoint_id = engine.add_endpoint()
    engine.add_endpoint("globex")
    engine.publish_many(3)
    with store.write() as tx:
        key, link = api_keys.create_key(tx, "own", "acme")[1], portal_links.create_link(tx, "acme")[1]
    assert api_keys.authenticate(store, key)

    start_erasing(store, "acme")
    store.jobs.pop()

    engine.publish("globex")
    assert [claim.target.tenant for claim in engine.run()] == ["globex"]
    assert (active_endpoints(engine.workers[0]), poll(store).ready) == ([], [])
    with store.read() as tx:
        assert (api_keys.authenticate(store, key), portal_links.live_link_for(tx, link)) == (None, None)
    for add in (
        lambda tx: publish_message(tx, publisher.NewMessage("acme", "a", b"1")),
        lambda tx: publisher.send_test(tx, None, endpoint_id),
        lambda tx: api_keys.create_key(tx, "another", "acme"),
        lambda tx: portal_links.create_link(tx, "acme"),
        lambda tx: recoveries.start(tx, Scope(EPOCH, tenant="acme")),
    ):
        with pytest.raises(Conflict) as refused, store.write() as tx:
            add(tx)
        assert refused.value.code == "tenant_being_erased"
    with pytest.raises(Conflict, match="being erased"):
        engine.add_endpoint()


@on_sqlite
def test_one_audit_entry_says_who_erased_it_and_the_id_can_be_used_afresh(engine, store):
    for name in ("first", "second"):
        engine.add_endpoint()
        engine.publish()
        assert len(engine.run()) == 1
        with store.write(Actor("cli", name)) as tx:
            erasure_id = tenant_erasure.start(tx, " acme ").id
        assert start_erasing(store, "acme") == erasure_id
        step_until(store, erasure_id)

    entries = [(entry.action, entry.actor, entry.tenant, entry.detail) for entry in engine.rows(AuditEntry)]
    assert entries == [("tenant.erased", name, "acme", "") for name in ("first", "second")]


@on_sqlite
def test_only_a_tenant_that_has_something_can_be_erased_and_never_the_system(engine, store):
    engine.add_endpoint("_system")
    with pytest.raises(Invalid, match="cannot be erased"):
        start_erasing(store, "_system")
    with pytest.raises(NotFound):
        start_erasing(store, "acme")
    with store.write() as tx:
        api_keys.create_key(tx, "own", "acme")
    erase(store, "acme")
    assert_erased(store)


def test_it_waits_for_attempts_in_flight_which_then_raise_no_alert(engine, store):
    engine.add_endpoint("_system")
    engine.add_endpoints(["acme"] * 2)
    engine.publish_many(1)
    claims = engine.claim()

    erasure_id = start_erasing(store, "acme")
    assert stays(store, erasure_id) == "draining"
    engine.finish(claims[:1], reply(410))
    assert stays(store, erasure_id) == "draining"
    engine.finish(claims[1:], fault("blocked"))
    step_until(store, erasure_id)

    assert engine.alerts() == []
    assert_erased(store, *(claim.target.id for claim in claims))


def test_a_worker_that_stood_still_through_it_goes_on_without_spinning_and_leaves_nothing(engine, store, clock):
    endpoint_ids = [engine.add_endpoint(), engine.add_endpoint(rate_limit_per_minute=1)]
    engine.publish_many(2)
    claims, worker = engine.claim(), engine.workers[0]
    assert active_endpoints(worker) == endpoint_ids[1:]
    clock.advance(minutes=2)

    erase(store, "acme")
    engine.finish(claims, reply(500))

    assert [worker.claim() for _ in range(3) if worker.has_work()] == [[]]
    assert (active_endpoints(worker), worker.capacity.in_flight) == ([], 0)
    engine.sweep()
    assert_erased(store, *endpoint_ids)


def test_it_ends_only_when_every_live_worker_has_forgotten_the_tenant(engine, store, clock):
    forgotten = [[], []]
    beats = [Heartbeat(store, worker, own.append) for worker, own in zip(engine.workers, forgotten, strict=True)]
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(2)
    engine.run()
    for heartbeat in beats:
        heartbeat.step()
    with store.write() as tx:
        workers.beat(tx, "killed", 0)

    erasure_id = start_erasing(store, "acme")
    step_until(store, erasure_id, "confirming")
    assert stays(store, erasure_id) == "confirming"
    beats[0].step(), beats[0].step()
    assert (forgotten, active_endpoints(engine.workers[0])) == ([[{"acme"}], []], [])
    assert stays(store, erasure_id) == "confirming"

    for _ in range(3):  # the others fall silent
        clock.advance(7)
        beats[0].hurry(), beats[0].step()
    step_until(store, erasure_id)
    assert_erased(store, endpoint_id)
    beats[1].hurry(), beats[1].step()
    assert forgotten == [[{"acme"}], [None]]


def test_no_step_grows_with_the_tenant_and_the_sweep_replaces_a_job_that_is_lost(engine, store, clock, monkeypatch):
    monkeypatch.setattr(tenant_rows, "CHUNK", 10)
    endpoint_ids = engine.add_endpoints(["acme"] * 25)
    engine.publish_many(2)
    engine.run(reply(500))
    with database_work() as written:
        start_erasing(store, "acme")
        for number in range(200):
            if not (jobs := engine.jobs_of(Kind.ERASE)):
                break
            engine.queue.clear()
            if number % 7 == 0:
                clock.advance(minutes=3)
                assert engine.sweep().resumed == 1
                assert engine.jobs_of(Kind.ERASE) == jobs
                engine.queue.clear()
            for _ in range(2):  # the second is a copy, which does nothing
                engine.take(jobs[0])
            assert len(engine.queue) <= 1

    assert max(written) == 10
    assert_erased(store, *endpoint_ids)


@on_sqlite
def test_large_payloads_go_a_few_at_a_time(engine, store):
    engine.publish_many(9, payload=b'"%s"' % (b"x" * 1_000_000))
    erasure_id, left = start_erasing(store, "acme"), [9]
    while step(store, erasure_id):
        left.append(len(engine.rows(Payload)))
    assert sorted(set(left)) == [0, 1, 5, 9]


@on_postgresql
def test_it_outlasts_a_publish_that_began_before_it(make_store):
    store = make_store(clock=None)
    with store.write() as tx:
        publish_message(tx, publisher.NewMessage("acme", "a", b"1"))

    with store.write() as publishing:
        publish_message(publishing, publisher.NewMessage("acme", "a", b"2"))
        erasure_id = start_erasing(store, "acme")
        for _ in range(10):
            step(store, erasure_id, lambda seconds: None)
        assert stage_of(store, erasure_id) == "draining"

    wait_for(lambda: not step(store, erasure_id, time.sleep), "the erasure's end")
    assert_erased(store)


@on_postgresql
def test_a_row_that_is_locked_holds_up_no_step_and_goes_later(engine, store):
    engine.add_endpoint()
    engine.publish_many(2)
    erasure_id = start_erasing(store, "acme")
    step_until(store, erasure_id, "removing")
    with store.write() as tx:
        tx.execute(sa.text("SELECT 1 FROM messages LIMIT 1 FOR SHARE"))
        step_until(store, erasure_id, "confirming")
        assert stays(store, erasure_id)
        assert len(every_row(store)["messages"]) == 1
    step_until(store, erasure_id)
    assert_erased(store)


def test_a_recovery_of_everybody_passes_over_a_tenant_that_goes_midway(engine, store, monkeypatch):
    engine.add_endpoints(["acme", "globex"])
    engine.fail_many(2), engine.fail_many(2, "globex")
    with store.write() as tx:
        recovery_id = recoveries.start(tx, Scope(EPOCH)).id
    find = recoveries.affected_endpoints

    def find_and_then_erase(*arguments):
        found = find(*arguments)
        monkeypatch.undo()
        erase(store, "acme")
        return found

    monkeypatch.setattr(recoveries, "affected_endpoints", find_and_then_erase)
    assert [claim.target.tenant for claim in engine.run()] == ["globex"] * 2
    assert engine.get(Recovery, recovery_id).status == "finished"
    assert_erased(store)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.chaos) for seed in range(1, 10))])
def test_whatever_happens_between_its_steps_nothing_is_left_and_the_others_lose_nothing(
    engine, store, clock, seed, monkeypatch
):
    chance = random.Random(seed)
    monkeypatch.setattr(tenant_rows, "CHUNK", 7)
    monkeypatch.setattr("webhooks_admin.queue.backlog_changes.CHUNK", 2)
    engine.chunk = 2
    endpoint_ids = [engine.add_endpoint(), engine.add_endpoint(ordered=True), engine.add_endpoint()]
    engine.add_endpoint("globex")
    engine.fail_many(4), engine.fail_many(4, "globex")
    engine.publish_many(5)
    in_flight = engine.claim()
    engine.publish_many(5)
    engine.do(lifecycle.disable, endpoint_ids[2], DisabledReason.FAILURES)
    engine.do(bulk_redelivery.start, endpoint_ids[0], bulk_redelivery.Selection(EPOCH))
    with store.write() as tx:
        everybody = recoveries.start(tx, Scope(EPOCH)).id
        recoveries.start(tx, Scope(EPOCH, tenant="acme"))
    erasure_id, sent_before = start_erasing(store, "acme"), len(engine.sent)

    def take_a_job():
        if (
            engine.queue
            and getattr(job := engine.queue.pop(chance.randrange(len(engine.queue))), "kind", None) != Kind.ERASE
        ):
            engine.take(job)

    happenings = [
        take_a_job,
        take_a_job,
        engine.sweep,
        lambda: clock.advance(10),
        lambda: engine.publish("globex"),
        lambda: engine.finish(engine.claim_accepted(), OK),
        lambda: in_flight and engine.finish([in_flight.pop()], reply(500)),
        lambda: engine.do(lifecycle.retry_now, chance.choice(endpoint_ids)),
    ]
    going = True
    while going or engine.queue:
        for happening in chance.sample(happenings, 3) if going else [take_a_job]:
            try:
                happening()
            except (NotFound, Conflict):  # as an operator is told, and a job logs
                assert everybody in {job.subject for job in engine.jobs_of(Kind.RECOVER)} or (
                    engine.get(Recovery, everybody).status == "finished"
                )
        going = going and step(store, erasure_id)
    engine.finish(in_flight, reply(500))
    engine.run_for(minutes=5)

    assert {claim.target.tenant for _, claim in engine.sent[sent_before:]} == {"globex"}
    assert engine.statuses().keys() == {"succeeded"}
    assert_erased(store, *endpoint_ids)


def test_alerts_about_the_tenant_go_with_it_and_one_that_waited_is_never_sent(engine, store):
    pager = engine.add_endpoint("_system", ordered=True)
    engine.add_endpoints(["acme", "globex"])
    engine.publish()
    engine.run(lambda claim: OK if claim.target.id == pager else fault("blocked"))  # this alert is sent
    engine.do(lifecycle.pause, pager)
    engine.fail_many(2), engine.fail_many(1, "globex")
    assert [alert["data"]["tenant"] for alert in engine.alerts()] == ["acme", "acme", "acme", "globex"]

    erase(store, "acme")
    engine.do(lifecycle.resume, pager)

    assert [json.loads(claim.payload)["data"]["tenant"] for claim in engine.run()] == ["globex"]
    assert_erased(store)
