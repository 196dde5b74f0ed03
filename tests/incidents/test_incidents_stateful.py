"""Whatever happens during an incident, nothing frozen or retracted starts, and nothing else is lost or left stuck."""

from collections import Counter
from itertools import cycle
from typing import NamedTuple

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from tests.engine.ordering_machine import (
    OrderingMachine,
    answers,
    batches,
    make_walking_store,
    picks,
    walk_at_random,
    workers,
)
from tests.incidents.incident_engine import IncidentEngine
from tests.support import erasing
from tests.support.engine import OK, reply
from webhooks_admin.db.models import Delivery, Freeze, Retraction, RetractionTenant
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.errors import Conflict
from webhooks_admin.publishing.publisher import NewMessage
from webhooks_admin.queue.bypass import BypassReason
from webhooks_admin.recovery import redelivery
from webhooks_admin.retention.payload_erasure import erase_payload
from webhooks_admin.values.statuses import FINAL
from webhooks_admin.values.times import EPOCH

# Successive messages get these tenants, event types and tags, in a cycle.
KINDS = [
    ("acme", "bad.price", ["v2"]),
    ("acme", "good", []),
    ("globex", "bad.price", []),
    ("acme", "bad.total", []),
    ("globex", "good", ["v2"]),
]
selectors = st.sampled_from(
    [
        {},
        {"tenant": "acme"},
        {"tenant": "globex"},
        {"event_type": "bad.*"},
        {"tag": "v2"},
        {"tenant": "acme", "event_type": "bad.price"},
    ]
)


def selects(selector, message):
    return (
        selector.get("tenant", message.tenant) == message.tenant
        and message.event_type.startswith(selector.get("event_type", "").rstrip("*"))
        and ("tag" not in selector or selector["tag"] in message.tags)
    )


class Retracted(NamedTuple):
    message_ids: set
    sent_by_tenant: Counter


