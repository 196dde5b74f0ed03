"""A state machine that does anything to an ordered endpoint, and checks the order in which deliveries start."""

from collections import defaultdict
from contextlib import ExitStack
from itertools import count
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from sqlalchemy import delete, select

from tests.support.engine import HISTORY, OK, Engine, fault, reply
from webhooks_admin.db.models import ChunkedJob, Delivery, Endpoint, Message, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.publishing import publisher
from webhooks_admin.queue import backlog_changes
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.values.statuses import FINAL
from webhooks_admin.values.times import EPOCH

workers = st.integers(0, 1)
keys = st.sampled_from(["a", "a", "b", None])
batches = st.lists(keys, min_size=1, max_size=3)
picks = st.integers(0, 20)  # taken modulo what there is, so that what is drawn never depends on the state
answers = st.sampled_from([OK, OK, reply(500), fault("timeout"), reply(429, 40), fault("blocked")])

UNFINISHED = (
    select(Delivery.id, Delivery.series, Delivery.status, Delivery.due_at, Message.ordering_key)
    .add_columns(Delivery.endpoint_id, Delivery.message_id)
    .join(Message, Message.id == Delivery.message_id)
    .where(Delivery.status.not_in(FINAL))
    .order_by(Delivery.id)
)


class Joined(NamedTuple):
    """When the call that queued a delivery began and was answered, and where in that call the delivery stood."""

    began: int
    answered: int
    index: int

    def is_before(self, other):
        return self.answered < other.began or (self.began == other.began and self.index < other.index)


