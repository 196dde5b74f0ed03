"""Freezes and retractions beside erasure, pruning, returned claims and changes to an endpoint."""

from datetime import timedelta

import pytest

from tests.support import erasing
from tests.support.engine import ids
from webhooks_admin.db.models import Delivery, Retraction, RetractionTenant
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.errors import Invalid
from webhooks_admin.incidents import retraction_job, retractions
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.recovery.selection import Selection
from webhooks_admin.retention.pruning import prune
from webhooks_admin.sending.results import Result
from webhooks_admin.values.times import EPOCH


def send_one(engine, tenant="acme"):
    engine.add_endpoint(tenant)
    engine.emit(tenant=tenant)
    engine.run()


def test_a_retraction_that_read_a_tenants_deliveries_before_its_erasure_does_not_name_it_afterwards(engine):
    send_one(engine, "acme")
    send_one(engine, "globex")
    engine.freeze(tenant="globex")
    chunk = retraction_job.find_chunk(engine.store, engine.retract(), "")
    erasing.erase(engine.store, "globex")
    with engine.store.write() as tx:
        chunk.write(tx)
    assert [row.tenant for row in engine.rows(RetractionTenant)] == ["acme"]
    assert erasing.traces(engine.store, "globex").keys() == {"audit_entries"}


@pytest.mark.parametrize("undone", [False, True])
def test_the_job_of_a_retraction_that_is_erased_with_its_tenant_ends_quietly(engine, undone):
    send_one(engine)
    retraction_id = engine.retract(tenant="acme")
    if undone:
        engine.undo(retraction_id)
    chunk = retraction_job.find_chunk(engine.store, retraction_id, "")
    erasing.erase(engine.store, "acme")
    with engine.store.write() as tx:
        assert chunk.write(tx) is False
    assert erasing.traces(engine.store, "acme", retraction_id).keys() == {"audit_entries"}


def test_a_claim_that_is_given_back_for_the_retraction_does_not_count_as_already_sent(engine):
    engine.add_endpoint()
    engine.emit()
    [claim] = engine.claim()
    retraction_id = engine.retract()
    engine.claim()  # The job runs before the worker has learnt of the retraction.
    engine.workers[0].record([Result.not_started(claim)])
    engine.run()
    assert engine.counts(retraction_id) == ("finished", 1, 1, 0)


def test_a_retraction_is_pruned_with_its_counts_but_only_well_after_its_messages(engine):
    send_one(engine)
    engine.retract()
    engine.run()
    engine.clock.now += engine.store.settings.history_retention + timedelta(minutes=1)
    prune(engine.store)
    assert (engine.rows(Delivery), len(engine.rows(Retraction)), len(engine.rows(RetractionTenant))) == ([], 1, 1)
    engine.clock.now += timedelta(days=1)
    prune(engine.store)
    assert engine.rows(Retraction) == engine.rows(RetractionTenant) == []


def test_a_cursor_cannot_widen_the_list_of_what_was_sent(engine):
    send_one(engine)
    since = engine.clock()
    retracted = engine.emit()
    engine.run()
    row = engine.get(Retraction, engine.retract(since))
    with engine.store.read() as tx:
        assert [each.id for each in retractions.sent_to(tx, row, "acme").items] == retracted
        for cursor in ("x", "msg_\0", "dlv_" + "0" * 32, "msg_" + "0" * 32):
            with pytest.raises(Invalid, match="cursor"):
                retractions.sent_to(tx, row, "acme", cursor)


def test_disabling_an_endpoint_cancels_its_parked_deliveries_as_missed(engine):
    endpoint_id, freeze_id = engine.add_endpoint(), engine.freeze()
    engine.emit(count=4)
    engine.run()
    engine.do(lifecycle.disable, endpoint_id, lifecycle.DisabledReason.FAILURES)
    engine.lift(freeze_id)
    assert engine.run() == []
    assert {(row.cancel_reason, row.needs_resend) for row in engine.rows(Delivery)} == {("endpoint_disabled", True)}


@pytest.mark.parametrize("changes", [[True], [True, False], [True, False, True]])
def test_parked_deliveries_stay_frozen_while_ordering_is_turned_on_and_off(engine, changes):
    endpoint_id, freeze_id = engine.add_endpoint(), engine.freeze()
    published = [*engine.emit(), *engine.emit(), *engine.emit()]
    for ordered in changes:
        assert engine.run() == []
        engine.do(editing.update_endpoint, endpoint_id, ordered=ordered)
    assert engine.run() == []
    engine.lift(freeze_id)
    assert ids(engine.run()) == published


def test_cancelling_a_redelivery_run_takes_back_its_parked_deliveries(engine):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(4)
    freeze_id = engine.freeze()
    run = engine.do(bulk_redelivery.start, endpoint_id, Selection.for_replay(EPOCH, None, True))
    engine.run()
    assert engine.do(bulk_redelivery.cancel, run.id).taken_back == 4
    engine.lift(freeze_id)
    assert engine.run() == []
    assert {row.status for row in engine.rows(Delivery, Delivery.tenant == "acme")} == {"failed"}
