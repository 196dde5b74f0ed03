"""After any history, a job's preview, its final counts and what the receivers got agree, and so do the alerts."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from tests.support.engine import OK, Engine, fault, reply
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Delivery, Endpoint, Freeze, QueuedDelivery, Recovery, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Conflict
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, recoveries, redelivery, scope
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.recovery.verdict import Verdict, facts_of_run, verdict
from webhooks_admin.values.names import wants
from webhooks_admin.values.statuses import DisabledReason
from webhooks_admin.values.times import EPOCH

FAILING, RECOVERED = "endpoint.failing", "endpoint.recovered"
DOWN, BLOCKED = reply(503), fault("blocked")
SETTINGS = {"retry_schedule": "1h", "max_attempts": 50, "probe_interval": "1d", "breaker_after": 1, "disable_after": 0}
TYPES = ("invoice.paid", "order.shipped")
ROUNDS = 6


class Story:
    """Random things happen to a tenant's endpoints, and the story notes what their receivers get."""

    def __init__(self, engine, seed):
        self.engine, self.chance, self.tenant = engine, random.Random(seed), f"tenant-{seed}"
        self.endpoint_ids = [engine.add_endpoint(self.tenant, ordered=ordered) for ordered in (False, False, True)]
        self.answers = dict.fromkeys(self.endpoint_ids, BLOCKED)
        self.accepted, self.alerts_due = [], defaultdict(list)

    def do(self, service, *arguments, **options):
        with self.engine.store.write() as tx:
            return service(tx, *arguments, **options)

    def publish(self, count):
        def message():
            return publisher.NewMessage(
                self.tenant, self.chance.choice(TYPES), b"{}", ordering_key=self.chance.choice("ab")
            )

        self.do(publisher.publish_batch, [message() for _ in range(count)])

    def send(self):
        """Do all that is due, one result at a time, and note the alerts that each result calls for."""
        while (claims := self.engine.claim()) or any(not getattr(job, "at", None) for job in self.engine.queue):
            for claim in claims:
                answer, alerts = self.answers[claim.target.id], self.alerts_due[claim.target.id]
                self.engine.finish([claim], answer)
                endpoint, in_outage = self.engine.endpoint(claim.target.id), alerts[-1:] == [FAILING]
                if answer is OK:
                    self.accepted.append(claim.delivery_id)
                if in_outage and answer is OK and endpoint.enabled:
                    alerts.append(RECOVERED)
                elif not in_outage and endpoint.breaker_opened_at:
                    alerts.append(FAILING)

    def live_a_while(self):
        pick = self.chance.choice
        self.publish(self.chance.randint(0, 4))
        self.send()
        self.answers = {endpoint_id: pick([DOWN, DOWN, DOWN, OK]) for endpoint_id in self.endpoint_ids}
        for _ in range(4):
            self.one_of(self.events())
            self.publish(self.chance.randint(1, 2))
            self.send()
            self.engine.clock.advance(2)

    def one_of(self, events):
        with suppress(Conflict):
            self.chance.choice(events)(self.chance.choice(self.endpoint_ids))

    def events(self):
        """Return the things that can happen, each as a function of an endpoint's id."""
        engine, pick = self.engine, self.chance.choice
        return [
            lambda key: self.answers.update({key: pick([OK, DOWN, BLOCKED, BLOCKED, reply(429, retry_after=600)])}),
            lambda key: engine.do(
                pick([lifecycle.pause, lifecycle.resume, lifecycle.enable, lifecycle.retry_now]), key
            ),
            lambda key: engine.do(
                lifecycle.disable, key, pick([DisabledReason.FAILURES] * 3 + [DisabledReason.MANUAL])
            ),
            lambda key: engine.do(editing.update_endpoint, key, event_types=pick([[], [TYPES[0]]])),
            lambda key: self.do(freezes.freeze, Selector(self.tenant, TYPES[1])),
            engine.send_test,
        ]

    def queue_all(self):
        """Let the runs and recoveries queue or take back all their deliveries, and send nothing meanwhile."""
        while jobs := self.engine.jobs_of(Kind.REDELIVER) + self.engine.jobs_of(Kind.RECOVER):
            self.engine.queue.remove(jobs[0])
            self.engine.take(jobs[0])

    def finish_a_job(self):
        """Let the receivers accept all that is due, and then lift every pause and freeze."""
        self.accepted.clear()
        self.answers = dict.fromkeys(self.endpoint_ids, OK)
        self.send()
        for endpoint_id in self.endpoint_ids:
            self.engine.do(lifecycle.resume, endpoint_id)
        for freeze in self.engine.rows(Freeze):
            self.do(freezes.lift, freeze.id)
        self.send()

    def held_back(self, endpoint_id):
        """Return the ids of the waiting deliveries that retrying the endpoint now should let go."""
        endpoint, now = self.engine.endpoint(endpoint_id), self.engine.clock.now
        waiting = [
            one for one in self.engine.rows(QueuedDelivery, QueuedDelivery.endpoint_id == endpoint_id) if one.priority
        ]
        if endpoint.breaker_opened_at or (endpoint.held_until or now) > now:
            return {one.id for one in waiting}
        stuck = {one.ordering_group or one.id for one in waiting if one.status == "retrying"}
        return {one.id for one in waiting if (one.ordering_group or one.id) in stuck}

    def unfinished(self):
        return {one.id for one in self.engine.rows(QueuedDelivery)}

    def got(self, endpoint_ids, bystanders):
        """Return what the receivers accepted, apart from deliveries that only waited for a pause or a freeze."""
        own = {one.id for one in self.engine.rows(Delivery, Delivery.endpoint_id.in_(endpoint_ids))}
        return [one for one in self.accepted if one in own - bystanders]


