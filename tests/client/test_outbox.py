"""The outbox and its relay with both ORMs, against the real API."""

import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa
from django.core.management import call_command
from django.db import OperationalError, connections
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from tests.client.service import answers, loses_the_answer, payloads, refuses_the_connection
from tests.client.shops import in_a_thread
from tests.support.waiting import wait_for
from webhooks_admin_client import ApiError, Client, NoAnswer, WebhooksError
from webhooks_admin_client.outbox import relay
from webhooks_admin_client.sqlalchemy import Outbox

PAID = "invoice.paid"

on_postgresql = pytest.mark.parametrize("backend", ["postgresql"])
on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])
with_sqlalchemy = pytest.mark.parametrize("orm", ["sqlalchemy"])
with_django = pytest.mark.parametrize("orm", ["django"])


def fill(shop, tenant, values, **options):
    with shop.transaction() as tx:
        for value in values:
            tx.publish(tenant, PAID, value, **options)


def refused(shop):
    return [row["refusal"] for row in json.loads(shop.command("status"))["refused"]]


def test_an_event_is_published_if_and_only_if_it_commits(shop, client, tenant):
    with shop.transaction() as tx:
        key = tx.publish(tenant, PAID, b'{"total": 19.90}', ordering_key="k")
        with contextlib.suppress(ZeroDivisionError), tx.savepoint():
            tx.publish(tenant, PAID, "rolled back to a savepoint", ordering_key="k")
            raise ZeroDivisionError
    with contextlib.suppress(ZeroDivisionError), shop.transaction() as tx:
        tx.publish(tenant, PAID, "rolled back")
        raise ZeroDivisionError
    assert (shop.relay(client), shop.relay(client), shop.states()) == (1, 0, [])
    [message] = client.list_messages(tenant)
    assert list(client.list_messages(tenant, idempotency_key=key)) == [message]
    assert (client.get_payload(tenant, message.id), message.ordering_key) == (b'{"total": 19.90}', "k")


def test_a_savepoint_that_opens_the_transaction_commits_and_rolls_back_with_it(shop, client, tenant):
    with contextlib.suppress(ZeroDivisionError), shop.transaction() as tx:
        with tx.savepoint():
            tx.publish(tenant, PAID, "rolled back")
        raise ZeroDivisionError
    with shop.transaction() as tx, tx.savepoint():
        tx.publish(tenant, PAID, "committed")
    assert (shop.relay(client), payloads(client, tenant)) == (1, ["committed"])


@on_sqlite
@pytest.mark.parametrize("database", ["mysql", "mariadb", "mssql"])
def test_another_database_is_refused_by_name_before_anything_is_written(shop, orm, tenant, database, monkeypatch):
    if orm == "django":
        monkeypatch.setattr(connections["default"], "vendor", database)
    else:
        monkeypatch.setattr(shop.engine.dialect, "name", database)
    with pytest.raises(WebhooksError, match=f"PostgreSQL and SQLite, not on {database}"):
        shop.publish(tenant, PAID, 1)
    assert shop.states() == []


@on_postgresql
@with_django
@pytest.mark.parametrize("found_dead_by", ["the relay", "the application"])
def test_a_relay_reconnects_after_its_connection_was_killed(shop, client, tenant, found_dead_by):
    shop.publish(tenant, PAID, 1)
    connection = connections["default"]
    shop.sql("SELECT pg_terminate_backend(:pid, 60000)", pid=connection.connection.info.backend_pid)
    if found_dead_by == "the application":
        with pytest.raises(OperationalError), connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    with pytest.raises(OperationalError):
        shop.relay(client)
    assert shop.relay(client) == 1


def test_a_batch_without_an_answer_is_sent_again_unchanged_before_anything_newer(shop, client, wire, tenant):
    fill(shop, tenant, [1, 2], ordering_key="k")
    wire.faults = [loses_the_answer] * 4
    with pytest.raises(NoAnswer):
        shop.relay(client)
    fill(shop, tenant, [3], ordering_key="k")
    assert shop.relay(client) == 3
    assert [[entry["payload"] for entry in batch] for batch in wire.batches()] == [[1, 2]] * 5 + [[3]]
    assert payloads(client, tenant) == [1, 2, 3]


