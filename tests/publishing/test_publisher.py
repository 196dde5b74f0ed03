from functools import partial

import pytest

from tests.support.engine import Engine, at_once, ids
from tests.support.event_types import save_event_type
from tests.support.publishing import publish_message
from webhooks_admin.db.models import Delivery, Message, Tenant
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Conflict, Invalid
from webhooks_admin.publishing import fanout, publisher
from webhooks_admin.publishing.messages import payload_of
from webhooks_admin.publishing.publisher import NewMessage


@pytest.fixture
def engine(store):
    return Engine(store)


def publish(store, *messages):
    with store.write() as tx:
        return publisher.publish_batch(tx, messages)


def keyed(key, payload=b"1", tenant="acme", event_type="invoice.paid"):
    return NewMessage(tenant, event_type, payload, key)


def test_a_message_goes_once_to_each_endpoint_of_its_tenant_that_wants_it(engine, store):
    wanting = [[], ["*"], ["invoice.*", "invoice.item.*", "invoice.item.added"]]
    expected = [engine.add_endpoint(event_types=patterns) for patterns in wanting]
    engine.add_endpoint(event_types=["invoice", "invoice.item", "inv.*", "Invoice.*"])
    engine.add_endpoint("globex")
    engine.do(lifecycle.delete, engine.add_endpoint())
    [message] = publish(store, keyed(None, event_type="invoice.item.added"))
    assert [delivery.endpoint_id for delivery in message.deliveries] == expected


def test_a_disabled_endpoint_gets_a_cancelled_delivery_and_no_job(engine, store):
    engine.do(lifecycle.disable, engine.add_endpoint())
    assert engine.state(engine.publish()) == ("cancelled", 0, "endpoint_disabled")
    assert store.jobs == []


def test_a_publish_that_is_rolled_back_leaves_no_row_and_no_job(engine, store):
    engine.add_endpoint()

    def publish_and_fail():
        with store.write() as tx:
            publish_message(tx, keyed("k"))
            publish_message(tx, keyed("k", tenant="globex"))
            raise RuntimeError

    with pytest.raises(RuntimeError):
        publish_and_fail()
    assert (engine.rows(Message), engine.rows(Delivery), store.jobs) == ([], [], [])
    engine.add_endpoint("globex")
    assert [tenant.id for tenant in engine.rows(Tenant)] == ["acme", "globex"]


def test_racing_batches_with_the_same_keys_in_any_order_make_each_message_once(engine, store):
    engine.add_endpoint()
    batch = [keyed(f"k{n}", tenant=("acme", "new")[n % 2], event_type=f"type.{n}") for n in range(20)]
    answers = at_once(*(partial(publish, store, *batch[::step]) for step in (1, -1, 1, -1)))
    assert answers[0] == answers[1][::-1] == answers[2] == answers[3][::-1]
    assert (len(engine.rows(Message)), len(engine.rows(Delivery))) == (20, 10)


def test_a_key_that_is_repeated_within_a_batch_makes_one_message(engine, store):
    engine.add_endpoint()
    first, repeat, other_tenant = publish(store, keyed("k"), keyed(" k "), keyed("k", tenant="globex"))
    assert first == repeat
    assert other_tenant.id != first.id
    assert len(engine.rows(Delivery)) == 1


@pytest.mark.parametrize("other", [keyed("k", b"1.0"), keyed("k", event_type="invoice.sent")], ids=["payload", "type"])
def test_a_key_that_was_used_for_another_message_refuses_the_whole_batch(engine, store, other):
    publish(store, keyed("k"))
    with pytest.raises(Conflict, match=r"messages\[1\]\.idempotency_key"):
        publish(store, keyed("new"), other)
    assert len(engine.rows(Message)) == 1


def test_a_blank_key_is_no_key(store):
    assert len({message.id for message in publish(store, keyed(""), keyed(" "), keyed(" "))}) == 3


def test_a_repeat_is_not_judged_by_a_schema_that_came_later(store):
    accepted = publish(store, keyed("k"))
    with store.write() as tx:
        save_event_type(tx, "invoice.paid", schema=b'{"type": "object"}')
    assert publish(store, keyed("k")) == accepted
    with pytest.raises(Invalid, match=r"messages\[1\]\.payload: breaks the schema"):
        publish(store, keyed("k"), keyed("new"))
    assert publish(store, keyed("new", b"{}")) != accepted


def test_a_batch_that_would_make_too_many_deliveries_is_refused(engine, store, monkeypatch):
    monkeypatch.setattr(fanout, "MAX_DELIVERIES_PER_CALL", 3)
    engine.add_endpoint()
    engine.add_endpoint()
    with pytest.raises(Invalid, match="more than 3 deliveries"):
        publish(store, keyed(None), keyed(None))
    assert engine.rows(Message) == []


def test_a_batch_that_takes_several_statements_is_stored_whole_or_not_at_all(engine, store):
    engine.add_endpoint()
    large = [keyed(f"k{n}", b'"%b"' % (b"%d" % n * 900_000)) for n in range(7)]
    publish(store, keyed("used"))
    with pytest.raises(Conflict):
        publish(store, *large, keyed("used", b"2"))
    assert len(engine.rows(Message)) == 1
    accepted = publish(store, *large)
    with store.read() as tx:
        assert [payload_of(tx, "acme", message.id) for message in accepted] == [message.payload for message in large]


@pytest.mark.parametrize("per_statement", [1, 2, 3, 4])
def test_deliveries_that_take_several_statements_are_each_made_and_sent_once(engine, store, monkeypatch, per_statement):
    monkeypatch.setattr(fanout, "_DELIVERIES_PER_STATEMENT", per_statement)
    endpoints = [engine.add_endpoint() for _ in range(3)]
    messages = publish(store, keyed(None), keyed(None, tenant="globex"), keyed(None))
    assert [[row.endpoint_id for row in message.deliveries] for message in messages] == [endpoints, [], endpoints]
    assert sorted(ids(engine.run())) == sorted(row.id for message in messages for row in message.deliveries)
