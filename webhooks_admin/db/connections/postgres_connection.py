"""Opens PostgreSQL connections for the database and the Huey queue, and words advice for a wrongly set up database."""

from collections.abc import Mapping
from typing import Any

from ...settings.postgres_url import OWN_SCHEMA
from .deadlines import PostgresConnection


def connect(parameters: Mapping[str, Any], deadline: float) -> PostgresConnection:
    """Open a connection in autocommit mode, and detect whether it goes through a pooler such as PgBouncer."""
    connection = PostgresConnection.connect(autocommit=True, **parameters)
    connection.deadline = deadline
    try:
        # A pooler reports a made-up process id when a client connects. It does not report its pooling mode, so every
        # pooler is assumed to share sessions.
        connection.pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
    except BaseException:
        connection.close()
        raise
    if connection.pooled:
        connection.prepare_threshold = None
    return connection


def advice_on_creating(connection: PostgresConnection, error: Any) -> str | None:
    """Return advice for an error from creating tables if a missing schema or privilege caused it, or else None."""
    role, database = _identifier(connection.info.user), _identifier(connection.info.dbname)
    if error.sqlstate == "3F000":
        return f"Create the schema that search_path names: CREATE SCHEMA NAME AUTHORIZATION {role};"
    if error.sqlstate == "42501":
        return (
            f"The role {role} must own the tables that exist, and be allowed to create more. "
            "From PostgreSQL 15 on, only a database's owner may create tables in it: "
            f"ALTER DATABASE {database} OWNER TO {role};"
        )
    return None


def advice_on_sharing(connection: PostgresConnection) -> str:
    """Return advice for a database that already holds another application's tables."""
    return (
        "Give webhooks-admin a database of its own, or a schema: run "
        f"CREATE SCHEMA webhooks AUTHORIZATION {_identifier(connection.info.user)}; "
        f"and add {OWN_SCHEMA}webhooks to database_url."
    )


def _identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
