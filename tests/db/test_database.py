from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from sqlalchemy import exc, insert, select, text, update

from tests.support.processes import free_port
from tests.support.servers import database_name
from webhooks_admin.db.database import open_database
from webhooks_admin.db.models import LoginFailure, Tenant
from webhooks_admin.errors import Misconfigured, Unavailable

only_sqlite = pytest.mark.parametrize("backend", ["sqlite"])
only_postgresql = pytest.mark.parametrize("backend", ["postgresql"])


def add_tenant(store, name):
    with store.write() as tx:
        tx.execute(insert(Tenant).values(id=name, created_at=tx.now))


def test_writers_in_several_threads_and_stores_lose_no_update(make_store):
    stores = [make_store(), make_store()]
    with stores[0].write() as tx:
        tx.execute(insert(LoginFailure).values(subject="a", count=0, last_at=tx.now))

    def count_one(number):
        with stores[number % 2].write() as tx:
            count = tx.execute(select(LoginFailure.count).with_for_update()).scalar_one()
            tx.execute(update(LoginFailure).values(count=count + 1))
        return count

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(count_one, range(40))) == list(range(40))


def test_a_reader_neither_waits_for_a_writer_nor_sees_its_rows(store):
    with store.write() as writer:
        writer.execute(insert(Tenant).values(id="a", created_at=writer.now))
        with store.read() as reader:
            assert reader.execute(select(Tenant)).all() == []


def test_a_fault_of_our_own_is_not_called_an_outage(store):
    add_tenant(store, "a")
    with pytest.raises(exc.IntegrityError):
        add_tenant(store, "a")
    with pytest.raises(exc.DBAPIError) as raised, store.read() as tx:
        tx.execute(text("SELECT :value FROM nowhere"), {"value": "hunter2"})
    assert "hunter2" not in str(raised.value)


@only_sqlite
def test_sqlite_is_set_up_to_survive_a_power_cut(store):
    with store.write() as tx:
        names = ("journal_mode", "synchronous", "fullfsync", "foreign_keys")
        found = [tx.execute(text(f"PRAGMA {name}")).scalar() for name in names]
    assert found == ["wal", 2, 1, 1]


@only_sqlite
def test_a_full_sqlite_file_is_an_outage_that_ends_when_there_is_room(store):
    def limit_pages(pages):
        with store.write() as tx:
            tx.execute(text(f"PRAGMA max_page_count={pages}"))

    limit_pages(1)
    with pytest.raises(Unavailable, match="full"):
        add_tenant(store, "x" * 100_000)
    limit_pages(10**6)
    add_tenant(store, "x" * 100_000)


def test_a_damaged_sqlite_file_is_named(tmp_path):
    (tmp_path / "a.db").write_text("This is no database. " * 100)
    with (
        closing(open_database(f"sqlite:///{tmp_path}/a.db")) as database,
        pytest.raises(Unavailable, match=r"a\.db cannot be used: file is not a database"),
        database.transaction(write=False),
    ):
        pass


def test_a_sqlite_that_is_too_old_is_refused_with_the_ways_out(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(Misconfigured, match=r"3\.35 or newer is needed\. Use a Python .* or set database_url"):
        open_database(f"sqlite:///{tmp_path}/a.db")


def test_a_sqlite_path_is_taken_as_written(tmp_path):
    with closing(open_database(f"sqlite:///{tmp_path}/50%20 off?#é.db")) as database, database.transaction(write=True):
        assert (tmp_path / "50%20 off?#é.db").exists()


def test_a_server_that_is_down_is_named_without_its_password():
    port = free_port()
    with (
        closing(open_database(f"postgresql://me:hunter2@127.0.0.1:{port}/db?password=hunter2")) as database,
        pytest.raises(Unavailable, match=f"127.0.0.1:{port}/db cannot be used") as raised,
        database.transaction(write=False),
    ):
        pass
    assert "hunter2" not in str(raised.value)


@only_postgresql
def test_no_call_fails_for_connections_that_the_server_closed_while_they_were_idle(store, postgres):
    add_tenant(store, "before")
    name = database_name(store.settings.database)
    assert postgres.query(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'")
    add_tenant(store, "after")


@only_postgresql
def test_a_read_only_standby_is_an_outage(store, postgres):
    postgres.query(f"ALTER DATABASE {database_name(store.settings.database)} SET default_transaction_read_only = on")
    store.close()
    with pytest.raises(Unavailable, match="read-only"):
        add_tenant(store, "a")


@only_postgresql
def test_the_time_is_the_servers_whatever_this_hosts_clock_says(make_store):
    true_time = datetime.now(UTC)
    with time_machine.travel(true_time + timedelta(days=1)):
        assert abs(make_store(clock=None).clock() - true_time) < timedelta(minutes=10)
