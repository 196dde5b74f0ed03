"""Databases that are not ours alone, and those that a later release migrates while this one runs."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
import webtest
from alembic.script import ScriptDirectory

from tests.support.engine import Engine
from tests.support.releases import first_release
from tests.support.releases.first_release import engine_for
from tests.support.releases.next_release import later_revision, migrate_further
from tests.support.servers import database_name
from tests.support.store import migrated, settings_with
from tests.support.waiting import wait_for
from webhooks_admin import resources
from webhooks_admin.db.store import Store
from webhooks_admin.db.upkeep.migrating import migrate
from webhooks_admin.db.upkeep.schema import revisions
from webhooks_admin.endpoints import creating
from webhooks_admin.errors import Misconfigured, Unavailable
from webhooks_admin.runtime import open_runtime
from webhooks_admin.web import make_app

only_postgresql = pytest.mark.parametrize("backend", ["postgresql"])
ALEMBIC = "CREATE TABLE alembic_version (version_num text)"
_roles = (f"Shop-{number}" for number in itertools.count())


def run(url, *statements):
    with engine_for(url).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def tables(url):
    return sa.inspect(engine_for(url)).get_table_names()


@pytest.mark.parametrize(
    ("statements", "evidence"),
    [
        ([ALEMBIC, "INSERT INTO alembic_version VALUES ('3f2a9c')"], "it has alembic_version"),
        ([ALEMBIC, "INSERT INTO alembic_version VALUES ('0001')"], "it has alembic_version"),
        (["CREATE TABLE messages (body text)"], "it has messages"),
        (["CREATE VIEW attempts AS SELECT 1 AS one"], "attempts.* already exists"),
    ],
    ids=["its revision", "a revision like ours", "a table", "a view"],
)
def test_another_applications_database_is_named_as_such_and_left_as_it_is(empty_url, statements, evidence):
    run(empty_url, *statements)
    before = tables(empty_url)
    with pytest.raises(Misconfigured, match=f"used by another application: .*{evidence}.* of its own"):
        migrated(settings_with(database_url=empty_url))
    assert tables(empty_url) == before


def test_so_is_one_whose_table_only_an_upgrade_collides_with(empty_url):
    first_release.make_database(empty_url)
    run(empty_url, "CREATE TABLE recoveries (theirs text)")
    with pytest.raises(Misconfigured, match=r"used by another application: .*recoveries"):
        migrated(settings_with(database_url=empty_url, secret_key=first_release.SECRET_KEY))


@only_postgresql
def test_the_advice_on_a_shared_database_gives_us_a_schema_of_our_own(empty_url):
    run(empty_url, ALEMBIC, "CREATE TABLE messages (body text)")
    with pytest.raises(Misconfigured) as raised:
        Store(settings_with(database_url=empty_url))
    statement, option = re.search(r"run (CREATE .*); and add (\S+) to", str(raised.value)).groups()
    settings = settings_with(database_url=empty_url + option, queue_url=empty_url + option)
    with pytest.raises(Misconfigured, match="Create the schema that search_path names"):
        migrated(settings)

    run(empty_url, statement)

    with closing(open_runtime(migrated(settings))) as runtime:
        with runtime.store.write() as tx:
            creating.create_endpoint(tx, "acme", url="http://127.0.0.1/")
        assert runtime.queue.depth() == 0
    assert sorted(tables(empty_url)) == ["alembic_version", "messages"]


@only_postgresql
def test_a_role_that_does_not_own_the_database_is_told_the_line_that_mends_it(empty_url, postgres, make_runtime):
    role = next(_roles)
    postgres.query(f'CREATE ROLE "{role}" LOGIN')
    postgres.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC", database_name(empty_url))
    url = empty_url.replace("postgres@", f"{role}@")
    queue = make_runtime(queue_url=url).queue
    with pytest.raises(Unavailable, match="OWNER TO"):
        queue.depth()
    with pytest.raises(Misconfigured, match="only a database's owner") as raised:
        migrated(settings_with(database_url=url))

    postgres.query(re.search("ALTER .*", str(raised.value))[0])

    Store(migrated(settings_with(database_url=url))).close()
    assert queue.depth() == 0


def test_this_release_stays_ready_starts_and_leaves_alone_a_schema_that_allows_its_code(make_runtime, make_store):
    runtime = make_runtime()
    app = webtest.TestApp(make_app(runtime))

    migrate_further(runtime.store.settings, "0001", revisions()[-1])

    app.get("/readyz", status=200)
    assert not migrate(runtime.store.database, runtime.store.settings)
    Engine(make_store()).add_endpoint()


@pytest.mark.parametrize(
    "declared", [[None], [None, "0001"], ["0001", later_revision(1)]], ids=["nothing", "only the last", "later code"]
)
def test_one_migration_that_does_not_allow_it_shuts_this_release_out(store, declared):
    migrate_further(store.settings, *declared)
    with pytest.raises(Misconfigured, match="newer release; upgrade webhooks-admin"):
        Store(store.settings)


def test_a_migration_declares_only_code_that_exists():
    for script in ScriptDirectory(str(resources.folder("migrations"))).walk_revisions():
        earlier = [revision for revision in revisions() if revision <= script.revision]
        assert getattr(script.module, "oldest_code", script.revision) in earlier


@only_postgresql
def test_a_migration_that_waits_for_a_long_reader_holds_up_no_publish(store, caplog):
    engine = Engine(store)
    engine.add_endpoint()
    with ThreadPoolExecutor(1) as pool:
        with engine_for(store.settings.database).begin() as backup:
            backup.exec_driver_sql("LOCK TABLE deliveries IN ACCESS SHARE MODE")
            migration = pool.submit(migrate_further, store.settings, "0001")
            # Behind a migration that kept its place in the line for the lock, this would end in `Unavailable`.
            wait_for(lambda: engine.publish() and "Waiting for a table" in caplog.text, "three tries")
            engine.publish()
            assert not migration.done()
        migration.result(timeout=60)
    run(store.settings.database, f"SELECT added_in_{later_revision(1)} FROM deliveries")
