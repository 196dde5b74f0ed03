"""The fast path for statements: what it holds back, and that errors and rollbacks work as they do for any other."""

import contextlib

import pytest
import sqlalchemy
from sqlalchemy import bindparam, exc, insert, select

from tests.support.engine import Engine, reply
from webhooks_admin.db import pipeline
from webhooks_admin.db.models import Tenant
from webhooks_admin.db.pipeline import Statement
from webhooks_admin.engine.claimer import Claimer
from webhooks_admin.engine.heartbeat import Heartbeat
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import redelivery
from webhooks_admin.tasks.settings_watch import SettingsWatch

ADD = Statement(insert(Tenant).values(id=bindparam("name"), created_at=bindparam("now")))
NAMES = Statement(select(Tenant.id).order_by(Tenant.id), str)


def add(tx, name):
    tx.send(ADD, {"name": name, "now": tx.now})


def names(store):
    with store.read() as tx:
        return tx.send(NAMES, {}).rows


def test_statements_run_in_their_order_however_they_are_sent(store):
    with store.write() as tx:
        add(tx, "a")
        early = tx.send(NAMES, {})
        tx.session.add(Tenant(id="b", created_at=tx.now))
        add(tx, "c")
        assert tx.execute(select(Tenant.id).order_by(Tenant.id)).scalars().all() == ["a", "b", "c"]
        add(tx, "é '\\")
        late = tx.send(NAMES, {})
    assert (early.rows, late.rows) == (["a"], ["a", "b", "c", "é '\\"])


def test_a_statement_that_fails_at_the_commit_rolls_back_all_and_queues_no_job(store):
    def add_twice():
        with store.write() as tx:
            tx.jobs.append("a job")
            for name in "aba":
                add(tx, name)

    with pytest.raises(exc.IntegrityError):
        add_twice()
    assert (names(store), store.jobs) == ([], [])


@pytest.mark.parametrize("whole", [True, False], ids=["transaction", "savepoint"])
def test_a_statement_still_runs_after_a_rollback_has_made_the_driver_drop_all_that_were_prepared(store, whole):
    for number in range(8):
        with contextlib.suppress(ZeroDivisionError), store.write() as tx:
            add(tx, f"before-{number}")
            for _ in range(8):  # often enough for the driver to prepare it too
                tx.execute(select(Tenant.id))
            with contextlib.suppress(*[] if whole else [ZeroDivisionError]), tx.connection.begin_nested():
                raise ZeroDivisionError
            add(tx, f"after-{number}")
    assert len(names(store)) == (0 if whole else 16)


@pytest.fixture
def round_trips(store, monkeypatch):
    def count(work):
        trips.clear()
        work()
        return len(trips)

    trips, run_together = [], pipeline.run_together
    monkeypatch.setattr(pipeline, "run_together", lambda *given: trips.append(1) or run_together(*given))
    sqlalchemy.event.listen(store.database.engine, "before_cursor_execute", lambda *_: trips.append(1))
    return count


@pytest.mark.parametrize("backend", ["postgresql"])
def test_what_a_sender_looks_up_between_its_claims_takes_one_round_trip_each(store, round_trips):
    heartbeat = Heartbeat(store, Claimer(store))
    heartbeat.step()  # the first also writes the sender's row

    assert round_trips(heartbeat.step) == 1
    assert round_trips(SettingsWatch(store).is_out_of_date) == 1


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("publish_limit", [0, 100])
def test_publishing_claiming_and_recording_take_two_three_and_two_round_trips(store, round_trips, publish_limit):
    engine, claims = Engine(store), []
    with store.write() as tx:
        update_tenant(tx, "acme", publish_limit_per_minute=publish_limit)
    engine.add_endpoint(rate_limit_per_minute=6000)
    engine.publish()
    engine.run(reply(500))
    messages = publisher.check_batch(store, [publisher.NewMessage("acme", "invoice.paid", b"{}", tags=["a"])] * 3)

    assert round_trips(lambda: publisher.commit_messages(store.write, messages)) == 2
    assert round_trips(lambda: claims.extend(engine.claim())) == 3
    assert round_trips(lambda: engine.finish(claims)) == 2
    engine.do(redelivery.redeliver, claims[0].delivery_id)
    again = engine.claim()
    assert round_trips(lambda: engine.finish(again)) == 2
    assert engine.statuses() == {"retrying": 1, "succeeded": 3}
