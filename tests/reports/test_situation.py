"""Tests the cost of the overview's queries, counted in steps of SQLite's virtual machine rather than in time."""

import pytest
from sqlalchemy import update

from tests.support.engine import OK, Engine, fault
from webhooks_admin.db.models import Endpoint
from webhooks_admin.queue import overdue
from webhooks_admin.reports import attention, charts, situation

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    for module, names in {
        attention: "MOST_TROUBLED MOST_IN_A_FAILURE_GROUP MOST_NOT_RESENT MOST_DELIVERIES _RECENT_ATTEMPTS",
        overdue: "WINDOW _PAGE",
        situation: "CAP SHOWN _MOST_LATE",
    }.items():
        for name in names.split():
            monkeypatch.setattr(module, name, 5)


def steps_to_read(store):
    steps = []
    with store.read() as tx:
        driver = tx.connection.connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 10)
        situation.read_situation(tx, charts.DAY)
    store.close()  # closing the connection also removes the progress handler
    return len(steps)


@pytest.mark.parametrize(
    ("answer", "changes"),
    [
        (OK, {}),
        (OK, {"signing": "svix"}),
        (OK, {"signing": "rfc9421"}),
        (OK, {"paused_at": Endpoint.created_at}),
        (fault("blocked"), {}),
        (fault("timeout"), {}),
    ],
    ids=["healthy", "another scheme", "cannot sign", "paused", "missed", "failing"],
)
def test_ten_times_the_endpoints_history_and_backlog_cost_no_more(make_store, answer, changes):
    engine, costs = Engine(make_store(disable_after=0, breaker_after=0)), []
    for tenant, endpoints in (("few", 20), ("many", 180)):
        engine.add_endpoints([tenant] * endpoints)
        engine.publish_many(2, tenant)
        engine.run(answer)
        engine.publish_many(2, tenant)
        engine.clock.advance(minutes=3)
        if changes:
            with engine.store.write() as tx:
                tx.execute(update(Endpoint).values(changes))
        costs.append(steps_to_read(engine.store))

    assert costs[1] < costs[0] * 1.3
