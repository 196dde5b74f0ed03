from datetime import timedelta

import pytest
from sqlalchemy import update

from tests.support.engine import OK, Engine, database_work, fault, ids, reply
from webhooks_admin.db.models import Delivery, Endpoint
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.queue import backlog_changes
from webhooks_admin.queue.backlog import oldest_due
from webhooks_admin.queue.bypass import BypassReason
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.retention import pruning
from webhooks_admin.values.times import EPOCH

CHUNK = 4
FOR_AN_HOUR = reply(500, retry_after=3600)


@pytest.fixture
def engine(make_store, monkeypatch):
    monkeypatch.setattr(backlog_changes, "CHUNK", CHUNK)
    return Engine(make_store(retry_jitter=0, max_attempts=4, disable_after=0, max_in_flight_per_endpoint=3), workers=2)


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint(ordered=True)


def one_by_one(engine, keys):
    return [delivery_id for key in keys for delivery_id in engine.publish_keyed([key])]


def rounds(engine):
    """What is in flight together, round after round, while every attempt succeeds."""
    found = []
    while (claims := engine.claim()) or any(not getattr(job, "at", None) for job in engine.queue):
        found += [ids(claims)] if claims else []
        engine.finish(claims)
    return found


def alone(delivery_ids):
    return [[each] for each in delivery_ids]


def switch(engine, endpoint_id, ordered):
    engine.do(editing.update_endpoint, endpoint_id, ordered=ordered)


@pytest.mark.parametrize("publish", [one_by_one, Engine.publish_keyed])
def test_each_key_goes_one_at_a_time_and_messages_without_a_key_are_a_group_too(engine, endpoint_id, publish):
    a1, a2, none1, b1, a3, none2 = publish(engine, ["a", "a", None, "b", "a", None])
    assert [set(each) for each in rounds(engine)] == [{a1, none1, b1}, {a2, none2}, {a3}]


def test_a_key_holds_back_neither_another_ordered_endpoint_nor_an_unordered_one(engine, endpoint_id):
    engine.add_endpoint(ordered=True)
    unordered = engine.add_endpoint()
    engine.publish_keyed("aa")
    engine.run(lambda claim: FOR_AN_HOUR if claim.target.id == endpoint_id else OK)
    assert engine.statuses() == {"retrying": 1, "pending": 1, "succeeded": 4}
    assert {each.ordering_group for each in engine.rows(Delivery, Delivery.endpoint_id == unordered)} == {None}


def test_a_clock_that_goes_back_does_not_change_the_order(engine, endpoint_id):
    [first] = engine.publish_keyed("a")
    engine.clock.advance(-60)
    [second] = engine.publish_keyed("a")
    engine.clock.advance(120)
    assert rounds(engine) == alone([first, second])


def test_a_retry_holds_back_its_group_and_what_waits_uses_no_attempts_and_is_not_late(engine, endpoint_id):
    leading, *behind, other = one_by_one(engine, "a" * 12 + "b")
    assert ids(engine.run_for(lambda claim: FOR_AN_HOUR if claim.delivery_id == leading else OK, minutes=59)) == [
        leading,
        other,
    ]
    with engine.store.read() as tx:
        assert oldest_due(tx) is None
    assert {engine.delivery(each).next_attempt_at for each in behind} == {None}
    assert [(claim.delivery_id, claim.number) for claim in engine.run_for(minutes=3)] == [
        (leading, 2),
        *((each, 1) for each in behind),
    ]


def test_what_waits_for_its_group_is_not_late_under_a_hold_either(engine, endpoint_id):
    engine.publish_keyed("a")
    engine.run(reply(429, retry_after=600))
    one_by_one(engine, "a" * 10)
    engine.run_for(minutes=5)
    with engine.store.read() as tx:
        assert oldest_due(tx) is None


def test_a_first_delivery_that_fails_or_is_cancelled_frees_its_group_without_a_sweep(engine, endpoint_id):
    failing, cancelled, skipped, last = engine.publish_keyed("aaaa")
    engine.finish(engine.claim(), fault("blocked"))
    assert ids(engine.run(FOR_AN_HOUR)) == [cancelled]
    engine.do(redelivery.cancel, skipped)
    assert engine.run() == []
    engine.do(redelivery.cancel, cancelled)
    assert ids(engine.run()) == [last]
    assert engine.state(failing) == ("failed", 1)


