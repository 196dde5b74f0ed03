"""Moves a stopped SQLite installation into PostgreSQL, in one transaction."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import select, text, update

from .. import chunked
from ..access import audit
from ..db.database import Database, open_database
from ..db.models import Base, Installation, WebProcess, Worker
from ..db.shared_settings import SharedSettings, read_shared_settings
from ..db.store import Actor, Store, Transaction
from ..db.upkeep.files import rename
from ..db.upkeep.key_file import KEY_FILE
from ..db.upkeep.schema import is_newer, open_vault
from ..db.vault import Vault
from ..errors import Misconfigured, Refused
from ..queue import wakeups
from ..settings import Settings
from ..settings.sharing import QUEUE_FILE
from ..values.times import from_micros
from .transfer import Transfer, open_exclusively
from .workers import live_workers

# These tables are not copied, because the target database keeps its own data key and its own processes' heartbeats.
_NOT_COPIED = {Installation.__tablename__, WebProcess.__tablename__, Worker.__tablename__}
TABLES = [table for table in Base.metadata.sorted_tables if table.name not in _NOT_COPIED]

Progress = Callable[[int, int], None]  # called with the number of steps done and the total


@dataclass(frozen=True)
class Moved:
    rows: dict[str, int]  # the number of rows copied, by table name
    old_file: Path


def move(target: Store, file: Path, actor: Actor, progress: Progress = lambda done, total: None) -> Moved:
    """Copy the SQLite database `file` into the empty PostgreSQL database `target`, and verify the copy.

    The file is renamed afterwards, so that a process that still has the old settings can neither accept messages into
    it nor send its deliveries a second time.
    """
    old_file = file.with_name(f"{file.name}.moved")
    if old_file.exists():
        raise Refused(f"{old_file} is left from an earlier move; rename it back to move it again, or remove it.")
    vault, shared = _read_source(target.own_settings, file)
    with open_exclusively(file) as source:
        with target.write(actor) as tx:
            _lock_empty_target(tx)
            rows = _copy_and_verify(Transfer(source, vault, tx), progress)
            url, seen_at = source.execute("SELECT console_url, common_cause_seen_at FROM installation").fetchone()
            seen_at = seen_at and from_micros(seen_at)
            tx.execute(update(Installation).values(console_url=url, common_cause_seen_at=seen_at))
            _copy_settings(tx, shared)
            wakeups.forget_jobs(tx)
            chunked.requeue_late(tx, late_or_not=True)
            audit.record(tx, "installation.moved", f"{sum(rows.values()):,} rows from SQLite")
            tx.execute(text(f"ANALYZE {', '.join(table.name for table in TABLES)}"))
        rename(file, old_file)
    return Moved(rows, old_file)


def _read_source(settings: Settings, file: Path) -> tuple[Vault, SharedSettings]:
    if not file.is_file():
        raise Refused(f"There is no SQLite database {file}; check data_dir, or name the file.")
    with closing(open_database(f"sqlite:///{file}")) as database:
        if is_newer(database):  # this release would not copy the columns that it does not know
            raise Refused(f"{file} has the schema of a newer release; move it with that release.")
        vault = _source_vault(settings, database)
        with database.transaction(write=False) as connection:
            return vault, read_shared_settings(connection, vault)


def _source_vault(settings: Settings, database: Database) -> Vault:
    """Open the source's vault with the key file in `data_dir` or, if that fails, with the `secret_key` setting."""
    if (settings.data_dir / KEY_FILE).exists():
        with suppress(Misconfigured):
            return open_vault(database, replace(settings, secret_key=None))
    return open_vault(database, settings)


def _copy_settings(tx: Transaction, shared: SharedSettings) -> None:
    """Copy the installation's shared settings to the target, except that `queue_url` is taken from this command."""
    texts = {name: text for name, text in shared.texts.items() if name not in ("queue_url", QUEUE_FILE)}
    if queue_url := tx.store.own_settings.queue_url:
        texts["queue_url"] = queue_url
    sealed = tx.vault.seal_settings(texts)
    tx.execute(update(Installation).values(sealed_settings=sealed, web_profile=shared.earlier_profile))


def _lock_empty_target(tx: Transaction) -> None:
    """Lock the target's tables. Raises `Refused` if any of them has rows, or if a worker is using the target."""
    tx.store.database.lift_deadlines(tx.connection)
    tx.execute(text(f"LOCK TABLE {', '.join(table.name for table in TABLES)} IN EXCLUSIVE MODE"))
    for table in TABLES:
        if tx.execute(select(select(table).exists())).scalar():
            raise Refused(f"The database {tx.store.database} already holds {table.name}; move into an empty one.")
    if workers := live_workers(tx):
        raise Refused(f"A worker on {workers[0].host} (pid {workers[0].pid}) uses {tx.store.database}; stop it first.")


def _copy_and_verify(transfer: Transfer, progress: Progress) -> dict[str, int]:
    done, total = 0, 2 * sum(map(transfer.count, TABLES))

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        progress(done, total)

    for table in TABLES:
        transfer.copy(table, advance)
    return {table.name: transfer.verify(table, advance) for table in TABLES}
