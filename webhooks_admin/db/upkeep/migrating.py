"""Brings a database to this release's schema, while processes of the release before may still be using it."""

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
from ..vault import Vault, read_secret_key
from .files import make_folder
from .schema import record_oldest_code, revision_of, revisions, shared

log = logging.getLogger(__name__)

_FOLDER = resources.folder("migrations")
_MIGRATION_LOCK = 0x776562686F6F6B73  # "webhooks"
# While ALTER TABLE waits for its lock, PostgreSQL makes every other statement on that table wait behind it. So each
# try waits only briefly, and gives way before a deadlock is looked for (after 1 s), which might fail a request.
# Autovacuum yields only to a wait of over a second, so an occasional one is that long.
_LOCK_WAITS_MS = (*[200] * 19, 1500)
_PAUSE = 0.5
_GAVE_WAY = ("55P03", "40P01")  # a lock timeout, a deadlock


# Is told how many rows are done, how many there are, and what is being done.
Progress = Callable[[int, int, str], None]


def migrate(database: Database, settings: Settings, progress: Progress = lambda done, total, doing: None) -> bool:
    """Whether there was anything to do. Runs that race take turns, and each is one transaction."""
    if isinstance(database, Sqlite):
        make_folder(database.file.parent)
        _prepare_for_large_tables(database)
    tries = 0
    attributes: dict[str, Any] = {"progress": progress}  # what migrations are given, and what they answer
    while True:
        try:
            with database.transaction(write=True) as connection:
                wait_ms = _LOCK_WAITS_MS[tries % len(_LOCK_WAITS_MS)]
                migrated = _migrate(database, connection, settings, wait_ms, attributes)
            break
        except Unavailable as outage:
            if _sqlstate(outage.__cause__) not in _GAVE_WAY:
                raise
        if (tries := tries + 1) % 120 == 3:
            log.warning("Waiting for a table that is in use, perhaps by a backup or an export. Nothing is changed yet.")
        time.sleep(_PAUSE)
    if attributes.get("leaves_old_data_behind"):
        _remove_old_data(database)
    return migrated


def _prepare_for_large_tables(database: Sqlite) -> None:
    """Sets up the one connection that writes. A transaction keeps the `temp_store` that it began with."""
    with database.transaction(write=True) as connection:
        # Or SQLite would sort a whole index in memory, and keep there every page that one statement changes.
        connection.execute(text("PRAGMA temp_store=FILE"))
        # Some builds overwrite a dropped table, which copies all of it to the log. `_remove_old_data` costs less.
        connection.execute(text("PRAGMA secure_delete=FAST"))


def _remove_old_data(database: Database) -> None:
    """What has just been encrypted is still in SQLite's free pages, and in the samples that PostgreSQL took of it."""
    if isinstance(database, Sqlite):
        database.compact()
        return
    try:
        with database.engine.connect() as connection:  # outside a transaction, as VACUUM must be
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
    # Here, because importing Alembic would slow the start of every command.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config()
    config.attributes = attributes
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
    scripts = ScriptDirectory.from_config(config).walk_revisions()
    # A migration that declares nothing shuts out all code from before it.
    oldest_code = max(getattr(script.module, "oldest_code", script.revision) for script in scripts)
    record_oldest_code(connection, revisions()[-1], oldest_code)


def _refuse_if_set_up_wrongly(database: Database, connection: Connection, error: exc.DBAPIError) -> None:
    cause = str(error.orig).partition("\n")[0]
    if isinstance(database, Postgres):
        if advice := advice_on_creating(driver_of(connection), error.orig):
            raise Misconfigured(f"The database {database} cannot be migrated: {cause}. {advice}") from None
        name_is_taken = _sqlstate(error) in ("42P07", "42710")
    else:
        name_is_taken = "already" in cause
    if name_is_taken:
        raise shared(database, connection, cause) from None


def _sqlstate(error: BaseException | None) -> str | None:
    return getattr(getattr(error, "orig", None), "sqlstate", None)
