from contextlib import nullcontext

import psycopg
import pytest
from sqlalchemy import select, text

from tests.support.fixtures import or_skip
from tests.support.network.pgbouncer import PgBouncer
from tests.support.processes import free_port
from tests.support.servers import database_name
from tests.support.store import settings_with
from webhooks_admin.db.models import Tenant
from webhooks_admin.db.store import Store
from webhooks_admin.errors import Unavailable

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])
SETTINGS = text("SELECT current_setting('lock_timeout'), current_setting('synchronous_commit')")


def test_the_database_and_the_queue_take_a_url_with_several_hosts(make_runtime, store):
    url = store.settings.database.replace("@", f"@127.0.0.1:{free_port()},") + "?target_session_attrs=read-write"
    runtime = make_runtime(database_url=url, queue_url=url)
    assert (runtime.queue.depth(), str(runtime.store.database)) == (0, url.partition("?")[0])


def test_a_direct_connection_keeps_its_settings_and_prepares_its_statements(store):
    for _ in range(10):
        with store.read() as tx:
            assert tx.execute(SETTINGS).one() == ("10s", "on")
            prepared = tx.execute(text("SELECT count(*) FROM pg_prepared_statements")).scalar()
    assert prepared


def test_behind_a_pooler_every_transaction_has_its_settings_and_leaves_nothing_to_the_next(
    make_runtime, store, postgres
):
    with or_skip(lambda: PgBouncer(postgres, sessions=1)) as pooler:
        url = pooler.in_front_of(store.settings.database)
        runtimes = [make_runtime(database_url=url, queue_url=url) for _ in range(2)]
        for runtime in runtimes * 8:
            runtime.queue.depth()
            with runtime.store.write() as tx:
                assert (tx.execute(SETTINGS).one(), tx.execute(select(Tenant)).all()) == (("10s", "on"), [])
        assert runtimes[0].queue.huey.dequeue() is None

        with psycopg.connect(url) as next_client:
            left = (
                "SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels() "
                "UNION SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|commit|scan'"
            )
            assert next_client.execute(left).fetchall() == []


def test_a_pooler_that_allows_no_transactions_is_refused_at_the_start(store, postgres):
    with or_skip(lambda: PgBouncer(postgres, "statement")) as pooler, pytest.raises(Unavailable, match="pooling mode"):
        Store(settings_with(database_url=pooler.in_front_of(store.settings.database)))


@pytest.mark.parametrize("pooled", [False, True])
def test_a_database_that_defaults_to_repeatable_read_makes_no_difference(make_runtime, store, postgres, pooled):
    url = store.settings.database
    postgres.query(f"ALTER DATABASE {database_name(url)} SET default_transaction_isolation = 'repeatable read'")
    level = "SELECT current_setting('transaction_isolation')"
    with or_skip(lambda: PgBouncer(postgres)) if pooled else nullcontext() as pooler:
        url = pooler.in_front_of(url) if pooler else url
        runtime = make_runtime(database_url=url, queue_url=url)
        for commit in (False, False, True):
            assert runtime.queue.huey.storage.sql(level, commit=commit, results=True) == [("read committed",)]
        for transaction in (runtime.store.read, runtime.store.write):
            with transaction() as tx:
                assert tx.execute(text(level)).scalar() == "read committed"
