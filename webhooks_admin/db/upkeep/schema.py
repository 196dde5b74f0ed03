"""Tells whose schema a database has and at which revision, and refuses one that this code cannot run on.

Code is known by the revision of its newest migration. Beside Alembic's table, `migrate` keeps one with the oldest code
that can run on the schema, which lets a process accept a revision that it has never heard of.
"""

from functools import cache

from sqlalchemy import Column, Connection, MetaData, Table, Text, delete, insert, inspect, select, text

from ... import resources
from ...errors import Misconfigured
from ...settings import Settings
from ..connections.postgres_connection import advice_on_sharing
from ..database import Database, Sqlite, driver_of
from ..models import Base, Installation
from ..vault import Vault, read_secret_key

# Every release reads this table as it is, so it has no model and no migration.
COMPATIBILITY = Table(
    "schema_compatibility", MetaData(), Column("revision", Text, primary_key=True), Column("oldest_code", Text)
)
NEWER = "has the schema of a newer release, which this one can run on"
_ALEMBIC = "alembic_version"
_IN_EVERY_REVISION = {_ALEMBIC, "installation", "rollups"}


@cache  # installing a release may replace the files under a running process
def revisions() -> list[str]:
    """Oldest first. Read from the file names, so that starting a process does not import Alembic."""
    return sorted(
        file.name.partition("_")[0] for file in (resources.folder("migrations") / "versions").glob("[0-9]*.py")
    )


def revision_of(database: Database, connection: Connection) -> str | None:
    """None for an empty database. Refuses another application's, and one that is too new for this code."""
    tables = set(inspect(connection).get_table_names())
    if not tables >= _IN_EVERY_REVISION:
        if taken := sorted(tables & {_ALEMBIC, *Base.metadata.tables}):
            raise shared(database, connection, f"it has {', '.join(taken)} already")
        return None
    revision: str = connection.scalars(text(f"SELECT version_num FROM {_ALEMBIC}")).one()
    if revision not in (known := revisions()):
        oldest_code = select(COMPATIBILITY.c.oldest_code).where(COMPATIBILITY.c.revision == revision)
        if COMPATIBILITY.name not in tables or connection.scalar(oldest_code) not in known:
            raise Misconfigured(f"The database {database} has the schema of a newer release; upgrade webhooks-admin.")
    return revision


def record_oldest_code(connection: Connection, revision: str, oldest_code: str) -> None:
    COMPATIBILITY.create(connection, checkfirst=True)
    connection.execute(delete(COMPATIBILITY))
    connection.execute(insert(COMPATIBILITY).values(revision=revision, oldest_code=oldest_code))


def check_schema(database: Database, connection: Connection) -> str:
    """Returns the revision, which is this release's or a later one."""
    revision = revision_of(database, connection)
    if revision is None or revision < revisions()[-1]:
        raise _outdated(database, "is not set up" if revision is None else "has the schema of an earlier release")
    return revision


def is_newer(database: Database) -> bool:
    """Whether a later release has migrated it."""
    with database.transaction(write=False) as connection:
        return check_schema(database, connection) != revisions()[-1]


def open_vault(database: Database, settings: Settings) -> Vault:
    """Refuses a database that cannot be reached, is not migrated, or belongs to another `secret_key`."""
    if isinstance(database, Sqlite) and not database.file.exists():
        raise _outdated(database, "does not exist")
    with database.transaction(write=False) as connection:
        check_schema(database, connection)
        return Vault(read_secret_key(settings), connection.scalars(select(Installation.wrapped_key)).one())


def shared(database: Database, connection: Connection, evidence: str) -> Misconfigured:
    own_file = "Give webhooks-admin a file of its own in database_url."
    advice = own_file if isinstance(database, Sqlite) else advice_on_sharing(driver_of(connection))
    return Misconfigured(f"The database {database} is used by another application: {evidence}. {advice}")


def _outdated(database: Database, state: str) -> Misconfigured:
    return Misconfigured(f"The database {database} {state}; run `webhooks-admin migrate`.")
