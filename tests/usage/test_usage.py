"""Usage is exact before, during and after folding."""

from datetime import UTC, date, datetime

import pytest

from tests.support.engine import OK, Engine, at_once, reply
from tests.support.erasing import erase, start_erasing, step_until, traces
from webhooks_admin import chunked
from webhooks_admin.db.jobs import Continue, Kind
from webhooks_admin.db.models import DailyUsage, Message, UsageEntry
from webhooks_admin.publishing import publisher
from webhooks_admin.publishing.publisher import NewMessage
from webhooks_admin.retention import pruning
from webhooks_admin.usage import folding
from webhooks_admin.usage.reading import list_usage

TODAY, TOMORROW = date(2026, 11, 7), date(2026, 11, 8)
on_postgresql = pytest.mark.parametrize("backend", ["postgresql"])


@pytest.fixture
def engine(store):
    return Engine(store)


def usage(store, tenant=None):
    with store.read() as tx:
        return list_usage(tx, tenant).items


def fold(store):
    chunked.run_to_the_end(store, folding.find_chunk, Continue(Kind.FOLD_USAGE))


def publish(tx, *tenants, key=None):
    publisher.publish_batch(tx, [NewMessage(tenant, "invoice.paid", b"1234", key) for tenant in tenants])


def test_messages_count_once_and_attempts_each_time_but_alerts_never(make_store):
    engine = Engine(make_store(max_attempts=2))
    first, _ = engine.add_endpoints(["acme", "acme"])
    engine.add_endpoint("_system", event_types=["delivery.failed"])
    for _ in range(2):
        with engine.store.write() as tx:
            publish(tx, "acme", "acme", "no-endpoints", key="repeated")
    engine.send_test(first)

    engine.run_for(minutes=3, answer=lambda claim: OK if claim.target.tenant == "_system" else reply(500))

    assert len(engine.alerts()) == 2
    assert usage(engine.store) == [("no-endpoints", TODAY, 1, 4, 0), ("acme", TODAY, 1, 4, 2 * 2 + 1)]


def test_what_is_rolled_back_or_recorded_too_late_is_not_counted(engine):
    engine.add_endpoint()
    engine.publish_many(1, payload=b"1")
    with pytest.raises(ZeroDivisionError), engine.store.write() as tx:
        publish(tx, "acme") or tx.flush() or 1 / 0
    claims = engine.claim()
    engine.clock.advance(minutes=2)
    assert engine.sweep().lost == 1
    engine.finish(claims)
    assert usage(engine.store) == [("acme", TODAY, 1, 1, 1)]


def test_a_batch_that_spans_midnight_is_split_like_its_messages(engine):
    with engine.store.write() as tx:
        tx.now = datetime(2026, 11, 7, 23, 59, 59, 999_998, UTC)
        publish(tx, *["acme"] * 5)
    assert [message.created_at.date() for message in engine.rows(Message)].count(TODAY) == 2
    assert usage(engine.store) == [("acme", TOMORROW, 3, 12, 0), ("acme", TODAY, 2, 8, 0)]


def test_folding_changes_no_figure_and_leaves_one_row_for_each_tenant_and_day(engine, monkeypatch):
    monkeypatch.setattr(folding, "CHUNK", 3)
    engine.add_endpoints(["acme", "globex"])
    for _ in range(4):
        engine.publish_many(2), engine.publish("globex"), engine.run()
        engine.clock.advance(hours=8)
        before, job = usage(engine.store), Continue(Kind.FOLD_USAGE)
        while job:
            job = chunked.do_chunk(engine.store, folding.find_chunk, job, engine.clock.advance)
            assert usage(engine.store) == before
    assert (len(engine.rows(UsageEntry)), len(engine.rows(DailyUsage))) == (0, 4)
    assert usage(engine.store, "acme") == [("acme", TOMORROW, 4, 44, 4), ("acme", TODAY, 4, 44, 4)]


@on_postgresql
def test_a_publish_waits_for_no_other_publish_of_its_tenant_and_a_late_commit_is_folded_later(engine):
    engine.add_endpoint(), engine.publish_many(1, payload=b"1234"), fold(engine.store)
    with engine.store.write() as slow:
        publish(slow, "acme")
        slow.flush()
        engine.publish_many(1, payload=b"1234")
        fold(engine.store)
        assert usage(engine.store) == [("acme", TODAY, 2, 8, 0)]
    fold(engine.store)
    assert [row.messages for row in engine.rows(DailyUsage)] == [3]


def test_publishes_and_folds_at_once_lose_and_repeat_nothing(engine, monkeypatch):
    monkeypatch.setattr(folding, "CHUNK", 4)

    def publishing(*tenants):
        for _ in range(10):
            with engine.store.write() as tx:
                publish(tx, *tenants)

    def folds():
        for _ in range(10):
            fold(engine.store)

    at_once(lambda: publishing("a", "b"), lambda: publishing("b", "a"), folds, folds)

    assert usage(engine.store) == [("b", TODAY, 20, 80, 0), ("a", TODAY, 20, 80, 0)]


def test_usage_outlives_the_history_by_400_days(engine):
    engine.add_endpoint(), engine.publish(), engine.run(), fold(engine.store)
    engine.clock.advance(days=90 + 400)
    assert pruning.prune(engine.store)["messages"] == 1
    assert usage(engine.store) == [("acme", TODAY, 1, 11, 1)]
    engine.clock.advance(days=1)
    pruning.prune(engine.store)
    assert usage(engine.store) == []


def test_an_erasure_takes_folded_and_unfolded_usage_and_the_id_starts_from_zero(engine):
    for _ in range(2):
        fold(engine.store)
        with engine.store.write() as tx:
            publish(tx, "leaving", "LEAVING")
    erase(engine.store, "leaving")
    assert list(traces(engine.store, "leaving")) == ["audit_entries"]
    engine.publish_many(1, "leaving")
    assert usage(engine.store) == [("leaving", TODAY, 1, 11, 0), ("LEAVING", TODAY, 2, 8, 0)]
    assert usage(engine.store, "LEAVING") == [("LEAVING", TODAY, 2, 8, 0)]


def test_folding_adds_no_row_behind_the_back_of_an_erasure(engine):
    engine.publish_many(1, "leaving")
    erasure = start_erasing(engine.store, "leaving")
    fold(engine.store)
    assert engine.rows(DailyUsage) == engine.rows(UsageEntry) == []
    step_until(engine.store, erasure)
    assert list(traces(engine.store, "leaving")) == ["audit_entries"]
