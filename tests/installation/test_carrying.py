"""`backup`, `rekey` and `move` carry every table that the database has, and every encrypted value still opens."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support.releases.every_table import fill_every_table, open_source
from tests.support.store import settings_with
from webhooks_admin.db.models import Base
from webhooks_admin.db.store import SYSTEM, Store
from webhooks_admin.db.upkeep.backup import back_up
from webhooks_admin.db.upkeep.schema import COMPATIBILITY
from webhooks_admin.installation import web_processes, workers
from webhooks_admin.installation.moving import TABLES, move
from webhooks_admin.installation.rekeying import rekey

# How to open each binary column whose type does not decrypt it. `move` must encrypt each of these again.
SEALED = {
    "endpoints.sealed": lambda vault, row: vault.unseal(row["id"], row["sealed"]),
    "installation.sealed_settings": lambda vault, row: vault.unseal_settings(row["sealed_settings"]),
    "installation.wrapped_key": lambda vault, row: "opened with the store",
    "web_processes.sealed_settings": lambda vault, row: vault.unseal_settings(row["sealed_settings"]),
}
# The other binary columns, which do not depend on the installation's keys.
KEYLESS = {"event_types.example", "event_types.schema", "form_records.content", "messages.payload_digest"}


@pytest.fixture
def file(tmp_path):
    file = fill_every_table(tmp_path)
    with open_source(file) as source, source.write() as tx:
        workers.beat(tx, "wrk_1", 0)
        given = {"history_retention": "400d"}
        web_processes.sign_on(tx, web_processes.Identity("web", "web.test", 1, tx.now, given, "the command"))
        tx.execute(sa.text("UPDATE installation SET console_url = 'https://webhooks.example'"))
    return file


def contents(store, *, without=""):
    """Return every table's rows, decrypted, but for the audit entry with the action `without`."""
    found = {}
    with store.read() as tx:
        for name in set(sa.inspect(tx.connection).get_table_names()) - {"alembic_version", COMPATIBILITY.name}:
            table = Base.metadata.tables[name]
            rows = [row._asdict() for row in tx.execute(sa.select(table).order_by(*table.primary_key))]
            found[name] = [
                row | {key: SEALED[f"{name}.{key}"](tx.vault, row) for key in row if f"{name}.{key}" in SEALED}
                for row in rows
                if row.get("action") != without
            ]
    return found


def in_folder(folder):
    return closing(Store(settings_with(data_dir=folder, secret_key=None)))


def stored_type(column):
    kind = column.type
    while isinstance(kind, sa.TypeDecorator):
        kind = kind.impl_instance
    return kind


def test_the_sample_has_every_table_and_a_value_in_every_encrypted_column(file):
    binary = [c for table in Base.metadata.sorted_tables for c in table.c if isinstance(stored_type(c), sa.LargeBinary)]
    assert {str(column) for column in binary if isinstance(column.type, sa.LargeBinary)} == SEALED.keys() | KEYLESS
    with open_source(file) as source:
        sample = contents(source)
    assert [name for name in Base.metadata.tables if not sample[name]] == []
    assert [str(column) for column in binary if not any(row[column.name] for row in sample[column.table.name])] == []


def test_a_backup_holds_everything(file, tmp_path):
    with in_folder(tmp_path) as live:
        back_up(live.settings, tmp_path / "backup")
        with in_folder(tmp_path / "backup") as restored:
            assert contents(restored) == contents(live)


def test_everything_opens_with_a_new_key(file, tmp_path):
    with in_folder(tmp_path) as store:
        before = contents(store)
        rekey(store, "the new key, long enough to be taken", SYSTEM)
    with in_folder(tmp_path) as restarted:
        assert contents(restarted, without="secret_key.changed") == before


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_move_leaves_behind_only_what_belongs_to_the_old_processes_and_queue(file, make_store):
    with open_source(file) as source:
        before = contents(source)
    target = make_store(clock=None)

    move(target, file, SYSTEM)

    after = contents(target, without="installation.moved")
    assert (after.pop("workers"), after.pop("web_processes")) == ([], [])
    changed = {
        f"{name}.{key}"
        for name, rows in after.items()
        for row, original in zip(rows, before[name], strict=True)
        for key in row
        if row[key] != original[key]
    }
    jobs = {"queue.dispatch_token", "chunked_jobs.dispatched_at", "chunked_jobs.requeue_count"}
    assert changed - jobs == {"installation.worker_command"}


def test_the_moved_tables_sort_alike_on_both_databases():
    """`move` verifies rows in the order of their keys, which must not depend on PostgreSQL's locale."""
    postgres = sa.create_engine("postgresql+psycopg://").dialect
    types = {str(column): column.type.compile(postgres) for table in TABLES for column in table.primary_key}
    assert {kind for kind in types.values() if "TEXT" in kind or "CHAR" in kind} == {'TEXT COLLATE "C"'}, types