class OrderingMachine(RuleBasedStateMachine):
    """The expected order comes from the calls alone, and never from a delivery's stored group or position."""

    engine_class = Engine
    tables = (*HISTORY, ChunkedJob, Redelivery, Endpoint)  # These are emptied before each walk.

    def __init__(self, store, seen):
        super().__init__()
        with store.write() as tx:
            for model in self.tables:
                tx.execute(delete(model))
        store.jobs.clear()
        self.engine, self.seen = self.engine_class(store, workers=2), seen
        self.engine.chunk = 2
        self.endpoint_id = self.engine.add_endpoint(ordered=True)
        self.ticks = count()
        self.joined = {}  # by delivery and series, while it is unfinished
        self.uncommitted = []
        self.in_flight = {0: [], 1: []}
        self.ordered = True
        self.loose = set()  # started while it was not ordered, and so beside or before others
        self.unordered = set()  # the ids of other endpoints, which are never ordered
        self.prepare()
        self.publish(["a"])

    # A subclass extends these five methods.

    def prepare(self):
        """Set up more state before the first publish."""

    def new_message(self, key):
        return publisher.NewMessage("acme", "a", b"1", None, key)

    def note_published(self, message):
        """Learn of a message whose publish has been committed."""

    def check_start(self, claim):
        """Assert that the claimed delivery may start, apart from its order."""

    def is_moving(self, row):
        return row.due_at or row.status == "sending"

    @rule(batch=batches)
    def publish(self, batch):
        self.begin_a_publish(batch)
        self.commit_a_publish(-1)

    @rule(batch=batches)
    def begin_a_publish(self, batch):
        if len(self.uncommitted) == 3:
            self.commit_a_publish(0)
        transaction = ExitStack()
        tx = transaction.enter_context(self.engine.store.write())
        self.engine.store.database.lift_deadlines(tx.connection)
        messages = publisher.publish_batch(tx, [self.new_message(key) for key in batch])
        self.uncommitted.append((transaction, next(self.ticks), messages))
        if tx.dialect == "sqlite":  # its one writer lets nothing else happen meanwhile
            self.commit_a_publish(0)

    @rule(pick=picks)
    def commit_a_publish(self, pick):
        if self.uncommitted:
            transaction, began, messages = self.uncommitted.pop(pick % len(self.uncommitted))
            transaction.close()
            answered = next(self.ticks)
            for index, message in enumerate(messages):
                self.joined |= {(each.id, 1): Joined(began, answered, index) for each in message.deliveries}
                self.note_published(message)

    @rule(worker=workers)
    def poll(self, worker):
        self.engine.poll(worker)

    @rule(worker=workers)
    def claim(self, worker):
        engine = self.engine
        for job in list(engine.queue):
            if (getattr(job, "at", None) or engine.clock.now) <= engine.clock.now:
                engine.queue.remove(job)
                engine.take(job, worker)
                if not hasattr(job, "tokens"):
                    self.look()
        claims = engine.claim_accepted(worker)
        self.in_flight[worker] += claims
        groups = self.look()
        for claim in claims:
            self.check_start(claim)
            if claim.target.id in self.unordered:
                continue
            if not self.ordered and claim.target.id == self.endpoint_id:
                self.loose.add((claim.delivery_id, claim.series))
                self.seen["loose"] += 1
            if (claim.delivery_id, claim.series) in self.loose:
                continue
            [group] = [group for group in groups.values() if claim.delivery_id in group]
            own = self.joined[claim.delivery_id, claim.series]
            others = [row for row in group.values() if row.id != claim.delivery_id]
            assert not [row for row in others if self.joined[row.id, row.series].is_before(own)]
            self.seen.update([claim.bypass, "others waited" if others else "alone", f"series {claim.series}"])

    @rule(worker=workers, most=st.integers(1, 3), answer=answers)
    def finish(self, worker, most, answer):
        self.engine.finish(self.in_flight[worker][:most], answer)
        del self.in_flight[worker][:most]

    @rule(worker=workers)
    def kill_a_worker(self, worker):
        self.engine.kill(worker)
        self.in_flight[worker] = []

    @rule()
    def lose_the_jobs(self):
        self.engine.queue.clear()

    @rule(seconds=st.sampled_from([1, 11, 130, 1000]))
    def let_time_pass(self, seconds):
        self.engine.clock.advance(seconds)
        self.seen["lost"] += self.engine.sweep().lost

    @rule(switch=st.sampled_from([lifecycle.pause, lifecycle.resume, lifecycle.resume, lifecycle.retry_now]))
    def switch(self, switch):
        self.engine.do(switch, self.endpoint_id)

    @rule()
    def disable_and_enable_midway(self):
        self.engine.do(lifecycle.disable, self.endpoint_id, lifecycle.DisabledReason.FAILURES)
        self.engine.do(lifecycle.enable, self.endpoint_id)

    @rule()
    def turn_order_off_and_on_again(self):
        self.set_order(False)
        self.set_order(True)

    @rule(batch=batches, worker=workers, answer=answers)
    def go_without_order_for_a_while(self, batch, worker, answer):
        self.set_order(False)
        self.publish(batch)
        self.claim(worker)
        self.finish(worker, 1, answer)
        self.set_order(True)

    def set_order(self, ordered):
        self.engine.do(editing.update_endpoint, self.endpoint_id, ordered=ordered)
        self.ordered = ordered
        self.engine.clock.advance(0.01)  # a delivery that has no group yet is placed by its time

    @rule(pick=picks)
    def redeliver_or_cancel(self, pick):
        deliveries = self.engine.rows(Delivery)
        if (delivery := deliveries[pick % len(deliveries)]).status != "sending":
            self.engine.do(redelivery.redeliver if delivery.status in FINAL else redelivery.cancel, delivery.id)

    @rule(worker=workers, then_cancel=st.booleans())
    def replay(self, worker, then_cancel):
        run = self.engine.do(bulk_redelivery.start, self.endpoint_id, Selection.for_replay(EPOCH, None, True))
        self.claim(worker)
        if then_cancel:
            self.seen["taken back"] += self.engine.do(bulk_redelivery.cancel, run.id).taken_back

    # Sequences of the above that chance alone would seldom put together.

    @rule(key=keys, worker=workers, answer=answers)
    def publish_while_the_first_ends(self, key, worker, answer):
        self.publish([key])
        self.claim(worker)
        self.begin_a_publish([key, key])
        self.finish(worker, 3, answer)
        self.commit_a_publish(-1)

    @rule(key=keys, worker=workers)
    def commit_after_a_later_publish_has_started(self, key, worker):
        self.begin_a_publish([key])
        self.publish([key])
        self.claim(worker)
        self.commit_a_publish(-1)
        self.claim(1 - worker)

    @rule(batch=batches, worker=workers, answer=answers)
    def publish_into_an_outage(self, batch, worker, answer):
        for outcome in (reply(500), reply(500), answer):
            self.publish(batch)
            self.claim(worker)
            self.finish(worker, 3, outcome)
            self.let_time_pass(101)

    @invariant()
    def every_group_has_one_first(self):
        for group in self.look().values():
            assert sum(row.status != "pending" and row[:2] not in self.loose for row in group.values()) <= 1
            assert any(map(self.is_moving, group.values()))

    def look(self):
        """Return the unfinished deliveries by ordering group. A delivery that is not ordered is a group of its own.

        A delivery that has joined since the last look was redelivered, in the order of the messages.
        """
        with self.engine.store.read() as tx:
            rows = tx.execute(UNFINISHED).all()
        now, groups = next(self.ticks), defaultdict(dict)
        self.joined = {row[:2]: self.joined.get(row[:2], Joined(now, now, index)) for index, row in enumerate(rows)}
        for row in rows:
            key = row.id if row.endpoint_id in self.unordered else row.ordering_key
            groups[row.endpoint_id, key][row.id] = row
        return groups

    def teardown(self):
        """Check that every delivery ends once the receiver works again."""
        while self.uncommitted:
            self.commit_a_publish(0)
        self.switch(lifecycle.resume)
        for _ in range(6):
            self.let_time_pass(3601)
            while self.has_work():
                for worker in (0, 1):
                    self.finish(worker, 9, OK)
                    self.claim(worker)
                self.every_group_has_one_first()
            if not self.look():
                return
        raise AssertionError(f"Stuck: {self.look()}")

    def has_work(self):
        jobs = [job for job in self.engine.queue if not getattr(job, "at", None) or job.at <= self.engine.clock.now]
        return jobs or any(self.in_flight.values()) or any(worker.has_work() for worker in self.engine.workers)


def make_walking_store(make_store, monkeypatch):
    """Return a store whose retries, breaker and chunks are small enough for a short walk to reach their limits."""
    monkeypatch.setattr(backlog_changes, "CHUNK", 2)
    retries = {"max_attempts": 3, "retry_schedule": "10, 120", "retry_jitter": 0, "max_delay": 60}
    return make_store(**retries, disable_after=0, breaker_after=30, probe_interval=100, max_in_flight_per_endpoint=2)


def walk_at_random(make_machine, examples, steps=30):
    # Shrinking is left out, because it takes many minutes on a real database.
    options = {"max_examples": examples, "stateful_step_count": steps, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(make_machine, settings=settings(phases=[Phase.generate], **options))
