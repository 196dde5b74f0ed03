"""Brings a database to this release's schema, while processes of the release before may still be using it."""

import logging
import time

from sqlalchemy import Connection, exc, insert, text

from .. import resources
from ..errors import Misconfigured, Unavailable
from ..settings import Settings
from ..settings.values import new_secret
from .database import Database, Postgres, Sqlite, driver_of
from .files import make_folder
from .models import Installation
from .postgres_connection import advice_on_creating
from .schema import record_oldest_code, revision_of, revisions, shared
from .vault import Vault, read_secret_key

log = logging.getLogger(__name__)

_FOLDER = resources.folder("migrations")
_MIGRATION_LOCK = 0x776562686F6F6B73  # "webhooks"
# While ALTER TABLE waits for its lock, PostgreSQL makes every other statement on that table wait behind it. So each
# try waits only briefly, and gives way before a deadlock is looked for (after 1 s), which might fail a request.
# Autovacuum yields only to a wait of over a second, so an occasional one is that long.
_LOCK_WAITS_MS = (*[200] * 19, 1500)
_PAUSE = 0.5
_GAVE_WAY = ("55P03", "40P01")  # a lock timeout, a deadlock


def migrate(database: Database, settings: Settings) -> bool:
    """Whether there was anything to do. Runs that race take turns, and each is one transaction."""
    if isinstance(database, Sqlite):
        make_folder(database.file.parent)
    tries = 0
    while True:
        try:
            with database.transaction(write=True) as connection:
                return _migrate(database, connection, settings, _LOCK_WAITS_MS[tries % len(_LOCK_WAITS_MS)])
        except Unavailable as outage:
            if _sqlstate(outage.__cause__) not in _GAVE_WAY:
                raise
        if (tries := tries + 1) % 120 == 3:
            log.warning("Waiting for a table that is in use, perhaps by a backup or an export. Nothing is changed yet.")
        time.sleep(_PAUSE)


def _migrate(database: Database, connection: Connection, settings: Settings, lock_wait_ms: int) -> bool:
    database.lift_deadlines(connection)
    if isinstance(database, Postgres):
        connection.execute(text("SET LOCAL lock_timeout = 0; SET LOCAL enable_seqscan = on"))
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        connection.execute(text(f"SET LOCAL lock_timeout = {lock_wait_ms}"))
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise Misconfigured(f"The database {database} is in {encoding}; create it with ENCODING 'UTF8'.")
    before = revision_of(database, connection)
    if before is not None and before >= revisions()[-1]:
        return False
    if before is None and settings.secret_key:
        new_secret(settings.secret_key, "secret_key")
    try:
        _upgrade(connection)
    except exc.DBAPIError as error:
        _refuse_if_set_up_wrongly(database, connection, error)
        raise
    if before is None:
        if not settings.secret_key:
            make_folder(settings.data_dir)
        secret_key = read_secret_key(settings, generate=True)
        connection.execute(insert(Installation).values(wrapped_key=Vault(secret_key).wrapped(secret_key)))
    return True


def _upgrade(connection: Connection) -> None:
    # Here, because importing Alembic would slow the start of every command.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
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
