"""What a run knows of its own deliveries, cancelling it, and replays."""

from datetime import timedelta

import pytest

from tests.support.engine import OK, Engine, at_once, fault, ids, reply
from webhooks_admin.db.models import Delivery, Message, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Invalid
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, redelivery, selection
from webhooks_admin.recovery.selection import Counts, Selection
from webhooks_admin.retention import pruning
from webhooks_admin.values.times import EPOCH

EVERYTHING = Selection(EPOCH, include_cancelled=True)
REPLAY = Selection.for_replay(EPOCH)


def counts(engine, run):
    """Those that are not zero."""
    run = engine.get(Redelivery, run.id)
    names = ("status", "queued", "skipped_pruned", "arrived", "waiting", "missed_again", "taken_back")
    return {name: getattr(run, name) for name in names if getattr(run, name)}


def visible_state(engine):
    names = ("id", "status", "cancel_reason", "series", "attempts", "error_code", "due_at", "redelivered_at")
    return [[getattr(delivery, name) for name in names] for delivery in engine.rows(Delivery)]


def publish(engine, *event_types, tenant="acme"):
    with engine.store.write() as tx:
        messages = [publisher.NewMessage(tenant, name, b"[%d]" % n) for n, name in enumerate(event_types)]
        return [message.id for message in publisher.publish_batch(tx, messages)]


def test_a_run_counts_only_its_own_deliveries_whatever_is_redelivered_afterwards(engine, endpoint_id):
    arrives, fails, retries, cancelled = engine.fail_many(4)
    first = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.run(lambda claim: {arrives: OK, fails: fault("blocked")}.get(claim.delivery_id, reply(500)))
    engine.do(redelivery.cancel, cancelled)
    expected = {"status": "finished", "queued": 4, "arrived": 1, "waiting": 1, "missed_again": 2}
    assert counts(engine, first) == expected

    second = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.do(redelivery.redeliver, arrives)
    engine.run()
    assert (counts(engine, first), counts(engine, second)) == (
        expected,
        {"status": "finished", "queued": 1, "arrived": 1},
    )
    engine.do(lifecycle.disable, endpoint_id)
    assert (engine.state(retries)[0], counts(engine, first)["missed_again"]) == ("cancelled", 3)


def test_failed_tests_are_never_redelivered_in_bulk(engine, endpoint_id):
    engine.send_test(endpoint_id)
    failed = engine.fail_many(1)
    for asked in (EVERYTHING, Selection.for_replay(EPOCH, include_succeeded=True)):
        assert engine.do(bulk_redelivery.preview, endpoint_id, asked) == Counts(1, 0)
        engine.do(bulk_redelivery.start, endpoint_id, asked)
        assert ids(engine.run()) == failed


@pytest.mark.parametrize("asked", [EVERYTHING, Selection.for_replay(EPOCH, include_succeeded=True)])
def test_cancelling_puts_back_all_that_has_had_no_attempt_and_leaves_live_deliveries(engine, asked):
    engine.publish_many(2)
    endpoint_id = engine.add_endpoint()
    engine.publish_many(2)
    engine.run()
    engine.do(redelivery.redeliver, engine.fail_many(3)[0])
    engine.run(fault("blocked"))
    engine.do(lifecycle.disable, endpoint_id)
    engine.publish_many(4)
    engine.do(lifecycle.enable, endpoint_id)
    engine.do(lifecycle.pause, endpoint_id)
    live = engine.publish()
    before = visible_state(engine)
    run = engine.do(bulk_redelivery.start, endpoint_id, asked)
    engine.run()

    engine.do(bulk_redelivery.cancel, run.id, engine.chunk)
    engine.queue.clear()
    engine.run_for(minutes=4)
    queued = 11 if asked.replay else 7
    assert counts(engine, run) == {"status": "stopped", "queued": queued, "taken_back": queued}
    assert visible_state(engine) == before
    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run()) == [live]
    assert engine.do(bulk_redelivery.preview, endpoint_id, EVERYTHING) == Counts(7, 0)


def test_cancelling_leaves_what_was_attempted_and_can_follow_a_stop_or_be_repeated(make_store):
    engine = Engine(make_store(disable_after=0, max_in_flight_per_endpoint=2))
    endpoint_id = engine.add_endpoint()
    engine.fail_many(10)
    engine.chunk = 6
    run = engine.do(bulk_redelivery.start, endpoint_id, EVERYTHING)
    engine.take(engine.queue.pop())
    engine.do(bulk_redelivery.stop, run.id)
    retried, in_flight = engine.claim()
    engine.finish([retried], reply(500))
    for _ in range(2):
        engine.do(bulk_redelivery.cancel, run.id)
    assert counts(engine, run) == {"status": "stopped", "queued": 6, "waiting": 2, "taken_back": 4}
    engine.finish([in_flight])
    assert ids(engine.run_for(minutes=5)) == [retried.delivery_id]
    assert counts(engine, run) == {"status": "stopped", "queued": 6, "arrived": 2, "taken_back": 4}


