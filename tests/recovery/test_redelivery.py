import pytest

from tests.support.engine import Engine, at_once, fault, ids, reply
from tests.support.publishing import publish_message
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Conflict, NotFound
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import redelivery
from webhooks_admin.retention import pruning


@pytest.fixture
def engine(make_store):
    return Engine(make_store(max_attempts=2, disable_after=0))


def refusal(engine, service, row_id):
    with pytest.raises(Conflict) as refused:
        engine.do(service, row_id)
    return refused.value


def test_a_redelivery_is_a_new_manual_series_with_the_same_message_and_all_its_attempts(engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run_for(reply(500), hours=1)
    delivery = engine.do(redelivery.redeliver, delivery_id)
    assert (delivery.status, delivery.series, delivery.attempts) == ("pending", 2, 0)
    engine.run_for(reply(500), hours=1)
    assert [(a.series, a.number, a.manual) for a in engine.attempts(delivery_id)] == [
        (1, 1, False),
        (1, 2, False),
        (2, 1, True),
        (2, 2, True),
    ]
    assert {(claim.message_id, claim.payload) for _, claim in engine.sent} == {(delivery.message_id, b'{"n": 1.10}')}


def test_succeeded_and_cancelled_deliveries_can_be_redelivered_too(engine):
    engine.add_endpoint()
    succeeded, cancelled = engine.publish_many(2)
    engine.do(redelivery.cancel, cancelled)
    assert ids(engine.run()) == [succeeded]
    for delivery_id in (succeeded, cancelled):
        assert engine.do(redelivery.redeliver, delivery_id).cancel_reason is None
    assert ids(engine.run()) == [succeeded, cancelled]


def test_a_delivery_in_progress_is_refused_with_advice_that_fits_its_state(engine):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    refusals = {"pending": refusal(engine, redelivery.redeliver, delivery_id)}
    claims = engine.claim()
    refusals["sending"] = refusal(engine, redelivery.redeliver, delivery_id)
    engine.finish(claims, reply(500))
    refusals["retrying"] = refusal(engine, redelivery.redeliver, delivery_id)
    engine.do(lifecycle.pause, endpoint_id)
    refusals["paused"] = refusal(engine, redelivery.redeliver, delivery_id)

    assert {each.code for each in refusals.values()} == {"delivery_in_progress"}
    assert [state for state, each in refusals.items() if f"retry-now {endpoint_id}" in each.detail] == ["retrying"]
    assert [state for state, each in refusals.items() if f"resume {endpoint_id}" in each.detail] == ["paused"]
    assert (engine.delivery(delivery_id).series, engine.state(delivery_id)) == (1, ("retrying", 1))


def test_the_endpoint_is_checked_first_and_the_payload_last(engine):
    endpoint_id = engine.add_endpoint()
    [pruned] = engine.fail_many(1)
    engine.clock.advance(days=31)
    pruning.prune(engine.store)
    sending = engine.publish()
    engine.claim()
    assert refusal(engine, redelivery.redeliver, pruned).code == "payload_pruned"

    for switch, advice in ((lifecycle.disable, f"webhooks-admin enable {endpoint_id}"), (lifecycle.delete, "deleted")):
        engine.do(switch, endpoint_id)
        for delivery_id in (pruned, sending):
            refused = refusal(engine, redelivery.redeliver, delivery_id)
            assert refused.code == "endpoint_not_accepting"
            assert advice in refused.detail
    assert (engine.state(pruned), engine.queue) == (("failed", 1), [])


def test_redeliveries_that_race_start_one_series(engine):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)

    def redeliver():
        try:
            return engine.do(redelivery.redeliver, delivery_id).status
        except Conflict as refused:
            return refused.code

    assert sorted(at_once(*[redeliver] * 4)) == [*["delivery_in_progress"] * 3, "pending"]
    assert [claim.series for claim in engine.run()] == [2]


def test_a_message_is_redelivered_wherever_it_can_be_and_the_rest_is_explained(engine):
    _, _, disabled = (engine.add_endpoint() for _ in range(3))
    failed, retrying, cancelled = engine.publish_many(1)
    engine.do(lifecycle.disable, disabled)
    engine.run(lambda claim: fault("blocked" if claim.delivery_id == failed else "timeout"))
    message_id = engine.delivery(failed).message_id

    result = engine.do(redelivery.redeliver_message, message_id)
    assert [delivery.id for delivery in result.queued] == [failed]
    assert {each: refused.code for each, refused in result.refused.items()} == {
        retrying: "delivery_in_progress",
        cancelled: "endpoint_not_accepting",
    }
    assert refusal(engine, redelivery.redeliver_message, message_id).code == "delivery_in_progress"


def test_a_message_that_went_nowhere_says_so(engine):
    with engine.store.write() as tx:
        message = publish_message(tx, publisher.NewMessage("acme", "a", b"{}"))
    assert "went to no endpoint" in refusal(engine, redelivery.redeliver_message, message.id).detail


def test_cancelling_stops_a_waiting_delivery_is_refused_while_sending_and_leaves_a_final_one(engine):
    engine.add_endpoint()
    retrying, succeeded, sending = engine.publish_many(3)
    first, second, _ = engine.claim()
    engine.finish([first], reply(500))
    engine.finish([second])
    pending = engine.publish()

    assert refusal(engine, redelivery.cancel, sending).code == "delivery_in_progress"
    assert [engine.do(redelivery.cancel, each).cancel_reason for each in (retrying, pending, succeeded)] == [
        "manual",
        "manual",
        None,
    ]
    assert engine.statuses() == {"cancelled": 2, "succeeded": 1, "sending": 1}
    assert ids(engine.run_for(hours=1)) == [sending]


def test_cancelling_the_first_of_a_backlog_does_not_hold_up_the_rest(engine):
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.pause, endpoint_id)
    first, *rest = engine.publish_many(3)
    engine.do(lifecycle.resume, endpoint_id)
    engine.do(redelivery.cancel, first)
    assert ids(engine.run_for(seconds=61)) == rest


def test_another_tenants_delivery_is_not_found(engine):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)
    message_id = engine.delivery(delivery_id).message_id
    for service, row_id in (
        (redelivery.redeliver, delivery_id),
        (redelivery.cancel, delivery_id),
        (redelivery.redeliver_message, message_id),
    ):
        with pytest.raises(NotFound), engine.store.write() as tx:
            service(tx, "other", row_id)


def test_cancelling_the_first_of_a_resumed_backlog_does_not_leave_the_rest_to_the_sweep(engine):
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.pause, endpoint_id)
    first, *rest = engine.publish_many(3)
    engine.run()
    engine.do(lifecycle.resume, endpoint_id)
    engine.do(redelivery.cancel, first)
    assert ids(engine.run()) == rest