@pytest.mark.parametrize("late_answer", [None, answers(413)], ids=["accepted", "refused"])
def test_a_relay_that_stalls_holds_up_nobody_and_harms_nothing_when_it_wakes(shop, client, wire, tenant, late_answer):
    def stall(request, pass_on):
        assert shop.relay(client) == 1
        shop.publish(tenant, PAID, 2)
        wire.faults = [refuses_the_connection] * 4
        with pytest.raises(NoAnswer):
            shop.relay(client)  # leaves another batch open
        return late_answer(request, pass_on) if late_answer else pass_on(request)

    shop.publish(tenant, PAID, 1)
    wire.faults = [in_a_thread(stall)]
    assert (shop.relay(client), payloads(client, tenant), shop.states()) == (1, [1, 2], [])


@on_postgresql
def test_a_row_that_commits_after_later_ones_is_not_missed(shop, client, tenant):
    def meanwhile():
        shop.publish(tenant, PAID, "quick", ordering_key="another key")
        shop.publish(f"{tenant}-2", PAID, "quick", ordering_key="k")
        return shop.relay(client)

    with ThreadPoolExecutor() as pool, shop.transaction() as tx:
        tx.publish(tenant, PAID, "slow", ordering_key="k")
        assert pool.submit(in_a_thread(meanwhile)).result(timeout=60) == 2
    assert (shop.relay(client), payloads(client, tenant)) == (1, ["quick", "slow"])