def test_a_replay_sends_a_new_endpoint_what_it_wants_with_the_original_ids_and_nobody_else_anything(engine):
    old = engine.add_endpoint()
    engine.add_endpoint("other")
    too_early, *wanted, _, too_late = publish(engine, *["order.paid"] * 5, "user.created", "order.paid")
    publish(engine, "order.paid", tenant="other")
    engine.do(publisher.send_test, old, "order.paid")
    engine.run()
    new = engine.add_endpoint(event_types=["order.*"])
    since, until = (engine.get(Message, each).created_at for each in (wanted[0], too_late))
    asked = Selection.for_replay(since, until)

    assert engine.do(bulk_redelivery.preview, new, asked) == Counts(4, 0)
    run = engine.do(bulk_redelivery.start, new, asked)
    claims = engine.run()
    assert [(claim.target.id, claim.message_id, claim.series) for claim in claims] == [
        (new, each, 1) for each in wanted
    ]
    assert [claim.payload for claim in claims] == [b"[1]", b"[2]", b"[3]", b"[4]"]
    assert engine.delivery(claims[0].delivery_id).created_at == since
    assert counts(engine, run) == {"status": "finished", "queued": 4, "arrived": 4}
    engine.do(bulk_redelivery.start, new, REPLAY)
    assert [claim.message_id for claim in engine.run()] == [too_early, too_late]


def test_a_replay_after_a_widened_subscription_takes_the_missed_too_and_successes_only_if_asked(engine):
    endpoint_id = engine.add_endpoint(event_types=["a"])
    publish(engine, "b")
    engine.clock.advance(days=31)
    pruning.prune(engine.store)
    arrived, failed, by_hand, never = publish(engine, "a", "a", "a", "b")
    engine.do(redelivery.cancel, engine.rows(Delivery, Delivery.message_id == by_hand)[0].id)
    engine.run(lambda claim: OK if claim.message_id == arrived else fault("blocked"))
    engine.do(editing.update_endpoint, endpoint_id, event_types=[])

    assert engine.do(bulk_redelivery.preview, endpoint_id, Selection.for_replay(EPOCH, None, True)) == Counts(3, 1)
    run = engine.do(bulk_redelivery.start, endpoint_id, REPLAY)
    assert [claim.message_id for claim in engine.run()] == [failed, never]
    assert counts(engine, run)["skipped_pruned"] == 1


def test_two_replays_at_once_make_each_delivery_once(engine):
    published = publish(engine, *"aaaaaaaaaa")
    endpoint_id = engine.add_endpoint()
    asked = Selection.for_replay(EPOCH, include_succeeded=True)
    at_once(*[lambda: engine.do(bulk_redelivery.start, endpoint_id, asked)] * 2)
    assert sorted(claim.message_id for claim in engine.run()) == published


def test_a_replay_of_an_empty_reversed_or_future_range_is_refused(engine, endpoint_id):
    now, hour = engine.clock.now, timedelta(hours=1)
    for since, until, why in [(now, now, "empty"), (now, now - hour, "before it starts"), (now + hour, None, "future")]:
        for service in (bulk_redelivery.preview, bulk_redelivery.start):
            with pytest.raises(Invalid, match=why):
                engine.do(service, endpoint_id, Selection.for_replay(since, until))
    assert engine.rows(Redelivery) == []


@pytest.mark.parametrize("asked", [EVERYTHING, REPLAY])
def test_a_preview_stops_counting_and_says_so(engine, endpoint_id, monkeypatch, asked):
    for name, value in [("MOST_COUNTED", 6), ("MOST_REPLAY_MESSAGES", 6), ("_PREVIEW_CHUNK", 3)]:
        monkeypatch.setattr(selection, name, value)
    engine.fail_many(5)
    assert engine.do(bulk_redelivery.preview, endpoint_id, asked) == Counts(5, 0)
    engine.fail_many(5)
    assert engine.do(bulk_redelivery.preview, endpoint_id, asked) == Counts(6, 0, capped=True)


def test_cancelling_one_of_two_resumed_runs_does_not_leave_the_other_to_the_sweep(engine, endpoint_id):
    engine.fail_many(2)
    engine.clock.advance(1)
    midway = engine.clock.now
    later = engine.fail_many(2)
    engine.do(lifecycle.pause, endpoint_id)
    first = engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH, midway))
    engine.run()
    engine.clock.advance(1)
    engine.do(bulk_redelivery.start, endpoint_id, Selection(midway))
    engine.run()
    engine.do(lifecycle.resume, endpoint_id)
    engine.do(bulk_redelivery.cancel, first.id)
    assert sorted(ids(engine.run())) == later