class IncidentMachine(OrderingMachine):
    """Adds incidents, three more endpoints and erasures. The model never reads which rows a selector has matched."""

    engine_class = IncidentEngine
    tables = (*OrderingMachine.tables, Freeze, RetractionTenant, Retraction)

    def prepare(self):
        self.unordered = set(self.engine.add_endpoints(["acme", "globex"]))
        self.engine.add_endpoint("globex", ordered=True)
        self.kinds = cycle(KINDS)
        self.messages = {}  # by id
        self.freezes = {}  # the selector of each freeze in force, by id
        self.retractions = {}  # a `Retracted` for each retraction in force, by id
        self.uncounted = set()  # the retractions whose counts are still to be checked
        self.started, self.accepted, self.given_up = set(), set(), set()  # ids of deliveries
        self.cancelled = set()  # each delivery and series that was seen cancelled as retracted
        self.without_payload = set()  # ids of messages
        self.globex_is_erased = False

    def new_message(self, key):
        tenant, event_type, tags = next(self.kinds)
        return NewMessage("acme" if self.globex_is_erased else tenant, event_type, b"1", None, key, tags=tags)

    def note_published(self, message):
        self.messages[message.id] = message

    def check_start(self, claim):
        assert not [each for each in self.freezes.values() if selects(each, self.messages[claim.message_id])]
        assert not self.is_retracted(claim.message_id)
        self.started.add(claim.delivery_id)
        self.seen["started beside a freeze"] += bool(self.freezes)

    def is_moving(self, row):
        # A row that a lifted freeze has parked waits for a chunked job. The teardown checks that none is forgotten.
        return super().is_moving(row) or self.engine.delivery(row.id).frozen_by

    def is_retracted(self, message_id):
        return any(message_id in each.message_ids for each in self.retractions.values())

    def commit_all(self):
        while self.uncommitted:
            self.commit_a_publish(0)

    def names_erased_tenant(self, selector):
        return self.globex_is_erased and selector.get("tenant") == "globex"

    @rule(selector=selectors)
    def freeze(self, selector):
        if not self.names_erased_tenant(selector):
            self.freezes[self.engine.freeze(**selector)] = selector

    @rule(pick=picks)
    def lift(self, pick):
        if self.freezes:
            del self.freezes[(freeze_id := list(self.freezes)[pick % len(self.freezes)])]
            self.engine.lift(freeze_id)

    @rule(selector=selectors, newest=st.sampled_from([2, 5, 1000]))
    def retract(self, selector, newest):
        if self.names_erased_tenant(selector):
            return
        self.commit_all()
        self.engine.clock.advance(0.01)
        times = sorted(message.created_at for message in self.messages.values())
        since = times[-newest] if newest <= len(times) else EPOCH
        selected = [each for each in self.messages.values() if each.created_at >= since and selects(selector, each)]
        retraction_id = self.engine.retract(since, **selector)
        sent = Counter(m.tenant for m in selected for each in m.deliveries if each.id in self.started)
        self.retractions[retraction_id] = Retracted({message.id for message in selected}, sent)
        self.uncounted.add(retraction_id)

    @rule(pick=picks)
    def undo(self, pick):
        if self.retractions:
            self.finished_retractions_have_exact_counts()
            del self.retractions[(retraction_id := list(self.retractions)[pick % len(self.retractions)])]
            self.uncounted.discard(retraction_id)
            self.engine.undo(retraction_id)

    @rule(worker=workers, most=st.integers(1, 6), answer=answers)
    def finish(self, worker, most, answer):
        if answer.accepted:
            self.accepted.update(claim.delivery_id for claim in self.in_flight[worker][:most])
        super().finish(worker, most, answer)
        self.note_cancelled()

    @rule(pick=picks)
    def redeliver_or_cancel(self, pick):
        deliveries = self.engine.rows(Delivery, Delivery.tenant != "_system")
        if (delivery := deliveries[pick % len(deliveries)]).status not in FINAL:
            if delivery.status != "sending":
                self.engine.do(redelivery.cancel, delivery.id)
                self.given_up.add(delivery.id)
        elif self.is_retracted(delivery.message_id) or delivery.message_id in self.without_payload:
            with pytest.raises(Conflict) as refusal:
                self.engine.do(redelivery.redeliver, delivery.id)
            assert (refusal.value.code == "message_retracted") == self.is_retracted(delivery.message_id)
        else:
            self.engine.do(redelivery.redeliver, delivery.id)
            self.accepted.discard(delivery.id)
            self.given_up.discard(delivery.id)

    @rule()
    def disable_and_enable_midway(self):
        self.commit_all()
        rows = (row for group in self.look().values() for row in group.values())
        self.given_up.update(row.id for row in rows if row.endpoint_id == self.endpoint_id)
        super().disable_and_enable_midway()

    @rule(pick=picks)
    def erase_a_payload(self, pick):
        self.commit_all()
        message = list(self.messages.values())[pick % len(self.messages)]
        erase_payload(self.engine.store, SYSTEM, None, message.id)
        self.without_payload.add(message.id)
        self.given_up.update(each.id for each in message.deliveries)

    @rule(worker=workers)
    def erase_a_tenant(self, worker):
        """Erase globex, with any other chunked jobs taking their steps in between."""
        if self.globex_is_erased:
            return
        self.commit_all()
        self.globex_is_erased = True
        self.uncounted.clear()  # A running retraction counts only the messages that are left when it reaches them.
        erasure_id = erasing.start_erasing(self.engine.store, "globex")
        while erasing.step(self.engine.store, erasure_id):
            if stage_waits := erasing.stage_of(self.engine.store, erasure_id) in ("draining", "confirming"):
                self.engine.clock.advance(60)
            if not stage_waits and len(self.engine.queue):
                self.claim(worker)
        self.messages = {key: each for key, each in self.messages.items() if each.tenant != "globex"}
        self.freezes = {key: each for key, each in self.freezes.items() if each.get("tenant") != "globex"}
        left = {row.id for row in self.engine.rows(Retraction)}
        self.retractions = {key: each for key, each in self.retractions.items() if key in left}

    @rule(selector=selectors, batch=batches, worker=workers, answer=answers)
    def freeze_and_retract_a_bad_deploy(self, selector, batch, worker, answer):
        self.publish(batch)
        self.claim(worker)
        self.freeze(selector)
        self.publish(batch * 2)
        self.finish(worker, 1, answer)
        self.claim(worker)
        self.retract(selector, 1000)
        self.lift(-1)
        self.engine.clock.advance(1)
        for _ in range(3):
            self.claim(1 - worker)

    @invariant()
    def finished_retractions_have_exact_counts(self):
        rows = self.engine.rows(Retraction)
        for row in (row for row in rows if row.id in self.uncounted and row.status == "finished"):
            self.uncounted.remove(row.id)
            message_ids, sent = self.retractions[row.id]
            by_tenant = self.engine.rows(RetractionTenant, RetractionTenant.retraction_id == row.id)
            assert (row.messages, row.already_sent) == (len(message_ids), sent.total())
            assert {each.tenant: each.already_sent for each in by_tenant} == sent
            waiting = (each for group in self.look().values() for each in group.values() if each.status != "sending")
            assert not [each for each in waiting if each.message_id in message_ids]
            self.seen.update(counted=1, already_sent=row.already_sent, cancelled=row.cancelled)
        if not self.globex_is_erased:
            self.note_cancelled()
            assert sum(row.cancelled for row in rows) == len(self.cancelled)

    def look(self):
        self.note_cancelled()
        return super().look()

    def note_cancelled(self):
        if self.retractions and not self.globex_is_erased:
            self.cancelled |= {
                (d.id, d.series) for d in self.engine.rows(Delivery, Delivery.cancel_reason == "retracted")
            }

    def teardown(self):
        """Lift and undo everything. Every delivery must then arrive, unless it failed or somebody gave it up."""
        while self.freezes:
            self.lift(0)
        while self.retractions:
            self.undo(0)
        super().teardown()
        rows = {row.id: row for row in self.engine.rows(Delivery)}
        owed = {each.id for message in self.messages.values() for each in message.deliveries}
        for row in (rows[key] for key in owed - self.accepted - self.given_up):
            assert (row.status, row.id in self.started) == ("failed", True)
        self.seen["redelivered"] += sum(row.redelivered for row in self.engine.rows(Retraction))
        if self.globex_is_erased:
            assert erasing.traces(self.engine.store, "globex").keys() <= {"audit_entries"}


