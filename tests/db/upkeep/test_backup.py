import shlex
import sqlite3
import stat
from contextlib import closing

import pytest
from sqlalchemy import insert, select

from tests.support.releases import second_release
from tests.support.store import migrated, settings_with
from webhooks_admin.db.models import Attempt, ChunkedJob, Payload, QueuedDelivery, Tenant
from webhooks_admin.db.store import Store
from webhooks_admin.db.upkeep.backup import back_up
from webhooks_admin.errors import Refused


@pytest.fixture
def live(tmp_path):
    return migrated(settings_with(data_dir=tmp_path / "live", secret_key=None))


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}


def test_a_backup_is_a_private_data_dir_with_what_was_committed(live, tmp_path):
    folder = tmp_path / "it's a backup?"
    with closing(Store(live)) as store:
        with store.write() as tx:
            tx.execute(insert(Tenant).values(id="committed", created_at=tx.now))
        with store.write() as tx:
            tx.execute(insert(Tenant).values(id="under-way", created_at=tx.now))
            back_up(live, folder)

    assert modes(folder) == {folder.name: 0o700, "webhooks.db": 0o600, "secret_key": 0o600}
    with closing(Store(settings_with(data_dir=folder, secret_key=None))) as restored, restored.read() as tx:
        assert tx.execute(select(Tenant.id)).scalars().all() == ["committed"]


@pytest.mark.parametrize("upgraded_first", [True, False], ids=["after the upgrade", "before it"])
def test_a_backup_holds_the_queue_the_payloads_and_the_work_under_way(tmp_path, upgraded_first):
    live = settings_with(data_dir=tmp_path, secret_key=second_release.SECRET_KEY)
    second_release.make_database(live.database)
    copy = back_up(migrated(live) if upgraded_first else live, tmp_path / "backup")

    def contents(settings):
        with closing(Store(migrated(settings))) as store, store.read() as tx:
            tables = (QueuedDelivery, Payload, Attempt, ChunkedJob)
            return [tx.execute(select(model.__table__)).all() for model in tables]

    restored = contents(settings_with(data_dir=copy.parent, secret_key=second_release.SECRET_KEY))
    assert all(restored)
    assert restored == contents(live)


def test_a_key_that_is_kept_in_the_settings_stays_out_of_the_backup(tmp_path):
    back_up(migrated(settings_with(data_dir=tmp_path / "live")), tmp_path / "backup")
    assert [file.name for file in (tmp_path / "backup").iterdir()] == ["webhooks.db"]


def test_a_database_of_another_release_can_be_backed_up(live, tmp_path):
    with closing(sqlite3.connect(live.data_dir / "webhooks.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '0000'")
    assert back_up(live, tmp_path / "backup").exists()


def test_an_earlier_backup_is_never_overwritten(live, tmp_path):
    earlier = back_up(live, tmp_path / "backup").stat()
    with pytest.raises(Refused, match="is not empty"):
        back_up(live, tmp_path / "backup")
    assert (tmp_path / "backup/webhooks.db").stat() == earlier


@pytest.mark.parametrize(("file", "cause"), [("secret_key", "is not the one"), ("webhooks.db", "not a database")])
def test_a_backup_that_would_not_open_is_refused_and_not_left(live, tmp_path, file, cause):
    (live.data_dir / file).write_text("x" * 4096)
    with pytest.raises(Refused, match=cause):
        back_up(live, tmp_path / "backup")
    assert not list((tmp_path / "backup").iterdir())


def test_a_wrong_data_dir_or_folder_is_named(live, tmp_path):
    with pytest.raises(Refused, match=r"no database .* check data_dir"):
        back_up(settings_with(data_dir=tmp_path), tmp_path / "backup")
    with pytest.raises(Refused, match=r"Cannot write a backup to .*: Not a directory"):
        back_up(live, live.data_dir / "secret_key" / "backup")


def test_on_postgresql_it_names_the_pg_dump_line_without_the_password(tmp_path):
    url = "postgres://me:hunter2@127.0.0.1:1/hooks?sslmode=require&connect_timeout=1&password=hunter2"
    with pytest.raises(Refused) as raised:
        back_up(settings_with(database_url=url), tmp_path)
    assert shlex.split(str(raised.value).partition("run: ")[2]) == [
        "pg_dump",
        "--format=custom",
        "--file=webhooks.dump",
        "postgresql://me@127.0.0.1:1/hooks?connect_timeout=1&sslmode=require",
    ]