def test_a_lost_claim_keeps_its_group_until_its_attempts_are_used_up(engine, endpoint_id):
    leading, behind = engine.publish_keyed("aa")
    for _ in range(4):
        assert ids(engine.claim()) == [leading]
        engine.kill()
        for _ in range(2):
            engine.clock.advance(hours=1)
            engine.sweep()
    assert (engine.state(leading), ids(engine.run())) == (("failed", 4), [behind])


@pytest.mark.parametrize("swept", [True, False])
def test_a_group_goes_on_when_the_worker_that_advanced_it_is_gone(engine, endpoint_id, swept):
    _, second = engine.publish_keyed("aa")
    engine.finish(engine.claim())
    engine.kill()
    engine.sweep() if swept else engine.poll(1)
    assert ids(engine.claim(1)) == [second]


def test_a_test_message_is_in_no_ordering_group_even_when_it_is_redelivered(engine, endpoint_id):
    engine.publish_keyed([None])
    engine.run(FOR_AN_HOUR)
    test = engine.send_test(endpoint_id)
    assert ids(engine.run()) == [test]
    engine.do(redelivery.redeliver, test)
    assert ids(engine.run()) == [test]


def test_pausing_and_pruning_leave_a_group_as_it_is(engine, endpoint_id):
    engine.do(lifecycle.pause, endpoint_id)
    waiting = engine.publish_keyed("aaa") + one_by_one(engine, "aa")
    engine.clock.advance(days=400)
    pruning.prune(engine.store)
    engine.do(lifecycle.resume, endpoint_id)
    assert rounds(engine) == alone(waiting)


def test_disabling_cancels_whole_groups_and_enabling_midway_sends_only_what_is_new(engine, endpoint_id):
    engine.publish_keyed("ab" * 7)
    engine.do(lifecycle.disable, endpoint_id, lifecycle.DisabledReason.FAILURES)
    engine.do(lifecycle.enable, endpoint_id)
    new = engine.publish_keyed("aa")
    assert rounds(engine) == alone(new)
    assert engine.statuses() == {"cancelled": 14, "succeeded": 2}


def test_a_redelivery_joins_the_end_of_its_group(engine, endpoint_id):
    first, *others = engine.publish_keyed("aaa")
    engine.finish(engine.claim())
    engine.do(redelivery.redeliver, first)
    later = engine.publish_keyed("a")
    assert rounds(engine) == alone([*others, first, *later])


def test_a_replay_keeps_its_messages_order_and_goes_before_later_live_ones_of_its_group(engine, endpoint_id):
    engine.chunk = 3
    for event_types in (["other"], [], ["other"], [], ["other"]):
        engine.do(editing.update_endpoint, endpoint_id, event_types=event_types)
        engine.publish_keyed("a")
        engine.run(fault("blocked"))
    engine.do(editing.update_endpoint, endpoint_id, event_types=[])
    engine.do(lifecycle.pause, endpoint_id)
    engine.do(bulk_redelivery.start, endpoint_id, Selection.for_replay(EPOCH))
    engine.run()
    replayed = [delivery.id for delivery in engine.rows(Delivery)]
    live = engine.publish_keyed("a")
    engine.do(lifecycle.resume, endpoint_id)
    assert len(replayed) == 5
    assert rounds(engine) == alone(replayed + live)


def test_a_redelivery_run_yields_to_other_groups_even_behind_many_that_only_wait(engine, endpoint_id):
    engine.publish_keyed("xyz")
    engine.run(fault("blocked"))
    engine.publish_keyed("a")
    engine.run(FOR_AN_HOUR)
    one_by_one(engine, "a" * 12)
    live = engine.publish_keyed("bcd")
    engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH))
    engine.take(engine.queue.pop())
    assert ids(engine.claim()) == live