def take_a_tour(machine):
    """Go through the cases that a few random walks may miss."""
    machine.publish_into_an_outage(["a", "a"], 0, reply(500))
    machine.freeze_and_retract_a_bad_deploy({"event_type": "bad.*"}, ["a", "b"], 0, reply(500))
    machine.kill_a_worker(1)
    for _ in range(12):
        machine.claim(0)
    machine.let_time_pass(130)
    machine.freeze({"tag": "v2"})
    machine.undo(0)
    machine.go_without_order_for_a_while(["a", "a", "a"], 0, OK)
    machine.replay(0, then_cancel=True)
    machine.lose_the_jobs()
    machine.retract({}, 5)
    machine.erase_a_tenant(0)
    machine.finish(0, 9, OK)
    machine.let_time_pass(1000)
    machine.freeze({})
    machine.publish(["b", "b", None])
    machine.poll(0)
    machine.claim(0)
    assert any(row.frozen_by for row in machine.engine.rows(Delivery))
    machine.teardown()


@pytest.mark.parametrize("examples", [6, pytest.param(100, marks=pytest.mark.chaos)])
def test_nothing_frozen_or_retracted_starts_and_nothing_else_is_lost(make_store, monkeypatch, caplog, examples):
    store, seen = make_walking_store(make_store, monkeypatch), Counter()
    take_a_tour(IncidentMachine(store, seen))
    walk_at_random(lambda: IncidentMachine(store, seen), examples, steps=25)
    wanted = {"started beside a freeze", "counted", "already_sent", "cancelled", "redelivered", "lost"}
    assert {*wanted, BypassReason.PROBE} <= (+seen).keys()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
