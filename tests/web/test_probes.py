import socket
from types import SimpleNamespace

import pytest
import webtest
from sqlalchemy import text

from tests.support.network.relay import Relay
from tests.support.servers import database_name
from webhooks_admin.errors import Unavailable
from webhooks_admin.web import make_app


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_a_probe_needs_no_key_and_is_never_cached(make_runtime, path):
    app = webtest.TestApp(make_app(make_runtime()))
    answer = app.get(path, status=200)
    assert (answer.text, answer.headers["Cache-Control"]) == ("ok\n", "no-store")
    app.head(path, status=200)


def test_a_schema_of_another_release_is_alive_but_not_ready(make_runtime):
    runtime = make_runtime()
    app = webtest.TestApp(make_app(runtime))
    with runtime.store.write() as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    app.get("/healthz", status=200)
    app.get("/readyz", status=503)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_readiness_follows_the_database_and_does_not_name_it(make_runtime, postgres):
    runtime = make_runtime()
    app, name = webtest.TestApp(make_app(runtime)), database_name(runtime.store.settings.database)
    postgres.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.query(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'")
    app.get("/healthz", status=200)
    assert name not in app.get("/readyz", status=503).text
    postgres.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    app.get("/readyz", status=200)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_read_only_database_is_not_ready_until_new_connections_can_write(make_runtime, postgres):
    runtime = make_runtime()
    app, name = webtest.TestApp(make_app(runtime)), database_name(runtime.store.settings.database)
    postgres.query(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    runtime.store.close()
    app.get("/readyz", status=503)
    postgres.query(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    app.get("/readyz", status=200)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_database_that_has_fallen_silent_is_not_ready(make_runtime, store, postgres, monkeypatch):
    with Relay(postgres.port) as relay, socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{relay.in_front_of(store.settings.database)}?connect_timeout=2"
        app = webtest.TestApp(make_app(make_runtime(database_url=url)))
        app.get("/readyz", status=200)
        for deadline in ("STATEMENT_DEADLINE", "PING_DEADLINE"):
            monkeypatch.setattr(f"webhooks_admin.db.connections.deadlines.{deadline}", 0.2)
        relay.target_port = silent.getsockname()[1]
        relay.silence_open_connections()
        app.get("/readyz", status=503)


def test_a_write_that_found_no_room_makes_it_unready_for_a_while(make_runtime, backend, monkeypatch):
    runtime = make_runtime()
    app = webtest.TestApp(make_app(runtime))
    statements = {
        "sqlite": ["PRAGMA max_page_count=1", "CREATE TABLE large AS SELECT randomblob(1000000)"],
        "postgresql": ["DO 'BEGIN RAISE disk_full; END'"],
    }
    for seconds, status in ((0, 200), (600, 503)):
        monkeypatch.setattr("webhooks_admin.db.database.base._SECONDS_COUNTED_AS_FULL", seconds)
        with pytest.raises(Unavailable, match="A full disk"), runtime.store.write() as tx:
            list(map(tx.connection.exec_driver_sql, statements[backend]))
        app.get("/readyz", status=status)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_disk_without_room_is_not_ready_before_any_write_fails(make_runtime, monkeypatch):
    app = webtest.TestApp(make_app(make_runtime()))
    for free, status in ((4096, 503), (10 << 20, 200)):
        monkeypatch.setattr("shutil.disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        app.get("/readyz", status=status)
