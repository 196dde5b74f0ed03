import contextlib
import time

import psycopg
import pytest
from sqlalchemy import insert, select, text

from tests.support.network.relay import Relay
from tests.support.servers import database_name
from tests.support.waiting import wait_for
from webhooks_admin.db.connections import deadlines
from webhooks_admin.db.models import Tenant
from webhooks_admin.engine.sweep import sweep
from webhooks_admin.errors import Unavailable

only_postgresql = pytest.mark.parametrize("backend", ["postgresql"])

ENDLESS = text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
SLOW = {
    "sqlite": text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500000) SELECT min(i) FROM n"),
    "postgresql": text("SELECT 1 FROM pg_sleep(1.5)"),
}


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as running:
        yield running


@pytest.fixture
def relayed(make_store, store, relay):
    """A store with three open connections, all through the relay."""
    relayed = make_store(database_url=relay.in_front_of(store.settings.database))
    with contextlib.ExitStack() as transactions:
        for _ in range(3):
            transactions.enter_context(relayed.read()).execute(select(Tenant))
    return relayed


def add_tenant(store, name):
    with store.write() as tx:
        tx.execute(insert(Tenant).values(id=name, created_at=tx.now))


def test_a_statement_that_never_ends_is_an_outage_and_the_next_one_works(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(deadlines, "STATEMENT_DEADLINE", 0.2)
        with pytest.raises(Unavailable, match=r"no answer within 0\.2 s"), store.write() as tx:
            tx.execute(ENDLESS)
    add_tenant(store, "a")


def test_lifted_deadlines_last_for_one_transaction(store, backend, monkeypatch):
    # On PostgreSQL the deadline also covers the start of the transaction, which must fit even on a busy machine.
    monkeypatch.setattr(deadlines, "STATEMENT_DEADLINE", {"sqlite": 0.001, "postgresql": 1}[backend])
    with store.write() as tx:
        store.database.lift_deadlines(tx.connection)
        assert tx.execute(SLOW[backend]).scalar() == 1
    with pytest.raises(Unavailable), store.write() as tx:
        tx.execute(SLOW[backend])


@only_postgresql
@pytest.mark.parametrize("step", ["statement", "commit"])
def test_one_silent_connection_is_logged_and_replaced_with_all_the_others(relayed, relay, caplog, step):
    def fall_silent():
        with relayed.write() as tx:
            tx.execute(select(Tenant))
            tx.connection.connection.driver_connection.deadline = 0.2
            relay.silence_open_connections()
            if step == "statement":
                tx.execute(select(Tenant))

    with pytest.raises(Unavailable, match="no answer"):
        fall_silent()
    with relayed.read() as first, relayed.read() as second:
        assert [tx.execute(select(Tenant)).all() for tx in (first, second)] == [[], []]
    assert caplog.text.count("the connection is replaced") == 1


@only_postgresql
def test_no_call_fails_for_connections_that_fell_silent_while_they_were_idle(relayed, relay, monkeypatch, caplog):
    monkeypatch.setattr(deadlines, "PING_DEADLINE", 0.2)
    relay.silence_open_connections()
    time.sleep(1.1)  # a connection that has rested for a second is tried before it is used
    add_tenant(relayed, "a")
    assert caplog.text.count("the connection is replaced") == 1


@only_postgresql
def test_connections_that_turned_read_only_are_replaced(store, postgres, caplog):
    name = database_name(store.settings.database)
    postgres.query(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    store.close()
    with store.read(), store.read():
        postgres.query(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    with pytest.raises(Unavailable, match="read-only"):
        add_tenant(store, "a")
    with store.read():
        add_tenant(store, "a")
    assert "read-only, so the connections are replaced" in caplog.text


@only_postgresql
@pytest.mark.parametrize("silent", ["sending", "reading"])
def test_a_sweep_ends_our_transaction_whose_client_fell_silent_in_an_exchange(store, postgres, monkeypatch, silent):
    def fall_silent(application_name, lock):
        """Take a lock, then send no end of the pipeline, or read none of a large answer."""
        connection = psycopg.connect(store.settings.database, application_name=application_name, autocommit=True)
        cleanup.callback(connection.close)
        connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({lock})")
        libpq = connection.pgconn
        libpq.enter_pipeline_mode()
        libpq.send_query_params(b"SELECT repeat('x', %d)" % {"sending": 1, "reading": 50_000_000}[silent], [])
        libpq.send_flush_request()
        libpq.flush()

    def query(statement):
        return postgres.query(statement, database_name(store.settings.database))

    def locks():
        own = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        return [
            lock for (lock,) in query(f"SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND {own} ORDER BY 1")
        ]

    with contextlib.ExitStack() as cleanup:
        fall_silent("webhooks-admin", 1)
        fall_silent("another program", 2)
        sweep(store)
        assert locks() == [1, 2]

        monkeypatch.setattr(deadlines, "STATEMENT_DEADLINE", 2)
        waiting = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'"
            " AND wait_event LIKE 'Client%' AND query_start < now() - interval '2 s'"
        )
        wait_for(lambda: len(query(waiting)) == 2, "both clients to be late")
        sweep(store)
        wait_for(lambda: locks() == [2], "our transaction to end")
