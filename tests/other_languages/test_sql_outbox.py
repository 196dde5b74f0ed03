import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from tests.other_languages.project import Project, example
from tests.support.waiting import wait_for
from webhooks_admin_client import Client
from webhooks_admin_client.sqlalchemy import Outbox

TABLE, FUNCTION = example("sql", "CREATE TABLE"), example("sql", "CREATE FUNCTION")
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def database(url):
    """A connection to an application's database that has the manual's table and function."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLE + FUNCTION)
        yield connection


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url)
    yield engine
    engine.dispose()


def test_the_node_example_and_the_relay_deliver_a_webhook(database, url, install, receiver, tmp_path):
    project = Project(tmp_path / "shop", DATABASE_URL=url)
    installation = install().start()
    key = installation.cli("api-key", "create", "relay", "--scope", "publish").stdout.strip()
    project.variables |= {"SERVICE_URL": installation.url, "KEY": key}
    installation.api.create_endpoint(receiver.script("/hook"))
    database.execute("CREATE TABLE invoices AS SELECT 42 AS id, false AS paid")

    project.write("pay.mjs", example("js"))
    project.run("node pay.mjs")
    assert project.run(example("sh", "webhooks-outbox").strip() + " --once") == "Published: 1\n"

    assert database.execute("SELECT paid FROM invoices").fetchall() == [(True,)]
    assert [request.body for request in receiver.wait_for(1, "/hook")] == [b'{"id":42,"total":250}']
    [message] = installation.api.every("/tenants/acme/messages")
    assert (message["tags"], message["ordering_key"]) == (["invoice-42"], "invoice-42")


def test_only_committed_events_are_published_and_a_bad_one_blocks_nothing(database, engine, install):
    def publish(*arguments):
        return database.execute(f"SELECT webhooks_publish({', '.join(['%s'] * len(arguments))})", arguments).fetchone()

    with database.transaction(force_rollback=True):
        publish("acme", "rolled.back", "1")
    with pytest.raises(psycopg.errors.InvalidTextRepresentation):
        publish("acme", "not.json", "{")
    publish("acme", "not a type", "1")
    publish("acme", "null.tag", "1", ["a", None])
    payload = '{"z": "é\\\\ \\u0000", "a": 1.10}'
    [generated] = publish(" acme ", "first", payload, None, None, " ")
    assert publish("acme", "second", "null", None, None, "own", TRACE) == ("own",)

    installation = install().start(workers=0)
    with Client(installation.url, installation.api_key, verify=False, trust_env=False) as client:
        assert Outbox(sa.MetaData()).relay(engine, client) == 2
        [first], [second] = (list(client.list_messages("acme", idempotency_key=key)) for key in (generated, "own"))
        assert (client.get_payload("acme", first.id), second.traceparent) == (payload.encode(), TRACE)
    left = database.execute("SELECT event_type, state FROM webhooks_outbox ORDER BY id").fetchall()
    assert left == [("not a type", "refused"), ("null.tag", "refused")]


@pytest.mark.parametrize("key", ["k", ' é "\\\t\x01😀 '])
def test_the_function_waits_for_the_ordering_key_that_python_holds(database, engine, key):
    def publish(ordering_key, payload):
        with engine.begin() as other:
            other.exec_driver_sql("SELECT webhooks_publish('acme', 'a', %s, NULL, %s)", (payload, ordering_key))

    def waits_for_a_lock():
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        return database.execute(query).fetchone()

    outbox = Outbox(sa.MetaData())
    with ThreadPoolExecutor() as pool, engine.begin() as connection:
        outbox.publish(connection, "acme", "a", 1, ordering_key=key)
        pool.submit(publish, "another key", "2").result(timeout=60)
        waiting = pool.submit(publish, key, "4")
        wait_for(lambda: waiting.done() or waits_for_a_lock(), "the second writer", every=0.01)
        outbox.publish(connection, "acme", "a", 3, ordering_key=key)
    rows = database.execute("SELECT payload FROM webhooks_outbox ORDER BY id")
    assert [json.loads(payload) for (payload,) in rows] == [1, 2, 3, 4]


def test_the_manuals_table_is_the_one_that_python_makes(database, engine):
    def layout():
        columns = (
            "SELECT column_name, data_type, character_maximum_length, is_nullable, column_default "
            "FROM information_schema.columns WHERE table_name = 'webhooks_outbox' ORDER BY ordinal_position"
        )
        indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 'webhooks_outbox' ORDER BY 1"
        return database.execute(columns).fetchall(), database.execute(indexes).fetchall()

    from_the_manual = layout()
    database.execute("DROP TABLE webhooks_outbox")
    Outbox(sa.MetaData()).table.create(engine)
    assert layout() == from_the_manual
