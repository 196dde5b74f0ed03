"""A tenant's publish limit: an allowance of one minute's worth, which all web processes share."""

import contextlib
from functools import partial

import pytest

from tests.support.engine import Engine, at_once, database_work
from tests.support.publishing import publish_during_a_commit
from webhooks_admin.db.models import Message
from webhooks_admin.errors import Conflict, RateLimited
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.publishing import publisher
from webhooks_admin.publishing.allowances import Allowances
from webhooks_admin.publishing.group_commit import GroupCommit
from webhooks_admin.publishing.publisher import NewMessage


def set_limit(store, limit, tenant="acme"):
    with store.write() as tx:
        update_tenant(tx, tenant, publish_limit_per_minute=limit)


def message(tenant="acme", key=None, payload=b"1"):
    return NewMessage(tenant, "invoice.paid", payload, key)


def publish(store, *arguments, **options):
    return GroupCommit(store).publish(message(*arguments, **options))


def publish_batch(store, messages):
    return publisher.commit_messages(store.write, publisher.check_batch(store, messages))


def accepted(store, tries, tenant="acme"):
    count = 0
    for _ in range(tries):
        with contextlib.suppress(RateLimited):
            count += bool(publish(store, tenant))
    return count


def refusal(call, *arguments, **options):
    with pytest.raises(RateLimited) as raised:
        call(*arguments, **options)
    return raised.value


def stored(store, tenant="acme"):
    return len(Engine(store).rows(Message, Message.tenant == tenant))


def test_the_allowance_holds_a_minutes_worth_and_refills_evenly(store, clock):
    set_limit(store, 7)
    assert (accepted(store, 10), accepted(store, 10, "globex"), stored(store)) == (7, 10, 7)

    wait = refusal(publish, store).retry_after
    clock.advance(wait - 1)
    assert (wait, accepted(store, 1)) == (9, 0)
    clock.advance(1)
    assert accepted(store, 3) == 1
    clock.advance(hours=1)
    assert accepted(store, 10) == 7


def test_the_setting_is_for_tenants_without_a_limit_of_their_own(make_store):
    store = make_store(publish_limit_per_minute=2)
    set_limit(store, 0, "unlimited")
    set_limit(store, 3, "larger")
    assert [accepted(store, 5, tenant) for tenant in ("new", "unlimited", "larger")] == [2, 5, 3]


def test_a_batch_may_overdraw_and_is_then_paid_off(store, clock):
    set_limit(store, 60)
    publish_batch(store, [message()] * 59)
    assert len(publish_batch(store, [message()] * 100)) == 100

    refused = refusal(publish_batch, store, [message("globex"), message(), message()])
    assert (refused.field, refused.retry_after, stored(store, "globex")) == ("messages[1].tenant", 100, 0)
    clock.advance(100)
    assert accepted(store, 3) == 1


@pytest.mark.parametrize("cached", [True, False])
def test_repeats_and_tests_are_neither_counted_nor_refused(store, cached):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint()
    set_limit(store, 2)
    first = publish(store, key="a")
    for _ in range(3):
        publish(store, key="a")
        engine.send_test(endpoint_id)
    assert accepted(store, 3) == 1

    def again(call, *arguments, **options):
        if not cached:
            store.cache.forget()
        return call(store, *arguments, **options)

    refusal(again, publish, key="b")
    assert again(publish, key=" a ").id == first.id
    assert again(publish_batch, [message(key="a"), message("globex")])[0].id == first.id
    assert refusal(again, publish_batch, [message(key="a"), message(key="b")]).field == "messages[1].tenant"
    with pytest.raises(Conflict):
        again(publish, key="a", payload=b"2")
    assert engine.send_test(endpoint_id)


def test_a_call_that_fails_is_not_counted(store):
    set_limit(store, 2)
    publish(store, key="a")
    with pytest.raises(Conflict):
        publish_batch(store, [message(), message(key="a", payload=b"2")])
    assert accepted(store, 3) == 1


def test_a_message_is_counted_once_although_its_filters_are_checked_between_two_transactions(store):
    Engine(store).add_endpoint(filter='{"a": 1}')
    set_limit(store, 3)
    publish_batch(store, [message()])
    assert accepted(store, 4) == 2


def test_a_new_limit_forgives_the_debt_and_reaches_every_process_within_a_second(make_store, clock):
    store, other = make_store(), make_store()
    assert accepted(other, 3) == 3
    set_limit(store, 1)
    clock.advance(1)
    publish_batch(other, [message()] * 50)
    assert accepted(store, 1) == accepted(other, 1) == 0
    set_limit(store, 2)
    clock.advance(1)
    assert accepted(other, 3) == 2


def test_a_shared_commit_refuses_only_what_is_over_the_limit(store):
    set_limit(store, 2, "runaway")
    keys = ["a", "a", None, "b", "a"]
    futures = publish_during_a_commit(store, [*(message("runaway", key) for key in keys), message()])
    assert [future.exception() is None for future in futures] == [True, True, True, False, True, True]
    assert (futures[3].exception().retry_after, stored(store, "runaway"), len(store.jobs)) == (30, 2, 2)


def test_a_tenant_that_is_known_to_be_over_its_limit_is_refused_without_the_database(store):
    set_limit(store, 1)
    assert accepted(store, 2) == 1
    with database_work() as statements:
        refusal(publish, store)
        refusal(publish_batch, store, [message(), message(payload=b"not even checked")])
    assert statements == []


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("call", [publish, lambda store: publish_batch(store, [message()] * 5)], ids=["one", "batch"])
def test_a_publish_that_another_process_outruns_is_refused(make_store, monkeypatch, call):
    store, other = make_store(), make_store()
    publish(store, "globex")  # The first use of an event type would make the second transaction wait for the first.
    set_limit(store, 1)
    charge = Allowances.charge

    def outrun(*arguments):
        monkeypatch.setattr(Allowances, "charge", charge)
        publish(other)
        charge(*arguments)

    monkeypatch.setattr(Allowances, "charge", outrun)
    assert (refusal(call, store).retry_after, stored(store)) == (60, 1)


def test_racing_processes_keep_the_limit_together(make_store):
    stores = [make_store() for _ in range(4)]
    for tenant in ("acme", "globex"):
        set_limit(stores[0], 20, tenant)

    def flood(store, tenants):
        for _ in range(12):
            with contextlib.suppress(RateLimited):
                publish_batch(store, [message(tenant) for tenant in tenants])
            accepted(store, 1, tenants[0])

    orders = (["acme", "globex"], ["globex", "acme"])
    at_once(*(partial(flood, store, order) for store in stores for order in orders))
    assert {stored(stores[0]), stored(stores[0], "globex")} <= {20, 21, 22}
