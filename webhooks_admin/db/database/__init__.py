"""Opens the database that a URL names. SQLite and PostgreSQL are used through the same `Database` interface."""

from sqlalchemy import URL

from ...settings.postgres_url import connection_parameters
from .base import Database, driver_of
from .postgres import Postgres
from .sqlite import Sqlite

__all__ = ["Database", "Postgres", "Sqlite", "driver_of", "open_database"]


def open_database(url: str) -> Database:
    # The file's path is not parsed as a URL, because it may contain characters such as ? and %.
    if url.startswith("sqlite:///"):
        return Sqlite(URL.create("sqlite", database=url.removeprefix("sqlite:///")))
    return Postgres(connection_parameters(url))
