"""Finds the revision of a database's schema, and refuses a database that this release cannot run on.

A release's code is identified by the revision of its newest migration. `migrate` records, in a table of its own, the
oldest code that can run on the schema. During a rolling upgrade, a process can therefore accept a newer revision that
it does not know.
"""

from functools import cache

from sqlalchemy import Column, Connection, MetaData, Table, Text, delete, insert, inspect, select, text

from ... import resources
from ...errors import Misconfigured
from ...settings import Settings
from ..connections.postgres_connection import advice_on_sharing
from ..database import Database, Sqlite, driver_of
from ..models import Base, Installation
from ..vault import Vault
from .key_file import read_secret_key

# Every release must be able to read this table, so it never changes and has neither a model nor a migration.
COMPATIBILITY = Table(
    "schema_compatibility", MetaData(), Column("revision", Text, primary_key=True), Column("oldest_code", Text)
)
NEWER_SCHEMA = "has the schema of a newer release, which this one can run on"
_ALEMBIC = "alembic_version"
_IN_EVERY_REVISION = {_ALEMBIC, "installation", "rollups"}


@cache  # read once, because an upgrade may replace the files while this process runs
def revisions() -> list[str]:
    """Return the revisions of this release's migrations, oldest first.

    They are read from the file names, so that starting a process does not need to import Alembic.
    """
    return sorted(
        file.name.partition("_")[0] for file in (resources.folder("migrations") / "versions").glob("[0-9]*.py")
    )


def revision_of(database: Database, connection: Connection) -> str | None:
    """Return the database's schema revision, or None if the database has not been set up.

    Raises `Misconfigured` if the database belongs to another application, or if its schema is too new for this release.
    """
    tables = set(inspect(connection).get_table_names())
    if not tables >= _IN_EVERY_REVISION:
        if taken := sorted(tables & {_ALEMBIC, *Base.metadata.tables}):
            raise used_by_another_application(database, connection, f"it has {', '.join(taken)} already")
        return None
    revision: str = connection.scalars(text(f"SELECT version_num FROM {_ALEMBIC}")).one()
    if revision not in (known := revisions()):
        oldest_code = select(COMPATIBILITY.c.oldest_code).where(COMPATIBILITY.c.revision == revision)
        if COMPATIBILITY.name not in tables or connection.scalar(oldest_code) not in known:
            raise Misconfigured(f"The database {database} has the schema of a newer release; upgrade webhooks-admin.")
    return revision


def record_oldest_code(connection: Connection, revision: str, oldest_code: str) -> None:
    """Store that code whose newest migration is `oldest_code`, or a later one, can run on the schema `revision`."""
    COMPATIBILITY.create(connection, checkfirst=True)
    connection.execute(delete(COMPATIBILITY))
    connection.execute(insert(COMPATIBILITY).values(revision=revision, oldest_code=oldest_code))


def check_schema(database: Database, connection: Connection) -> str:
    """Return the schema's revision. Raises `Misconfigured` if the database has not been migrated to this release."""
    revision = revision_of(database, connection)
    if revision is None or revision < revisions()[-1]:
        raise _outdated(database, "is not set up" if revision is None else "has the schema of an earlier release")
    return revision


def is_newer(database: Database) -> bool:
    """Return whether a later release has migrated the database."""
    with database.transaction(write=False) as connection:
        return check_schema(database, connection) != revisions()[-1]


def open_vault(database: Database, settings: Settings) -> Vault:
    """Return the vault that decrypts this database.

    Raises if the database cannot be reached, has not been migrated, or was encrypted with another `secret_key`.
    """
    if isinstance(database, Sqlite) and not database.file.exists():
        raise _outdated(database, "does not exist")
    with database.transaction(write=False) as connection:
        check_schema(database, connection)
        return Vault(read_secret_key(settings), connection.scalars(select(Installation.wrapped_key)).one())


def used_by_another_application(database: Database, connection: Connection, evidence: str) -> Misconfigured:
    """Return the error for a database that holds another application's tables. `evidence` says what was found."""
    own_file = "Give webhooks-admin a file of its own in database_url."
    advice = own_file if isinstance(database, Sqlite) else advice_on_sharing(driver_of(connection))
    return Misconfigured(f"The database {database} is used by another application: {evidence}. {advice}")


def _outdated(database: Database, state: str) -> Misconfigured:
    return Misconfigured(f"The database {database} {state}; run `webhooks-admin migrate`.")
