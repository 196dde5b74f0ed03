from datetime import timedelta

import pytest

from tests.support.engine import OK, fault, ids, reply
from webhooks_admin.db.models import FinishedDelivery, Message
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Conflict, Invalid
from webhooks_admin.incidents import retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.values.times import EPOCH


def preview(engine, **selector):
    with engine.store.read() as tx:
        counts = retractions.preview(tx, Selector(**selector), EPOCH)
    return counts.messages, counts.cancelled, counts.already_sent


@pytest.mark.parametrize("endpoints", [1, 2, 7])
@pytest.mark.parametrize("selector", [{"tag": "bad"}, {"tag": "bad", "tenant": "acme"}, {"event_type": "bad.*"}])
def test_the_preview_the_counts_and_what_is_sent_agree(engine, endpoints, selector):
    endpoint_ids = engine.add_endpoints(["acme"] * endpoints)
    sent = engine.emit("bad.a", count=2, tags=["bad"])
    engine.run()
    good = engine.emit("good", count=4)
    wrong = engine.emit("bad.b", count=5, tags=["bad"])
    test = engine.send_test(endpoint_ids[0])
    expected = (7, len(wrong), len(sent))
    assert preview(engine, **selector) == expected
    retraction_id = engine.retract(**selector)
    later = engine.emit("bad.b", tags=["bad"])
    assert sorted(ids(engine.run())) == sorted([*good, test, *later])
    assert engine.counts(retraction_id) == ("finished", *expected)
    assert {engine.state(each) for each in wrong} == {("cancelled", 0, "retracted")}
    assert sum(message.retracted for message in engine.rows(Message)) == 7
    with engine.store.read() as tx:
        retraction = retractions.find_retraction(tx, retraction_id)
        [own] = retractions.tenants_sent_to(tx, retraction).items
        assert (own.tenant, own.already_sent) == ("acme", len(sent))
        assert sorted(each.id for each in retractions.sent_to(tx, retraction, "acme").items) == sorted(sent)

    engine.undo(retraction_id)
    assert sorted(ids(engine.run())) == sorted(wrong)
    assert engine.counts(retraction_id, "status", "redelivered", "skipped") == ("undone", len(wrong), 0)


def test_nothing_starts_even_if_the_job_is_lost_and_a_freeze_is_lifted(engine):
    engine.add_endpoint()
    freeze_id = engine.freeze()
    engine.emit(count=5)
    engine.run()
    retraction_id = engine.retract()
    engine.queue.clear()
    engine.lift(freeze_id)
    assert engine.run() == []
    engine.clock.advance(200)
    engine.sweep()
    assert engine.run() == []
    assert (engine.counts(retraction_id), engine.statuses()) == (("finished", 5, 5, 0), {"cancelled": 5})


@pytest.mark.parametrize(
    ("answer", "state"),
    [(OK, ("succeeded", 1)), (reply(500), ("cancelled", 1, "retracted")), (None, ("cancelled", 1, "retracted"))],
)
def test_an_attempt_in_flight_is_recorded_and_not_retried(engine, answer, state):
    engine.add_endpoint()
    [delivery_id] = engine.emit()
    claims = engine.claim()
    retraction_id = engine.retract()
    engine.run()
    if answer:
        engine.finish(claims, answer)
    assert engine.run_for(hours=1) == []
    assert engine.state(delivery_id) == state
    assert engine.counts(retraction_id) == ("finished", 1, int(answer is not OK), 1)


def test_a_retracted_message_is_left_out_of_every_resend_until_the_undo(engine):
    endpoint_id = engine.add_endpoint()
    [failed] = engine.emit()
    engine.run(fault("blocked"))
    late = engine.add_endpoint()
    retraction_id = engine.retract()
    engine.run()

    def resendable():
        missed = engine.do(bulk_redelivery.preview, endpoint_id, Selection(EPOCH)).queued
        replayed = engine.do(bulk_redelivery.preview, late, Selection.for_replay(EPOCH)).queued
        return missed, replayed, engine.get(FinishedDelivery, failed).needs_resend

    assert resendable() == (0, 0, False)
    with pytest.raises(Conflict) as refusal:
        engine.do(redelivery.redeliver, failed)
    assert refusal.value.code == "message_retracted"
    engine.undo(retraction_id)
    assert (engine.run(), resendable()) == ([], (1, 1, True))


def test_an_undo_skips_disabled_endpoints_and_what_another_retraction_selects(engine):
    working, disabled = engine.add_endpoints(["acme", "acme"])
    engine.emit("a"), engine.emit("b")
    first, second = engine.retract(), engine.retract(event_type="b")
    engine.run()
    engine.do(lifecycle.disable, disabled)
    engine.undo(first)
    assert [(claim.target.id, claim.event_type) for claim in engine.run()] == [(working, "a")]
    assert engine.counts(first, "redelivered", "skipped") == (1, 3)
    engine.undo(second), engine.undo(second)
    assert [(claim.target.id, claim.event_type) for claim in engine.run()] == [(working, "b")]


def test_an_undo_midway_stops_the_job_and_everything_is_sent_once(engine):
    engine.add_endpoint()
    published = engine.emit(count=10)
    retraction_id = engine.retract()
    engine.take(engine.queue.pop())
    assert engine.statuses() == {"cancelled": 3, "pending": 7}
    engine.undo(retraction_id)
    assert sorted(ids(engine.run())) == published


@pytest.mark.parametrize(("since", "until"), [(-1, -1), (-1, -2), (1, None)])
def test_an_empty_reversed_or_future_range_is_refused(engine, since, until):
    now, hour = engine.clock.now, timedelta(hours=1)
    with pytest.raises(Invalid):
        engine.retract(now + since * hour, until and now + until * hour)