def recover(story):
    engine, asked = story.engine, scope.Scope(EPOCH, tenant=story.tenant)
    held = {endpoint_id: story.held_back(endpoint_id) for endpoint_id in story.endpoint_ids}
    before, preview = story.unfinished(), story.do(scope.preview, asked)
    started = story.do(recoveries.start, asked)
    story.finish_a_job()

    recovery = engine.get(Recovery, started.id)
    done, facts = story.do(recoveries.progress, recovery), story.do(recoveries.facts, recovery)
    taken = [run.endpoint_id for run in engine.rows(Redelivery, Redelivery.recovery_id == recovery.id)]
    let_go = set().union(*(held[endpoint_id] for endpoint_id in taken))
    got = story.got(taken, before - let_go)
    assert {name: getattr(done, name) for name in recoveries.COUNTS}.items() <= vars(preview).items()
    assert (done.retried, done.waiting, done.missed_again) == (len(let_go), 0, 0)
    assert len(got) == len(set(got)) == done.arrived == preview.retried + preview.queued
    assert (verdict(facts) is Verdict.ARRIVED) == bool(got)
    return len(got)


def run(story, selection):
    engine, endpoint_id = story.engine, story.chance.choice(story.endpoint_ids)
    engine.do(lifecycle.enable, endpoint_id)
    before, preview = story.unfinished(), engine.do(bulk_redelivery.preview, endpoint_id, selection)
    started = engine.do(bulk_redelivery.start, endpoint_id, selection)
    # A run also takes deliveries that end while it is queueing, which no preview can know. So nothing is sent yet.
    story.queue_all()
    engine.do(lifecycle.retry_now, endpoint_id)
    story.finish_a_job()

    done, got = engine.get(Redelivery, started.id), story.got([endpoint_id], before)
    assert len(got) == len(set(got)) == done.arrived == done.queued == preview.queued
    if selection.replay:
        patterns = engine.endpoint(endpoint_id).event_types
        assert preview.unwanted == sum(not wants(patterns, engine.delivery(one).event_type) for one in got)
    assert (verdict(facts_of_run(done)) is Verdict.ARRIVED) == bool(got)
    return len(got)


def redeliver(story):
    return run(story, Selection(EPOCH, include_cancelled=story.chance.random() < 0.5))


def replay(story):
    return run(story, Selection.for_replay(EPOCH, include_succeeded=story.chance.random() < 0.5))


def retry_now(story):
    endpoint_id = story.chance.choice(story.endpoint_ids)
    if not story.engine.endpoint(endpoint_id).enabled:
        story.engine.do(lifecycle.enable, endpoint_id)
    before, let_go = story.unfinished(), story.held_back(endpoint_id)
    said = story.engine.do(lifecycle.retry_now, endpoint_id)
    story.finish_a_job()
    assert (said, sorted(story.got([endpoint_id], before - let_go))) == (len(let_go), sorted(let_go))
    return said


