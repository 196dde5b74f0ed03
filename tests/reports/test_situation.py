"""Tests the cost of the overview's queries, counted in steps of SQLite's virtual machine rather than in time."""

import pytest
from sqlalchemy import update

from tests.support.engine import OK, Engine, fault, reply
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import stuck
from webhooks_admin.queue import overdue
from webhooks_admin.reports import attention, charts, situation

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    for module, names in {
        attention: "MOST_TROUBLED MOST_IN_A_FAILURE_GROUP MOST_NOT_RESENT MOST_DELIVERIES _RECENT_ATTEMPTS",
        overdue: "WINDOW _PAGE",
        stuck: "_MOST_WITH_RETRIES _MOST_ORDERED _MOST_RETRIES",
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


def test_ten_times_the_stuck_endpoints_cost_no_more(make_store):
    engine, costs = Engine(make_store(disable_after=0, breaker_after=0)), []
    for tenant, endpoints in (("few", 20), ("many", 180)):
        engine.add_endpoints([tenant] * endpoints, ordered=True)
        engine.publish_keyed(["stuck"] * 2, tenant)
        engine.run(reply(500, retry_after=3600))
        engine.clock.advance(1)
        engine.publish_keyed(["free"], tenant)
        engine.run(OK)
        with engine.store.read() as tx:
            assert len(stuck.stuck_endpoints(tx)) == 5
        costs.append(steps_to_read(engine.store))

    assert costs[1] < costs[0] * 1.3