@on_postgresql
def test_a_keys_events_go_in_the_order_of_their_commits(shop, client, tenant):
    def waits_for_a_lock():
        return shop.sql(
            "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )

    with ThreadPoolExecutor() as pool, shop.transaction() as tx:
        tx.publish(tenant, PAID, "a1", ordering_key="k")
        other = pool.submit(in_a_thread(lambda: shop.publish(tenant, PAID, "b", ordering_key=" k")))
        wait_for(lambda: other.done() or waits_for_a_lock(), "the second writer", every=0.01)
        assert not other.done()
        tx.publish(tenant, PAID, "a2", ordering_key="k")
    assert (shop.relay(client), payloads(client, tenant)) == (3, ["a1", "a2", "b"])


@on_postgresql
def test_relays_that_race_share_one_sequence_of_batches(shop, client, wire, tenant, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BATCH", 3)
    fill(shop, tenant, range(30), ordering_key="k")
    start = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(in_a_thread(lambda _: (start.wait(), shop.relay(client))[1]), range(3)))
    batches = {tuple(entry["payload"] for entry in batch) for batch in wire.batches()}
    assert sorted(batches) == [(n, n + 1, n + 2) for n in range(0, 30, 3)]
    assert (sum(counts), payloads(client, tenant)) == (30, list(range(30)))


def test_refused_messages_are_set_aside_with_their_reasons_and_block_nothing(shop, client, tenant):
    client.publish(tenant, PAID, 0, idempotency_key="used")
    client.save_event_type(strict := f"{tenant}.strict", schema={"additionalProperties": {"type": "null"}})
    with shop.transaction() as tx:
        tx.publish(tenant, PAID, 1, ordering_key="k")
        tx.publish(tenant, "not a type", 0, ordering_key="k")
        tx.publish(tenant, PAID, 2, ordering_key="k")
        tx.publish(tenant, PAID, "another payload", idempotency_key="used")
        tx.publish(tenant, PAID, "x" * 2**20)
        tx.publish(tenant, strict, {"\0": 1})
        tx.publish(tenant, "edited", 0)
        tx.publish(tenant, PAID, 3, ordering_key="k")
    shop.sql("UPDATE webhooks_outbox SET payload = :broken WHERE event_type = 'edited'", broken=b"{")
    assert (shop.relay(client), payloads(client, tenant)) == (3, [0, 1, 2, 3])
    reasons = ["'not a type' must be", "409 idempotency_conflict", "413 payload_too_large", "schema", "must be JSON"]
    assert all(reason in stored for reason, stored in zip(reasons, refused(shop), strict=True))

    shop.sql("UPDATE webhooks_outbox SET event_type = 'mended' WHERE event_type = 'not a type'")
    first = json.loads(shop.command("status"))["refused"][0]["id"]
    assert (shop.command("retry", str(first)), shop.relay(client)) == ("Waiting again: 1\n", 1)
    assert (shop.command("retry"), shop.relay(client), len(refused(shop))) == ("Waiting again: 4\n", 0, 4)


@on_sqlite
@with_sqlalchemy
def test_a_refusal_that_is_not_the_messages_fault_sets_nothing_aside(shop, service, client, wire, tenant):
    shop.publish(tenant, PAID, 1)
    another_tenants = service.new_key(tenant, "somebody-else")
    for url, key, faults in [
        (service.url, "whk_revoked", []),
        (service.url, another_tenants, []),
        (f"{service.url}/api/v1/wrong", service.key, []),
        (service.url, service.key, [answers(503, json={"code": "unavailable", "detail": ""})]),
        (service.url, service.key, [answers(400, text="The plain HTTP request was sent to an HTTPS port")]),
        (service.url, service.key, [answers(200, text="<html>")]),
        (service.url, service.key, [answers(200, json={"data": []})]),
    ]:
        wire.faults = faults
        with pytest.raises(WebhooksError):
            shop.relay(Client(url, key, retries=0, transport=wire))
        assert shop.states() == ["sending"]
    assert shop.relay(client) == 1


@on_sqlite
@with_sqlalchemy
def test_a_key_tied_to_a_tenant_stops_at_a_batch_with_anothers_event(shop, service, client, wire, tenant):
    tied, free = (
        Client(service.url, service.new_key(f"{tenant}-{only is None}", only, scope="publish"), transport=wire)
        for only in (tenant, None)
    )
    shop.publish(tenant, PAID, 1)
    assert shop.relay(tied) == 1
    shop.publish(f"{tenant}-2", PAID, 2)
    shop.publish(tenant, PAID, 3)
    with pytest.raises(ApiError, match=f"no tenant '{tenant}-2' for this key"):
        shop.relay(tied)
    assert payloads(client, tenant) == [1]
    assert (shop.relay(free), payloads(client, tenant)) == (2, [1, 3])


@on_postgresql
def test_keys_taken_in_opposite_orders_roll_one_transaction_back_whole(shop, client, tenant):
    each_has_one = threading.Barrier(2, timeout=60)

    def write(keys):
        with shop.transaction() as tx:
            tx.execute("SELECT set_config('deadlock_timeout', '20ms', true)")
            tx.publish(tenant, PAID, keys, ordering_key=keys[0])
            each_has_one.wait()
            tx.publish(tenant, PAID, keys, ordering_key=keys[1])

    with ThreadPoolExecutor(2) as pool:
        writers = {keys: pool.submit(in_a_thread(write), keys) for keys in ("ab", "ba")}
    [winner] = [keys for keys, writer in writers.items() if not writer.exception()]
    assert "deadlock detected" in str(writers[winner[::-1]].exception())
    assert (shop.relay(client), payloads(client, tenant)) == (2, [winner] * 2)


@on_sqlite
@with_sqlalchemy
def test_batches_keep_within_the_services_limits(shop, client, wire, tenant):
    fill(shop, tenant, [*range(1001), *["x" * 1_000_000] * 5])
    assert shop.relay(client) == 1006
    assert [len(batch) for batch in wire.batches()] == [1000, 5, 1]


@on_sqlite
@with_sqlalchemy
def test_a_proxys_lower_limit_is_found_by_halving(shop, client, wire, tenant):
    def proxy(request, pass_on):
        return httpx.Response(413, text="<html>") if len(request.content) > 1000 else pass_on(request)

    fill(shop, tenant, [*range(10), "x" * 1000, *range(10, 20)])
    wire.faults = [proxy] * 100
    assert (shop.relay(client), payloads(client, tenant)) == (20, list(range(20)))
    assert [reason[:3] for reason in refused(shop)] == ["413"]


@on_sqlite
@with_sqlalchemy
def test_a_run_of_refusals_costs_in_proportion_to_its_length(shop, client, wire):
    fill(shop, "not a tenant", range(16))
    assert (shop.relay(client), shop.states()) == (0, ["refused"] * 16)
    assert sum(map(len, wire.batches())) <= 3 * 16


@on_postgresql
@with_sqlalchemy
def test_an_async_session_publishes_with_apublish_and_is_refused_by_publish(shop, tenant, client, monkeypatch):
    url = shop.url.replace("postgresql:", "postgresql+psycopg_async:")

    async def application():
        engine = create_async_engine(url, poolclass=sa.NullPool)
        async with AsyncSession(engine) as session:
            await shop.outbox.apublish(session, tenant, PAID, "rolled back", ordering_key="k")
            await session.rollback()
            await shop.outbox.apublish(session, tenant, PAID, "committed", ordering_key="k")
            await session.commit()
            with pytest.raises(TypeError, match="apublish"):
                shop.outbox.publish(session, tenant, PAID, "would be lost")

    asyncio.run(application())
    monkeypatch.setenv("OUTBOX_DATABASE_URL", url)
    assert (shop.command("relay", "--once"), payloads(client, tenant)) == ("Published: 1\n", ["committed"])


@on_postgresql
@with_sqlalchemy
def test_the_table_can_have_another_name_and_schema(shop, tenant, monkeypatch):
    outbox = Outbox(sa.MetaData(schema="public"), "events")
    with shop.engine.begin() as connection:
        outbox.table.create(connection)
        outbox.publish(connection, tenant, PAID, 1)
    monkeypatch.setenv("OUTBOX_DATABASE_URL", shop.url.replace("postgresql:", "postgres:"))
    assert shop.command("--table", "public.events", "relay", "--once") == "Published: 1\n"


@on_sqlite
@with_django
def test_a_relay_refuses_to_run_inside_a_transaction_that_could_roll_back(shop, client, wire, tenant):
    with shop.transaction() as tx:
        tx.publish(tenant, PAID, 1)
        with pytest.raises(RuntimeError, match="cannot be nested"):
            shop.relay(client)
    assert wire.requests == []


@on_sqlite
@with_django
def test_djangos_migration_makes_its_model_and_the_columns_of_sqlalchemys_table(shop):
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)
    made = {(column["name"], column["nullable"]) for column in sa.inspect(shop.engine).get_columns("webhooks_outbox")}
    assert made == {(column.name, column.nullable) for column in Outbox(sa.MetaData()).table.columns}


