import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from tests.support.releases.first_release import engine_for
from tests.support.store import migrated, settings_with
from webhooks_admin import resources
from webhooks_admin.db.database import open_database
from webhooks_admin.db.models import Base
from webhooks_admin.db.store import Store
from webhooks_admin.db.upkeep.migrating import migrate
from webhooks_admin.db.upkeep.schema import COMPATIBILITY, revisions
from webhooks_admin.errors import Misconfigured


def describe(url):
    """The schema as the database itself tells it. Alembic's comparison would miss index conditions and checks."""
    with engine_for(url).connect() as connection:
        inspector = sa.inspect(connection)

        def index(found):
            options = {name: str(value) for name, value in found.pop("dialect_options", {}).items()}
            return found | options

        def column(found):
            return found | {"type": found["type"].compile(connection.dialect)}

        return {
            table: {
                "columns": {found["name"]: column(found) for found in inspector.get_columns(table)},
                "indexes": {found["name"]: index(found) for found in inspector.get_indexes(table)},
                "checks": {found["name"]: found for found in inspector.get_check_constraints(table)},
                "unique": {found["name"]: found for found in inspector.get_unique_constraints(table)},
                "foreign": {found["name"]: found for found in inspector.get_foreign_keys(table)},
                "primary": inspector.get_pk_constraint(table),
            }
            for table in inspector.get_table_names()
            if table not in ("alembic_version", COMPATIBILITY.name)
        }


def sqlite_indexes(url):
    """SQLAlchemy cannot reflect those on expressions."""
    with engine_for(url).connect() as connection:
        return set(connection.exec_driver_sql("SELECT sql FROM sqlite_master WHERE type = 'index'").scalars())


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of expression-based index")
def test_the_models_and_the_migrations_agree(request, backend, empty_url, tmp_path):
    migrated(settings_with(database_url=empty_url))
    other = f"sqlite:///{tmp_path}/b.db" if backend == "sqlite" else request.getfixturevalue("postgres").new_database()
    Base.metadata.create_all(engine_for(other))

    from_migrations = describe(empty_url)

    assert from_migrations == describe(other)
    assert backend != "sqlite" or sqlite_indexes(empty_url) == sqlite_indexes(other)
    queue = from_migrations["queue"]
    assert "due_at IS NOT NULL" in queue["indexes"]["ix_queue_due"][f"{backend}_where"]
    assert "sending" in queue["checks"]["ck_queue_claimed_while_sending"]["sqltext"]


def test_no_table_has_more_than_nine_indexes():
    assert max(len(table.indexes) + 1 for table in Base.metadata.tables.values()) <= 9  # with the primary key's


def test_the_file_names_give_the_order_that_alembic_follows():
    newest_first = ScriptDirectory(str(resources.folder("migrations"))).walk_revisions()
    assert revisions() == [script.revision for script in newest_first][::-1]


def test_of_racing_migrations_one_does_the_work_and_all_succeed(empty_url, tmp_path):
    key = None if empty_url.startswith("sqlite") else "k" * 32
    settings = settings_with(database_url=empty_url, data_dir=tmp_path, secret_key=key)
    together = threading.Barrier(4)

    def run(_):
        with closing(open_database(empty_url)) as database:
            together.wait()
            return migrate(database, settings)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(run, range(4))) == [False, False, False, True]
    Store(settings).close()


def test_a_migration_that_fails_leaves_nothing_behind(empty_url):
    with engine_for(empty_url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE ix_deliveries_due (somebody_elses text)")
    with pytest.raises(Misconfigured, match="ix_deliveries_due"):
        migrated(settings_with(database_url=empty_url))
    assert sa.inspect(engine_for(empty_url)).get_table_names() == ["ix_deliveries_due"]


def test_a_database_that_is_not_migrated_is_refused_with_the_command_to_run(empty_url, tmp_path):
    with pytest.raises(Misconfigured, match="run `webhooks-admin migrate`"):
        Store(settings_with(database_url=empty_url))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("start", [Store, migrated])
def test_a_newer_schema_is_refused(store, start):
    with store.write() as tx:
        tx.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Misconfigured, match="newer release; upgrade webhooks-admin"):
        start(store.settings)


def test_a_wrong_key_is_refused_and_migrating_with_it_spoils_nothing(store):
    wrong = settings_with(database_url=store.settings.database, secret_key="w" * 32)
    with pytest.raises(Misconfigured, match="secret_key is not the one"):
        Store(migrated(wrong))
    Store(store.settings).close()


def test_a_lost_key_file_is_not_replaced_by_a_new_one(tmp_path):
    settings = migrated(settings_with(data_dir=tmp_path, secret_key=None))
    (tmp_path / "secret_key").unlink()
    with pytest.raises(Misconfigured, match="restore it"):
        Store(migrated(settings))
    assert not (tmp_path / "secret_key").exists()


def test_a_postgresql_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.query("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(Misconfigured, match="is in LATIN1; create it with ENCODING 'UTF8'"):
        migrated(settings_with(database_url=postgres.url("latin")))