class Followed:
    """A recovery, a redelivery or a replay, and what becomes of its deliveries as seen from outside."""

    def __init__(self, story):
        self.story, engine, pick = story, story.engine, story.chance.choice
        before, let_go = story.unfinished(), set()
        if selection := pick([None, None, Selection(EPOCH, include_cancelled=True), Selection.for_replay(EPOCH)]):
            engine.do(lifecycle.enable, endpoint_id := pick(story.endpoint_ids))
            self.previewed = engine.do(bulk_redelivery.preview, endpoint_id, selection).queued
            self.job = engine.do(bulk_redelivery.start, endpoint_id, selection)
            story.queue_all()
        else:
            held = {endpoint_id: story.held_back(endpoint_id) for endpoint_id in story.endpoint_ids}
            preview = story.do(scope.preview, asked := scope.Scope(EPOCH, tenant=story.tenant))
            self.previewed, self.job = preview.queued + preview.retried, story.do(recoveries.start, asked)
            story.queue_all()
            runs = engine.rows(Redelivery, Redelivery.recovery_id == self.job.id)
            let_go = set().union(*(held[one.endpoint_id] for one in runs))
        self.queued = story.unfinished() - before
        self.waiting, self.ended = self.queued | let_go, Counter()

    def cancel(self):
        self.story.engine.do(
            recoveries.cancel if isinstance(self.job, Recovery) else bulk_redelivery.cancel, self.job.id
        )
        self.story.queue_all()
        gone = self.waiting - self.story.unfinished()
        assert gone <= self.queued
        self.waiting -= gone
        self.ended["taken_back"] += len(gone)

    def facts(self):
        job = self.story.engine.get(type(self.job), self.job.id)
        return self.story.do(recoveries.facts, job) if isinstance(job, Recovery) else facts_of_run(job)

    def check(self):
        gone, facts = self.waiting - self.story.unfinished(), self.facts()
        self.waiting -= gone
        self.ended.update("arrived" if one in self.story.accepted else "missed_again" for one in gone)
        counted = Counter(arrived=facts.arrived, missed_again=facts.missed_again, taken_back=facts.taken_back)
        assert (counted, facts.waiting, facts.total) == (self.ended, len(self.waiting), self.previewed)
        all_arrived = 0 < self.ended["arrived"] == self.previewed
        assert (verdict(facts) is Verdict.ARRIVED) == (
            all_arrived and facts.status != "stopped" and not facts.cut_short
        )


def setbacks(story):
    """Start overlapping jobs while receivers fail and operators step in, and check every job after every step."""
    engine, pick, jobs = story.engine, story.chance.choice, []

    def check():
        for job in jobs:
            job.check()
        story.accepted.clear()

    def cancel_a_delivery(_):
        if waiting := sorted(story.unfinished()):
            engine.do(redelivery.cancel, pick(waiting))

    def start(_=None):
        jobs.append(Followed(story))

    start()
    for _ in range(5):
        check()
        story.answers = {endpoint_id: pick([OK, OK, DOWN, BLOCKED]) for endpoint_id in story.endpoint_ids}
        story.one_of(pick([story.events(), [start, start, lambda _: pick(jobs).cancel(), cancel_a_delivery]]))
        check()
        story.send()
        engine.clock.advance(2)
    check()
    for endpoint_id in story.endpoint_ids:
        with suppress(Conflict):
            engine.do(lifecycle.retry_now, endpoint_id)
    story.finish_a_job()
    check()
    assert not any(job.waiting for job in jobs)
    return sum(job.ended["arrived"] for job in jobs)


@pytest.mark.parametrize("job", [recover, redeliver, replay, retry_now, setbacks])
def test_the_preview_the_counts_the_receivers_and_the_alerts_agree(make_store, job):
    engine = Engine(make_store(**SETTINGS, rate_limit_per_minute=0))
    engine.chunk = 3
    engine.do(lifecycle.pause, engine.add_endpoint("_system", event_types=[FAILING, RECOVERED]))
    sent, alerts_due = 0, {}
    for seed in range(ROUNDS):
        story = Story(engine, f"{job.__name__}-{seed}")
        story.live_a_while()
        sent += job(story)
        alerts_due |= {endpoint_id: alerts for endpoint_id, alerts in story.alerts_due.items() if alerts}
        for endpoint in engine.rows(Endpoint, Endpoint.tenant == story.tenant):
            engine.do(lifecycle.delete, endpoint.id)

    raised = defaultdict(list)
    for alert in engine.alerts():
        raised[alert["data"]["endpoint_id"]].append(alert["type"])
    assert raised == alerts_due
    assert sent > 0
    assert [FAILING, RECOVERED] in [alerts[:2] for alerts in raised.values()]
