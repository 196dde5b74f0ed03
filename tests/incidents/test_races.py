"""On PostgreSQL, a lift or an undo can overlap with a worker's transaction that still obeys the incident."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from tests.support.engine import ids
from tests.support.waiting import wait_for
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.queue import withholding
from webhooks_admin.queue.rows import lock_endpoints

pytestmark = [pytest.mark.parametrize("backend", ["postgresql"]), pytest.mark.parametrize("kind", ["lift", "undo"])]
_BLOCKED = text("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")


@pytest.fixture
def race(engine, kind):
    """Return a delivery's id, a worker's step that withholds the delivery, and the step that ends the incident."""
    endpoint_id = engine.add_endpoint()
    [delivery_id] = engine.emit()
    incident_id = engine.freeze() if kind == "lift" else engine.retract()

    def withhold(tx):
        lock_endpoints(tx, [endpoint_id], wait=True)
        withholding.withhold(tx, withholding.find_withheld(tx, [delivery_id]))

    def end(tx):
        (freezes.lift if kind == "lift" else retractions.undo)(tx, incident_id)

    return delivery_id, withhold, end


def overlap(store, first, second):
    """Commit `first` only when `second`, in another transaction, is waiting for one of its locks."""

    def run_second():
        with store.write() as tx:
            second(tx)

    def is_blocked():
        with store.read() as tx:
            return tx.execute(_BLOCKED).first()

    with ThreadPoolExecutor(1) as pool:
        with store.write() as tx:
            first(tx)
            later = pool.submit(run_second)
            wait_for(is_blocked, "the second transaction to wait", timeout=20, every=0.01)
        later.result()


def test_ending_an_incident_waits_for_a_worker_that_is_withholding_and_its_job_sends_the_delivery(engine, race):
    delivery_id, withhold, end = race
    overlap(engine.store, withhold, end)
    assert ids(engine.run()) == [delivery_id]


def test_a_worker_that_waited_for_the_end_of_an_incident_leaves_the_delivery_due(engine, race):
    delivery_id, withhold, end = race
    overlap(engine.store, end, withhold)
    assert engine.delivery(delivery_id).due_at
    assert ids(engine.run()) == [delivery_id]
