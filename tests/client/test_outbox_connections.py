"""The outbox on the kinds of connections that applications have."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from django.db import connections
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine

from tests.client.service import payloads
from tests.client.shops import in_a_thread
from tests.support.fixtures import or_skip
from tests.support.network.pgbouncer import PgBouncer

PAID = "invoice.paid"

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])
with_sqlalchemy = pytest.mark.parametrize("orm", ["sqlalchemy"])


@pytest.fixture
def pooled_url(shop, postgres):
    with or_skip(lambda: PgBouncer(postgres, sessions=1)) as pooler:
        yield pooler.in_front_of(shop.url)


@with_sqlalchemy
def test_relays_behind_pgbouncer_prepare_nothing_and_leave_the_engine_as_it_was(shop, pooled_url, client, tenant):
    engines = [sa.create_engine(pooled_url) for _ in range(2)]
    for number, engine in enumerate(engines * 7):
        shop.publish(tenant, PAID, number)
        assert shop.outbox.relay(engine, client) == 1
    with engines[0].connect() as connection:
        assert connection.connection.driver_connection.prepare_threshold == 5
        assert connection.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) == 0
    for engine in engines:
        engine.dispose()


@with_sqlalchemy
@pytest.mark.parametrize("driver", ["psycopg", "psycopg_async", "asyncpg"])
def test_the_command_behind_pgbouncer_leaves_no_prepared_statement(shop, pooled_url, tenant, monkeypatch, driver):
    monkeypatch.setenv("OUTBOX_DATABASE_URL", pooled_url.replace("postgresql:", f"postgresql+{driver}:"))
    monkeypatch.setattr("webhooks_admin_client.outbox.relay.MAX_BATCH", 1)
    for number in range(7):
        shop.publish(tenant, PAID, number)
    assert shop.command("relay", "--once") == "Published: 7\n"
    with sa.create_engine(pooled_url, poolclass=sa.NullPool).connect() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) == 0


@with_sqlalchemy
def test_apublish_uses_the_current_session_of_an_async_scoped_session(shop, client, tenant):
    async def application():
        engine = create_async_engine(shop.url.replace("postgresql:", "postgresql+asyncpg:"), poolclass=sa.NullPool)
        session = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        await shop.outbox.apublish(session, tenant, PAID, "rolled back")
        await session.rollback()
        await shop.outbox.apublish(session, tenant, PAID, "committed", ordering_key="k")
        await session.commit()
        await session.remove()

    asyncio.run(application())
    assert (shop.relay(client), payloads(client, tenant)) == (1, ["committed"])


def test_the_relay_sees_new_commits_where_the_default_is_repeatable_read(shop, orm, tenant):
    repeatable = "SET default_transaction_isolation = 'repeatable read'"
    if orm == "django":
        with connections["default"].cursor() as cursor:
            cursor.execute(repeatable)
    else:
        shop.sql(repeatable)
    with shop.transactions()() as rows:
        assert rows.count() == 0
        with ThreadPoolExecutor() as pool:
            pool.submit(in_a_thread(shop.publish), tenant, PAID, 1).result()
        assert rows.count() == 1
