"""Opens a connection to PostgreSQL, for the database and the queue alike, and words what its role may not do."""

from collections.abc import Mapping
from typing import Any

from ...settings.postgres_url import OWN_SCHEMA
from .deadlines import PostgresConnection


def connect(parameters: Mapping[str, Any], deadline: float) -> PostgresConnection:
    """In autocommit mode. It knows whether it leads to a pooler, such as PgBouncer."""
    connection = PostgresConnection.connect(autocommit=True, **parameters)
    connection.deadline = deadline
    try:
        # A pooler greets its clients with a process id that it has made up. It does not tell its mode.
        connection.pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
    except BaseException:
        connection.close()
        raise
    if connection.pooled:
        connection.prepare_threshold = None
    return connection


def advice_on_creating(connection: PostgresConnection, error: Any) -> str | None:
    """What to do about this error from creating tables, if it comes from how the database was set up."""
    role, database = _identifier(connection.info.user), _identifier(connection.info.dbname)
    if error.sqlstate == "3F000":
        return f"Create the schema that search_path names: CREATE SCHEMA NAME AUTHORIZATION {role};"
    if error.sqlstate == "42501" and "schema" in str(error).partition("\n")[0]:
        return (
            f"From PostgreSQL 15 on, only a database's owner may create tables in it: "
            f"ALTER DATABASE {database} OWNER TO {role};"
        )
    return None


def advice_on_sharing(connection: PostgresConnection) -> str:
    return (
        "Give webhooks-admin a database of its own, or a schema: run "
        f"CREATE SCHEMA webhooks AUTHORIZATION {_identifier(connection.info.user)}; "
        f"and add {OWN_SCHEMA}webhooks to database_url."
    )


def _identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
