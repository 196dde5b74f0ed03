import pytest

from tests.support.engine import database_work, ids, reply
from webhooks_admin.db.jobs import Deliver
from webhooks_admin.db.models import QueuedDelivery
from webhooks_admin.engine import active_endpoints, claims
from webhooks_admin.engine.heartbeat import Heartbeat
from webhooks_admin.errors import Invalid, NotFound
from webhooks_admin.incidents import freezes
from webhooks_admin.queue.backlog import oldest_due


@pytest.mark.parametrize(
    ("selector", "held"),
    [
        ({}, "abcde"),
        ({"event_type": "*"}, "abcde"),
        ({"tenant": "acme"}, "abcd"),
        ({"event_type": "invoice.paid"}, "ae"),
        ({"event_type": "invoice.*"}, "abe"),
        ({"tag": " deploy_7% "}, "be"),
        ({"tenant": "acme", "event_type": "invoice.*", "tag": "deploy_7%"}, "b"),
    ],
)
def test_a_freeze_holds_exactly_what_it_selects_until_it_is_lifted(engine, selector, held):
    engine.add_endpoints(["acme", "globex"])
    published = {"a": engine.emit("invoice.paid"), "b": engine.emit("invoice.item.added", tags=["x", "deploy_7%"])}
    freeze_id = engine.freeze(**selector)
    published |= {"c": engine.emit("invoices.paid", tags=["deploy-77"]), "d": engine.emit("invoice")}
    published["e"] = engine.emit("invoice.paid", "globex", tags=["deploy_7%"])
    assert sorted(ids(engine.run())) == [own for name, [own] in published.items() if name not in held]
    with engine.store.read() as tx:
        assert freezes.count_waiting(tx, freeze_id) == (len(held), False)
        assert [name for name, [own] in published.items() if freezes.holding(tx, engine.delivery(own))] == list(held)
        assert oldest_due(tx) is None
    engine.lift(freeze_id)
    assert sorted(ids(engine.run())) == [published[name][0] for name in held]
    assert {engine.state(own) for [own] in published.values()} == {("succeeded", 1)}


def test_what_two_freezes_select_waits_for_both(engine):
    engine.add_endpoint()
    first = engine.freeze()
    both, one = engine.emit("a", count=7), engine.emit("b", count=7)
    assert engine.run() == []
    second = engine.freeze(event_type="a")
    engine.lift(first)
    assert ids(engine.run()) == one
    engine.lift(second)
    assert ids(engine.run()) == both
    with pytest.raises(NotFound):
        engine.lift(second)


def test_tests_and_alerts_are_not_frozen(make_engine):
    engine = make_engine(max_attempts=1)
    endpoint_id, alerts = engine.add_endpoint(), engine.add_endpoint("_system")
    engine.emit()
    in_flight = engine.claim()
    engine.freeze()
    engine.finish(in_flight, reply(500))
    engine.send_test(endpoint_id)
    assert sorted(claim.target.id for claim in engine.run()) == sorted([endpoint_id, alerts])


def test_a_frozen_delivery_holds_back_its_ordering_group_only(engine):
    engine.add_endpoint(ordered=True)
    freeze_id = engine.freeze(event_type="wrong")
    held = engine.emit("wrong", ordering_key="a") + engine.emit("right", ordering_key="a")
    free = engine.emit("right", ordering_key="b")
    assert ids(engine.run_for(hours=1)) == free
    engine.lift(freeze_id)
    assert ids(engine.run()) == held


def test_a_retry_that_falls_due_is_frozen_and_keeps_its_attempts_through_an_open_breaker(make_engine):
    engine = make_engine(max_attempts=4, retry_schedule=60, retry_jitter=0, breaker_after=30)
    endpoint_id = engine.add_endpoint()
    [delivery_id] = engine.emit()
    engine.run_for(reply(500), seconds=70)
    assert engine.endpoint(endpoint_id).breaker_opened_at
    freeze_id = engine.freeze()
    assert engine.run_for(reply(500), hours=5) == []
    engine.lift(freeze_id)
    engine.run(reply(500))
    assert engine.state(delivery_id) == ("retrying", 3)


def test_a_frozen_backlog_costs_later_messages_nothing(engine):
    def statements_beside(frozen):
        engine.publish_many(frozen)
        engine.run()
        live = engine.emit("live")
        with database_work() as written:
            assert ids(engine.run()) == live
        return len(written)

    engine.add_endpoint()
    engine.freeze(event_type="invoice.paid")
    statements_beside(1)
    assert statements_beside(1) == statements_beside(1200)


@pytest.mark.parametrize(
    "selector", [{"tenant": "Acme"}, {"tenant": "_system"}, {"tenant": ""}, {"tag": " "}, {"event_type": "in*"}]
)
def test_a_wrong_or_blank_selector_is_refused_and_never_widened(engine, selector):
    engine.add_endpoints(["acme", "_system"])
    with pytest.raises(Invalid) as refusal:
        engine.freeze(**selector)
    assert [refusal.value.field] == list(selector)


@pytest.mark.parametrize("incident", ["freeze", "retract"])
def test_a_worker_gives_back_its_unsent_claims_once_for_each_new_incident(engine, incident):
    given_back = []
    heartbeat = Heartbeat(engine.store, engine.workers[0], on_incident=lambda: given_back.append(True))
    heartbeat.step()
    getattr(engine, incident)()
    heartbeat.step(), heartbeat.step()
    assert given_back == [True]


def test_an_endpoint_with_something_to_send_does_not_queue_behind_frozen_backlogs(engine, monkeypatch):
    monkeypatch.setattr(active_endpoints, "_FAST_PER_ROUND", 2)
    monkeypatch.setattr(active_endpoints, "_DELIVERIES_PER_ROUND", 2)
    monkeypatch.setattr(claims, "_WITHHELD_PER_ROUND", 1)
    frozen = [f"tenant-{number}" for number in range(6)]
    engine.add_endpoints(["acme", *frozen])
    for tenant in ("acme", *frozen):
        engine.emit(tenant=tenant)
    engine.run()
    engine.freeze(event_type="wrong")
    for tenant in frozen:
        engine.emit("wrong", tenant, count=20)
    [worker] = engine.workers
    engine.take(Deliver(tuple(token for job in engine.queue for token in job.tokens)))
    assert [worker.claim() for _ in range(3)] == [[]] * 3
    good = engine.emit()
    engine.take(engine.queue.pop())
    assert ids(worker.claim()) == good
    engine.claim_accepted()
    assert len(engine.rows(QueuedDelivery, QueuedDelivery.frozen_by.is_not(None))) == 120