@on_sqlite
def test_status_tells_how_much_waits_and_for_how_long(shop, tenant):
    assert json.loads(shop.command("status")) == {"waiting": 0, "oldest_seconds": 0, "refused": []}
    fill(shop, tenant, [1, 2])
    shop.sql("UPDATE webhooks_outbox SET created_at = created_at - 3600 WHERE id = 1")
    status = json.loads(shop.command("status"))
    assert (status["waiting"], status["oldest_seconds"] // 3600) == (2, 1)


@on_sqlite
@with_sqlalchemy
@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("OUTBOX_API_KEY", " ", "Set OUTBOX_API_KEY"),
        ("OUTBOX_API_KEY", "whk_hush", "401 unauthorized"),
        ("OUTBOX_API_URL", "127.0.0.1", "must start with http"),
        ("OUTBOX_DATABASE_URL", "password=hush", "not a SQLAlchemy URL"),
        ("OUTBOX_DATABASE_URL", "sqlite://", "no such table"),
        ("OUTBOX_DATABASE_URL", "postgresql+pg8000://shop:hush@127.0.0.1/shop", "needs the package pg8000"),
    ],
)
def test_the_command_names_what_is_wrong_in_one_line(shop, tenant, monkeypatch, name, value, complaint):
    shop.publish(tenant, PAID, 1)
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=f"^Error: .*{complaint}.*$") as raised:
        shop.command("relay", "--once")
    assert "hush" not in str(raised.value)
