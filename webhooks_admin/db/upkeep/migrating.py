"""Migrates a database to this release's schema, while processes of the previous release may still be using it."""

import logging
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, exc, insert, select, text

from ... import resources
from ...errors import Misconfigured, Unavailable
from ...settings import Settings
from ...settings.values import new_secret
from ..connections.postgres_connection import advice_on_creating
from ..database import Database, Postgres, Sqlite, driver_of
from ..models import Installation
from ..vault import Vault
from .files import make_folder
from .key_file import read_secret_key
from .schema import record_oldest_code, revision_of, revisions, used_by_another_application

log = logging.getLogger(__name__)

_FOLDER = resources.folder("migrations")
_MIGRATION_LOCK = 0x776562686F6F6B73  # the key of an advisory lock: "webhooks" in ASCII
# The lock timeouts of successive tries. While ALTER TABLE waits for its lock, PostgreSQL makes every other statement on
# that table wait too. Most tries therefore give up quickly, before the deadlock check after 1 s could abort a request.
# Autovacuum yields its lock only to a wait of over a second, so every twentieth try waits that long.
_LOCK_WAITS_MS = (*[200] * 19, 1500)
_PAUSE = 0.5
_LOCK_NOT_GRANTED = ("55P03", "40P01")  # the error codes of a lock timeout and of a deadlock


# A callback that receives the number of rows done, the total number of rows, and a description of the current step.
Progress = Callable[[int, int, str], None]


def migrate(database: Database, settings: Settings, progress: Progress = lambda done, total, doing: None) -> bool:
    """Apply all missing migrations in one transaction, and return whether there were any.

    Concurrent calls wait for each other. On PostgreSQL, the migration is retried until it gets its table locks.
    """
    if isinstance(database, Sqlite):
        make_folder(database.file.parent)
        _prepare_for_large_tables(database)
    tries = 0
    attributes: dict[str, Any] = {"progress": progress}  # passed to the migrations, which may add entries
    while True:
        try:
            with database.transaction(write=True) as connection:
                wait_ms = _LOCK_WAITS_MS[tries % len(_LOCK_WAITS_MS)]
                migrated = _migrate(database, connection, settings, wait_ms, attributes)
            break
        except Unavailable as outage:
            if _sqlstate(outage.__cause__) not in _LOCK_NOT_GRANTED:
                raise
        if (tries := tries + 1) % 120 == 3:
            log.warning("Waiting for a table that is in use, perhaps by a backup or an export. Nothing is changed yet.")
        time.sleep(_PAUSE)
    if attributes.get("leaves_old_data_behind"):
        _remove_old_data(database)
    return migrated


def _prepare_for_large_tables(database: Sqlite) -> None:
    """Configure SQLite's writing connection for migrating large tables.

    This must happen before the migration's transaction begins, because a transaction cannot change `temp_store`.
    """
    with database.transaction(write=True) as connection:
        # Otherwise SQLite would sort a whole index in memory, and keep in memory every page that one statement changes.
        connection.execute(text("PRAGMA temp_store=FILE"))
        # Some builds of SQLite overwrite a dropped table, which writes the whole table to the write-ahead log. Removing
        # the old data afterwards with `_remove_old_data` is cheaper.
        connection.execute(text("PRAGMA secure_delete=FAST"))


def _remove_old_data(database: Database) -> None:
    """Remove the unencrypted copies of data that a migration has just encrypted.

    Such copies remain in SQLite's free pages, and in the sample values of PostgreSQL's planner statistics.
    """
    if isinstance(database, Sqlite):
        database.compact()
        return
    try:
        with database.engine.connect() as connection:  # VACUUM cannot run inside a transaction
            connection.exec_driver_sql("VACUUM (FULL, SKIP_LOCKED) pg_statistic")
    except exc.DBAPIError as error:
        log.warning("Samples of old data remain in %s (%s). Run VACUUM FULL pg_statistic.", database, error.orig)


def _migrate(
    database: Database, connection: Connection, settings: Settings, lock_wait_ms: int, attributes: dict[str, Any]
) -> bool:
    database.lift_deadlines(connection)
    if isinstance(database, Postgres):
        connection.execute(text("SET LOCAL lock_timeout = 0"))
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        connection.execute(text(f"SET LOCAL lock_timeout = {lock_wait_ms}"))
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise Misconfigured(f"The database {database} is in {encoding}; create it with ENCODING 'UTF8'.")
    before = revision_of(database, connection)
    if before is not None and before >= revisions()[-1]:
        return False
    if before is None and settings.secret_key:
        new_secret(settings.secret_key, "secret_key")
    wrapped_key = before and connection.scalars(select(Installation.wrapped_key)).one()
    vault = Vault(read_secret_key(settings), wrapped_key) if wrapped_key else None
    attributes |= {"connection": connection, "vault": vault}
    try:
        _upgrade(connection, attributes)
    except exc.DBAPIError as error:
        _refuse_if_set_up_wrongly(database, connection, error)
        raise
    if before is None:
        if not settings.secret_key:
            make_folder(settings.data_dir)
        secret_key = read_secret_key(settings, generate=True)
        connection.execute(insert(Installation).values(wrapped_key=Vault(secret_key).wrapped(secret_key)))
    return True


def _upgrade(connection: Connection, attributes: dict[str, Any]) -> None:
    # Alembic is imported here, because importing it at the top would slow down the start of every command.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config()
    config.attributes = attributes
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
    scripts = ScriptDirectory.from_config(config).walk_revisions()
    # A migration that does not declare `oldest_code` is incompatible with all code that is older than the migration.
    oldest_code = max(getattr(script.module, "oldest_code", script.revision) for script in scripts)
    record_oldest_code(connection, revisions()[-1], oldest_code)


def _refuse_if_set_up_wrongly(database: Database, connection: Connection, error: exc.DBAPIError) -> None:
    """Raise `Misconfigured` with advice if a missing privilege, a missing schema or a name clash caused the error."""
    cause = str(error.orig).partition("\n")[0]
    if isinstance(database, Postgres):
        if advice := advice_on_creating(driver_of(connection), error.orig):
            raise Misconfigured(f"The database {database} cannot be migrated: {cause}. {advice}") from None
        name_is_taken = _sqlstate(error) in ("42P07", "42710")
    else:
        name_is_taken = "already" in cause  # SQLite has no separate error code for this
    if name_is_taken:
        raise used_by_another_application(database, connection, cause) from None


def _sqlstate(error: BaseException | None) -> str | None:
    return getattr(getattr(error, "orig", None), "sqlstate", None)
