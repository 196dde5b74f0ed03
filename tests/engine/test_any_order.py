"""Whatever happens in whatever order, no delivery is lost, stuck, claimed twice or tried too often."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from sqlalchemy import delete

from tests.engine.ordering_machine import walk_at_random
from tests.support.engine import HISTORY, OK, Engine, fault, reply
from tests.support.pulling import PullingEngine
from webhooks_admin.db.models import Attempt, ChunkedJob, Delivery, Endpoint, Recovery, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Conflict
from webhooks_admin.queue.bypass import BypassReason
from webhooks_admin.recovery import bulk_redelivery, recoveries, redelivery
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.values.times import EPOCH

MAX_ATTEMPTS = 3
WHOLE_SCHEDULE, PROBE_INTERVAL = timedelta(seconds=10 + 120), timedelta(seconds=100)
PULL_EXPIRY = timedelta(days=2)
FINAL = {"succeeded", "failed", "cancelled"}

workers = st.integers(0, 1)
tenants = st.sampled_from(["free", "throttled"])
# Which job or claim. Rules take it modulo what there is, so that what is drawn never depends on the state.
picks = st.integers(0, 20)
answers = st.sampled_from([OK, reply(500), fault("timeout"), reply(429, 40), reply(410), fault("unexpected")])


class Lifecycle(RuleBasedStateMachine):
    engine_class = Engine

    def __init__(self, store, seen):
        super().__init__()
        with store.write() as tx:
            for model in (*HISTORY, ChunkedJob, Redelivery, Recovery, Endpoint):
                tx.execute(delete(model))
        store.jobs.clear()
        self.engine, self.seen = self.engine_class(store, workers=2), seen
        self.engine.chunk = 2
        self.endpoints = {
            "free": self.engine.add_endpoint("free"),
            "throttled": self.engine.add_endpoint("throttled", rate_limit_per_minute=12),
        }
        self.published, self.old_jobs = [], []
        self.in_flight = {0: [], 1: []}
        self.started = {}  # by delivery, series and number: the claim
        self.ended = {}  # by delivery and series: the final status
        self.disabled_before = set()  # a recovery may enable them between two checks
        self.probed_at = {}  # by endpoint

    @rule(tenant=tenants, count=st.integers(1, 3))
    def publish(self, tenant, count):
        self.published += self.engine.publish_many(count, tenant)

    @rule(tenant=tenants, count=st.integers(1, 3), worker=workers)
    def publish_and_claim(self, tenant, count, worker):
        self.publish(tenant, count)
        self.claim(worker)

    @rule(worker=workers)
    def poll(self, worker):
        self.engine.poll(worker)

    @rule(worker=workers)
    def claim(self, worker):
        self.old_jobs += self.engine.queue
        claims = self.engine.claim(worker)
        self.check_new_claims()
        self.in_flight[worker] += claims
        for claim in claims:
            endpoint = self.engine.endpoint(claim.target.id)
            assert endpoint.enabled
            assert not endpoint.paused
            assert bool(claim.bypass) == bool(endpoint.breaker_opened_at)

    @rule(worker=workers, count=st.integers(1, 4), answer=answers)
    def finish(self, worker, count, answer):
        self.engine.finish(self.in_flight[worker][:count], answer)
        del self.in_flight[worker][:count]

    @rule(pick=picks)
    def lose_a_job(self, pick):
        if self.engine.queue:
            self.old_jobs.append(self.engine.queue.pop(pick % len(self.engine.queue)))

    @rule(pick=picks, worker=workers)
    def repeat_a_job(self, pick, worker):
        if jobs := self.old_jobs + self.engine.queue:
            self.engine.take(jobs[pick % len(jobs)], worker)
            self.claim(worker)

    @rule(worker=workers)
    def kill_a_worker(self, worker):
        self.engine.kill(worker)
        self.in_flight[worker] = []

    @rule(
        tenant=tenants, switch=st.sampled_from([lifecycle.disable, lifecycle.enable, lifecycle.pause, lifecycle.resume])
    )
    def switch(self, tenant, switch):
        self.engine.do(switch, self.endpoints[tenant])

    @rule(pick=picks)
    def redeliver(self, pick):
        if self.published:
            delivery = self.engine.delivery(self.published[pick % len(self.published)])
            allowed = delivery.status in FINAL and self.engine.endpoint(delivery.endpoint_id).enabled
            try:
                self.engine.do(redelivery.redeliver, delivery.id)
            except Conflict:
                assert not allowed
            else:
                assert allowed

    @rule(tenant=tenants, count=st.integers(1, 4), include_succeeded=st.booleans(), then_work=st.booleans())
    def replay_what_it_did_not_subscribe_to(self, tenant, count, include_succeeded, then_work):
        endpoint_id = self.endpoints[tenant]
        self.engine.do(editing.update_endpoint, endpoint_id, event_types=["something.else"])
        assert self.engine.publish_many(count, tenant) == []
        self.engine.do(editing.update_endpoint, endpoint_id, event_types=[])
        if self.engine.endpoint(endpoint_id).enabled:
            self.engine.do(bulk_redelivery.start, endpoint_id, Selection.for_replay(EPOCH, None, include_succeeded))
        if then_work:
            self.claim(0)

    @rule()
    def recover(self):
        with self.engine.store.write() as tx:
            recoveries.start(tx, Scope(EPOCH))

    @rule(pick=picks)
    def cancel_a_run_or_a_recovery(self, pick):
        if stored := self.engine.rows(Redelivery) + self.engine.rows(Recovery):
            chosen = stored[-1 - pick % len(stored)]
            self.engine.do(recoveries.cancel if isinstance(chosen, Recovery) else bulk_redelivery.cancel, chosen.id)

    @rule()
    def sweep(self):
        self.engine.sweep()

    @rule(seconds=st.sampled_from([1, 11, 31, 130, 1000]), then_sweep=st.booleans())
    def advance_the_clock(self, seconds, then_sweep):
        self.engine.clock.advance(seconds)
        if then_sweep:
            self.sweep()

    # Sequences of the above that chance alone would seldom put together.

    @rule(tenant=tenants, worker=workers, rounds=st.integers(2, 4))
    def keep_failing(self, tenant, worker, rounds):
        self.publish(tenant, 1)
        for _ in range(rounds):
            self.claim(worker)
            self.finish(worker, 4, reply(500))
            self.no_delivery_is_lost_and_a_final_one_stays_final()
            self.advance_the_clock(130, then_sweep=True)

    @rule(tenant=tenants, worker=workers, answer=answers)
    def report_after_a_takeover(self, tenant, worker, answer):
        self.publish_and_claim(tenant, 1, worker)
        self.advance_the_clock(130, then_sweep=True)
        self.claim(1 - worker)
        self.finish(worker, 4, answer)

    @rule(tenant=tenants, worker=workers, answer=answers)
    def publish_into_an_outage(self, tenant, worker, answer):
        self.publish_and_claim(tenant, 1, worker)
        self.finish(worker, 4, reply(500))
        self.advance_the_clock(31, then_sweep=False)
        self.claim(worker)
        self.finish(worker, 4, reply(500))
        self.publish_and_claim(tenant, 3, worker)
        self.no_delivery_is_lost_and_a_final_one_stays_final()
        self.advance_the_clock(101, then_sweep=False)
        self.claim(worker)
        self.finish(worker, 4, answer)

    @rule(tenant=tenants, include_succeeded=st.booleans())
    def cancel_a_replay_under_way(self, tenant, include_succeeded):
        self.replay_what_it_did_not_subscribe_to(tenant, 4, include_succeeded, then_work=True)
        self.cancel_a_run_or_a_recovery(pick=0)

    def check_new_claims(self):
        """No attempt is claimed twice, past the last, or while an earlier claim holds."""
        for at, claim in self.engine.sent:
            key = (claim.delivery_id, claim.series, claim.number)
            assert key not in self.started
            assert claim.number <= MAX_ATTEMPTS
            others = [*self.in_flight[0], *self.in_flight[1]]
            assert all(o.expires_at <= at for o in others if o.delivery_id == claim.delivery_id)
            if claim.bypass is BypassReason.PROBE:
                assert at - self.probed_at.get(claim.target.id, EPOCH) > PROBE_INTERVAL - timedelta(seconds=0.1)
                self.probed_at[claim.target.id] = at
            self.seen[claim.bypass] += 1
            self.started[key] = claim
        self.engine.sent.clear()

    @invariant()
    def no_delivery_is_lost_and_a_final_one_stays_final(self):
        deliveries = self.engine.rows(Delivery)
        disabled = {endpoint.id for endpoint in self.engine.rows(Endpoint) if not endpoint.enabled}
        by_publishing = [delivery.id for delivery in deliveries if delivery.id in self.published]
        assert by_publishing == self.published
        assert len({(delivery.message_id, delivery.endpoint_id) for delivery in deliveries}) == len(deliveries)
        waiting = Counter(delivery.redelivery_id for delivery in deliveries if delivery.status not in FINAL)
        assert all(run.waiting == waiting[run.id] for run in self.engine.rows(Redelivery))
        for delivery in deliveries:
            key = (delivery.id, delivery.series)
            if delivery.status == "cancelled" and key not in self.ended:
                assert delivery.endpoint_id in disabled | self.disabled_before
            if delivery.status in FINAL:
                self.ended.setdefault(key, delivery.status)
            assert self.ended.get(key, delivery.status) == delivery.status
        self.disabled_before = disabled

    def teardown(self):
        """With the workers still as they are and a receiver that is well again, everything comes to an end."""
        for worker in (0, 1):
            self.finish(worker, len(self.in_flight[worker]), OK)
        for endpoint_id in self.endpoints.values():
            self.engine.do(lifecycle.resume, endpoint_id)
        self.advance_the_clock(3601, then_sweep=True)  # for a run's lost job, which is no delivery's to wait for
        sent = [(claim.delivery_id, claim.series) for claim in self.engine.run_for(hours=2)]
        assert len(sent) == len(set(sent))
        self.check_new_claims()
        self.no_delivery_is_lost_and_a_final_one_stays_final()

        runs, recovered = self.engine.rows(Redelivery), self.engine.rows(Recovery)
        assert not any(each.status == "running" or each.taking_back for each in runs + recovered)
        self.seen.update({name: sum(getattr(run, name) for run in runs) for name in ("arrived", "taken_back")})

        attempts = {(a.delivery_id, a.series, a.number): a for a in self.engine.rows(Attempt)}
        assert attempts.keys() == self.started.keys()
        for delivery in self.engine.rows(Delivery):
            series = [attempts[delivery.id, delivery.series, n + 1] for n in range(delivery.attempts)]
            assert delivery.status in FINAL
            assert (delivery.id, delivery.series, delivery.attempts + 1) not in attempts
            assert [a for a in series if not a.error_code] == (series[-1:] if delivery.status == "succeeded" else [])
            if delivery.status == "failed" and delivery.error_code != "not_pulled":
                last = self.started[delivery.id, delivery.series, delivery.attempts]
                gone, lived = (
                    series[-1].status_code == 410,
                    series[-1].started_at - (delivery.redelivered_at or delivery.created_at),
                )
                assert len(series) == MAX_ATTEMPTS or gone or last.bypass is BypassReason.FINAL_ATTEMPT
                assert lived >= WHOLE_SCHEDULE or gone or recovered
                self.seen["used up"] += len(series) == MAX_ATTEMPTS
            self.seen.update([delivery.status, *(attempt.error_code for attempt in series)])


class PulledLifecycle(Lifecycle):
    """The same, for pull endpoints. A worker that is killed takes its consumers with it."""

    engine_class = PullingEngine

    def __init__(self, store, seen):
        super().__init__(store, seen)
        self.expired = set()  # by delivery and series

    @rule()
    def nobody_pulls_for_too_long(self):
        held = {endpoint.id for endpoint in self.engine.rows(Endpoint) if endpoint.paused}
        due = {
            (each.id, each.series)
            for each in self.engine.rows(Delivery)
            if each.due_at and each.endpoint_id not in held
        }
        self.advance_the_clock(PULL_EXPIRY.total_seconds() + 1000, then_sweep=True)
        failed = {(each.id, each.series) for each in self.engine.rows(Delivery) if each.status == "failed"}
        assert due <= failed
        self.advance_the_clock(PULL_EXPIRY.total_seconds(), then_sweep=True)  # for the retries of leases that ran out
        for each in self.engine.rows(Delivery):
            if (each.status, each.error_code) == ("failed", "not_pulled") and (
                each.id,
                each.series,
            ) not in self.expired:
                assert each.endpoint_id not in held
                self.expired.add((each.id, each.series))
                self.seen["not_pulled"] += 1

    @invariant()
    def nothing_else_expires_and_no_worker_is_woken(self):
        for each in self.engine.rows(Delivery):
            assert (each.status, each.error_code) != ("failed", "not_pulled") or (each.id, each.series) in self.expired
        assert not [job for job in self.engine.queue if hasattr(job, "tokens")]


@pytest.fixture
def store(make_store):
    return make_store(
        pull_expiry=int(PULL_EXPIRY.total_seconds()),
        max_attempts=MAX_ATTEMPTS,
        retry_schedule="10, 120",
        retry_jitter=0,
        max_delay=60,
        disable_after=2,
        breaker_after=30,
        probe_interval=PROBE_INTERVAL.seconds,
        max_in_flight_per_endpoint=2,
    )


def test_no_delivery_is_lost_stuck_claimed_twice_or_over_its_attempts(store, caplog):
    seen = Counter()
    walk_at_random(lambda: Lifecycle(store, seen), examples=20)
    assert {"succeeded", "failed", "cancelled", "worker_lost", "used up"} <= (+seen).keys()
    assert {BypassReason.PROBE, BypassReason.FINAL_ATTEMPT, "arrived", "taken_back"} <= (+seen).keys()
    # The sender logs a result that the database's constraints refused, and goes on.
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize("examples", [4, pytest.param(150, marks=pytest.mark.chaos)])
def test_the_same_holds_for_pull_endpoints(store, caplog, examples):
    tour = PulledLifecycle(store, seen := Counter())  # through the cases that a few random walks may miss
    tour.keep_failing("free", 0, 3)
    tour.report_after_a_takeover("throttled", 0, OK)
    tour.publish("free", 3)
    tour.nobody_pulls_for_too_long()
    tour.recover()
    tour.teardown()
    walk_at_random(lambda: PulledLifecycle(store, seen), examples)
    assert {"succeeded", "failed", "timeout", "used up", "not_pulled", "arrived"} <= (+seen).keys()
    assert not {"worker_lost", BypassReason.PROBE} & (+seen).keys()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
