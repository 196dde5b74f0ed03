"""Brings a database to this release's schema, and refuses one that is at another."""

from pathlib import Path

from sqlalchemy import Connection, insert, inspect, select, text

from .. import resources
from ..errors import Misconfigured
from ..settings import Settings
from .database import Database, Postgres, Sqlite
from .models import Installation
from .vault import Vault, read_secret_key

_MIGRATION_LOCK = 0x776562686F6F6B73  # "webhooks"


def revisions() -> list[str]:
    """Oldest first. Read from the file names, so that starting a process does not import Alembic."""
    return sorted(
        file.name.partition("_")[0] for file in (resources.folder("migrations") / "versions").glob("[0-9]*.py")
    )


def migrate(database: Database, settings: Settings) -> bool:
    """Whether there was anything to do. Runs that race take turns, and each is one transaction."""
    from alembic import command
    from alembic.config import Config

    if isinstance(database, Sqlite):
        make_folder(database.file.parent)
    with database.transaction(write=True) as connection:
        database.lift_deadlines(connection)
        if isinstance(database, Postgres):
            connection.execute(text("SET LOCAL lock_timeout = 0; SET LOCAL enable_seqscan = on"))
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
                raise Misconfigured(f"The database {database} is in {encoding}; create it with ENCODING 'UTF8'.")
        before = _revision(database, connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(resources.folder("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        if before is None:
            if not settings.secret_key:
                make_folder(settings.data_dir)
            secret_key = read_secret_key(settings, generate=True)
            connection.execute(insert(Installation).values(wrapped_key=Vault(secret_key).wrapped(secret_key)))
    return before != revisions()[-1]


def check_schema(database: Database, connection: Connection) -> None:
    if (revision := _revision(database, connection)) != revisions()[-1]:
        raise _outdated(database, "is not set up" if revision is None else "has the schema of an earlier release")


def open_vault(database: Database, settings: Settings) -> Vault:
    """Refuses a database that cannot be reached, is not migrated, or belongs to another `secret_key`."""
    if isinstance(database, Sqlite) and not database.file.exists():
        raise _outdated(database, "does not exist")
    with database.transaction(write=False) as connection:
        check_schema(database, connection)
        return Vault(read_secret_key(settings), connection.scalars(select(Installation.wrapped_key)).one())


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misconfigured(f"Cannot create the folder {folder} ({error.strerror}); check data_dir.") from None


def _outdated(database: Database, state: str) -> Misconfigured:
    return Misconfigured(f"The database {database} {state}; run `webhooks-admin migrate`.")


def _revision(database: Database, connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision is not None and revision not in revisions():
        raise Misconfigured(f"The database {database} has the schema of a newer release; upgrade webhooks-admin.")
    return revision
