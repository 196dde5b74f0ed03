"""A tenant's own `payload_retention` takes the setting's place."""

import random
from datetime import timedelta

import pytest
from sqlalchemy import text

from tests.support.engine import Engine
from webhooks_admin.db.models import Message, Tenant
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.publishing import publisher
from webhooks_admin.retention import pruning, tenant_retention

DAY = 86400


@pytest.fixture
def engine(store):
    return Engine(store)


def keep(engine, tenant, seconds):
    with engine.store.write() as tx:
        update_tenant(tx, tenant, payload_retention=seconds)


def publish(engine, tenants):
    with engine.store.write() as tx:
        publisher.publish_batch(tx, [publisher.NewMessage(tenant, "invoice.paid", b"1") for tenant in tenants])


def with_payloads(engine):
    return [message.tenant for message in engine.rows(Message, ~Message.payload_pruned)]


def test_each_tenants_payloads_go_after_its_own_retention(engine):
    keep(engine, "short", 3600)
    keep(engine, "long", 60 * DAY)
    publish(engine, ["long", "short", "usual"])
    left = []
    for seconds in (3599, 2, 30 * DAY, 30 * DAY):
        engine.clock.advance(seconds)
        pruning.prune(engine.store)
        left.append(with_payloads(engine))
    assert left == [["long", "short", "usual"], ["long", "usual"], ["long"], []]


def test_a_few_expired_payloads_are_found_behind_many_that_are_kept_and_an_unfinished_one_later(engine, monkeypatch):
    endpoint_id = engine.add_endpoint("short", event_types=["held"])
    engine.do(lifecycle.pause, endpoint_id)
    keep(engine, "short", 3600)
    publish(engine, ["usual"] * tenant_retention.WINDOW)
    with engine.store.write() as tx:
        types = ("a", "held", "a")
        first, _, last = publisher.publish_batch(tx, [publisher.NewMessage("short", name, b"1") for name in types])
    engine.clock.advance(hours=2)

    assert pruning.prune(engine.store)["payloads"] == 2
    assert engine.get(Tenant, "short").payloads_pruned_through == first.id
    with monkeypatch.context() as patched:
        patched.setattr(engine.store, "write", None)
        assert not pruning.prune(engine.store)

    engine.do(lifecycle.resume, endpoint_id)
    engine.run()
    assert pruning.prune(engine.store)["payloads"] == 1
    assert engine.get(Tenant, "short").payloads_pruned_through == last.id
    assert set(with_payloads(engine)) == {"usual"}


@pytest.mark.parametrize("backend", ["postgresql"])
def test_the_search_for_one_tenants_payloads_reads_no_other_tenants_messages(engine):
    rows_read = text("SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname ~ 'messages'")
    keep(engine, "short", 3600)
    publish(engine, ["short", *["usual"] * 998, "short"])
    with engine.store.write() as tx:
        tx.execute(text("ANALYZE"))
    engine.clock.advance(hours=2)
    with engine.store.read() as tx:
        before = tx.execute(rows_read).scalar_one()
        assert len(tenant_retention.TenantSearch(tx, "").expired) == 2
        assert tx.execute(rows_read).scalar_one() - before < 10


@pytest.mark.parametrize("seed", range(2))
def test_exactly_the_expired_payloads_go_whatever_the_plans_and_their_changes(engine, monkeypatch, seed):
    monkeypatch.setattr(pruning, "BATCH", 4)
    monkeypatch.setattr(tenant_retention, "_TENANTS_PER_SEARCH", 3)
    monkeypatch.setattr(tenant_retention, "WINDOW", 6)
    chance, tenants = random.Random(seed), ["a", "B", "a.1", "b", "c", "d", "e", "stuck"]
    engine.do(lifecycle.pause, engine.add_endpoint("stuck"))
    days = dict.fromkeys(tenants, 30)
    for _ in range(10):
        tenant, planned = chance.choice(tenants), chance.choice([None, 1, 1, 10, 50])
        keep(engine, tenant, planned and planned * DAY)
        days[tenant] = planned or 30
        publish(engine, chance.choices(tenants, [8, 1, 1, 1, 1, 1, 1, 3], k=30))
        engine.clock.advance(days=7)
        due = [
            message.id
            for message in engine.rows(Message, ~Message.payload_pruned)
            if message.tenant == "stuck" or engine.clock.now - message.created_at < timedelta(days[message.tenant])
        ]
        pruning.prune(engine.store)
        assert [message.id for message in engine.rows(Message, ~Message.payload_pruned)] == due


def test_the_count_of_what_would_go_is_what_then_goes_or_says_that_it_is_a_lower_bound(engine, monkeypatch):
    def count():
        with engine.store.read() as tx:
            return tenant_retention.count_expiring(tx, engine.get(Tenant, "acme"), timedelta(days=1))

    for tenants, days in ((["acme"] * 2, 29), (["acme"] * 3 + ["globex"], 2), (["acme"], 0)):
        publish(engine, tenants)
        engine.clock.advance(days=days)
    pruning.prune(engine.store)
    with monkeypatch.context() as patched:
        patched.setattr(tenant_retention, "MOST_COUNTED", 2)
        assert count() == (2, False)
    assert count() == (3, True)
    keep(engine, "acme", DAY)
    assert pruning.prune(engine.store)["payloads"] == 3