def test_cancelling_a_redelivery_run_frees_the_groups_in_which_its_deliveries_were_first(engine, endpoint_id):
    engine.publish_keyed("aa")
    engine.run(fault("blocked"))
    run = engine.do(bulk_redelivery.start, endpoint_id, Selection(EPOCH))
    engine.take(engine.queue.pop())
    live = engine.publish_keyed("aa")
    with engine.store.write() as tx:
        tx.execute(update(Endpoint).values(held_until=tx.now + timedelta(seconds=10)))
    assert engine.run() == []
    assert engine.delivery(live[0]).next_attempt_at is None
    engine.do(bulk_redelivery.cancel, run.id)
    assert ids(engine.run_for(seconds=11)) == live


def open_the_breaker(engine, endpoint_id):
    engine.publish_keyed("z")
    engine.run_for(reply(500), minutes=5, seconds=1)
    assert engine.endpoint(endpoint_id).breaker_opened_at


def test_the_breaker_probes_with_the_newest_untried_delivery_that_is_first_in_its_group(engine, endpoint_id):
    open_the_breaker(engine, endpoint_id)
    _, leading, *_ = one_by_one(engine, "ab" + "zab" * 5)
    [probe] = engine.run_for(reply(500), seconds=61)
    assert (probe.delivery_id, probe.bypass) == (leading, BypassReason.PROBE)


def test_under_an_open_breaker_only_the_first_delivery_of_a_group_is_timed(make_store):
    settings = {"max_attempts": 4, "retry_jitter": 0, "disable_after": 0, "probe_interval": "1d"}
    engine = Engine(make_store(**settings))
    open_the_breaker(engine, engine.add_endpoint(ordered=True))
    group = one_by_one(engine, "babac")[1::2]
    engine.run_for(reply(500), hours=1)
    first, second = (at for at, claim in engine.sent if claim.delivery_id in group)
    assert second - first >= engine.store.settings.retry_policy.waits_ahead(0)
    assert [engine.state(each) for each in group] == [("failed", 1)] * 2


def test_turning_order_on_groups_the_waiting_deliveries_in_chunks_and_after_a_crash_too(engine):
    endpoint_id = engine.add_endpoint()
    retrying, sending = engine.publish_keyed("aa")
    claims = engine.claim()
    engine.finish(claims[:1], FOR_AN_HOUR)
    waiting = one_by_one(engine, "a" * 14)
    with database_work() as written:
        switch(engine, endpoint_id, True)
        waiting += engine.publish_keyed("a")
        engine.queue.clear()
        engine.sweep()
        assert engine.run() == []
    assert max(written) <= CHUNK
    engine.do(lifecycle.retry_now, endpoint_id)
    assert engine.run() == []
    engine.finish(claims[1:], reply(500))
    assert ids(engine.run_for(minutes=2)) == [retrying, sending, *waiting]


def test_a_publish_that_missed_the_turning_on_is_sent_in_order_all_the_same(engine):
    engine.add_endpoint()
    waiting = engine.publish_keyed("aa")
    with engine.store.write() as tx:
        tx.execute(update(Endpoint).values(ordered=True))
    waiting += engine.publish_keyed("a")
    assert rounds(engine) == alone(waiting)


def test_turning_order_off_lets_go_what_waited_in_chunks(engine, endpoint_id):
    other = engine.add_endpoint("other", ordered=True)
    engine.publish_keyed("aa", "other")
    leading, *behind = engine.publish_keyed("a" * 15)
    engine.run(FOR_AN_HOUR)
    with database_work() as written:
        switch(engine, endpoint_id, False)
        assert sorted(ids(engine.run())) == behind
    assert max(written) <= CHUNK
    assert engine.state(leading) == ("retrying", 1)
    assert [each.status for each in engine.rows(Delivery, Delivery.endpoint_id == other)] == ["retrying", "pending"]


def test_turning_order_on_again_midway_leaves_no_group_without_a_due_delivery(engine, endpoint_id):
    waiting = engine.publish_keyed("a" * 15)
    switch(engine, endpoint_id, False)
    switch(engine, endpoint_id, True)
    assert rounds(engine) == alone(waiting)
