import json

import pytest

from tests.support.engine import Engine, fault
from webhooks_admin.db.models import Redelivery
from webhooks_admin.endpoints import editing
from webhooks_admin.recovery import bulk_redelivery, filtering
from webhooks_admin.recovery.selection import Counts, Selection
from webhooks_admin.retention import pruning


def publish(engine, numbers):
    for n in numbers:
        engine.publish_many(1, payload=json.dumps({"n": n, "even": n % 2 == 0}).encode())


def replay(engine, endpoint_id, since):
    """The preview, the run's own counts, and what was sent."""
    selection = Selection.for_replay(since)
    with engine.store.read() as tx:
        preview = bulk_redelivery.preview(tx, None, endpoint_id, selection)
    run_id = engine.do(bulk_redelivery.start, endpoint_id, selection).id
    sent, run = [json.loads(claim.payload)["n"] for claim in engine.run()], engine.get(Redelivery, run_id)
    assert run.status == "finished"
    return preview, Counts(run.queued, run.skipped_pruned), sorted(sent)


@pytest.mark.parametrize("bytes_at_once", [100, 1 << 20])
def test_a_replay_makes_deliveries_only_for_what_the_filter_now_matches(store, monkeypatch, bytes_at_once):
    monkeypatch.setattr(filtering, "_BYTES_AT_ONCE", bytes_at_once)
    engine, since = Engine(store), store.clock()
    engine.chunk = 4
    endpoint_id = engine.add_endpoint(filter='{"n": {"$in": [1, 4]}}')
    publish(engine, range(10))
    assert len(engine.run()) == 2
    engine.do(editing.update_endpoint, endpoint_id, filter='{"even": true}')
    assert replay(engine, endpoint_id, since) == (Counts(4, 0), Counts(4, 0), [0, 2, 6, 8])


def test_a_pruned_payload_cannot_be_checked_and_counts_as_skipped(store):
    engine, since = Engine(store), store.clock()
    publish(engine, [1])
    engine.clock.advance(days=31)
    pruning.prune(store)
    publish(engine, [2, 3])
    assert replay(engine, engine.add_endpoint(filter='{"even": true}'), since) == (Counts(1, 1), Counts(1, 1), [2])


def test_a_replay_checks_with_no_lock_held_and_misses_nothing_published_meanwhile(store, monkeypatch):
    engine, since, check = Engine(store), store.clock(), filtering.check
    publish(engine, [0, 1])
    endpoint_id = engine.add_endpoint(filter='{"even": true}', event_types=["invoice.*"])

    def slowly(*arguments):
        monkeypatch.undo()
        engine.do(editing.update_endpoint, endpoint_id, event_types=["order.*"])
        publish(engine, [2, 3])
        engine.do(editing.update_endpoint, endpoint_id, event_types=["invoice.*"])
        return check(*arguments)

    engine.do(bulk_redelivery.start, endpoint_id, Selection.for_replay(since))
    monkeypatch.setattr(filtering, "check", slowly)
    assert sorted(json.loads(claim.payload)["n"] for claim in engine.run()) == [0, 2]


@pytest.mark.parametrize("bytes_at_once", [100, 1 << 20])
def test_the_preview_counts_apart_the_missed_deliveries_that_a_narrower_filter_no_longer_matches(
    store, monkeypatch, bytes_at_once
):
    monkeypatch.setattr(filtering, "_BYTES_AT_ONCE", bytes_at_once)
    engine, since = Engine(store), store.clock()
    endpoint_id = engine.add_endpoint(filter='{"n": {"$lt": 3}}')
    publish(engine, range(6))
    engine.run(fault("blocked"))
    engine.do(editing.update_endpoint, endpoint_id, filter='{"even": true}')
    assert replay(engine, endpoint_id, since) == (Counts(4, 0, unwanted=1), Counts(4, 0), [0, 1, 2, 4])
