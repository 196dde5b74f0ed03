"""Copies a live SQLite installation. It needs no particular schema, so it also works just before an upgrade."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from ...errors import Refused
from ...settings import Settings
from ...settings.postgres_url import connection_parameters, public_url
from ..vault import KEY_FILE, Vault, read_secret_key, write_key_file
from .files import rename, sync


def back_up(settings: Settings, folder: Path) -> Path:
    """Make `folder` a `data_dir` of this moment. The database gets its name last, once it is whole and checked."""
    if not settings.database.startswith("sqlite:///"):
        raise Refused(f"This installation is on PostgreSQL; keep secret_key, and run: {_pg_dump(settings.database)}")
    source = Path(settings.database.removeprefix("sqlite:///"))
    draft, copy = folder / "webhooks.db.partial", folder / "webhooks.db"
    try:
        if not source.is_file():
            raise Refused(f"There is no database {source} to back up; check data_dir.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise Refused(f"The folder {folder} is not empty; name a new one for each backup.")
        draft.touch(mode=0o600, exist_ok=False)
        try:
            _snapshot(source, draft)
            secret_key = read_secret_key(settings)
            _check(draft, secret_key)
            if not settings.secret_key:
                write_key_file(folder / KEY_FILE, secret_key)
            sync(draft)
            rename(draft, copy)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"Cannot write a backup to {folder}: {error.strerror}.") from None
    except sqlite3.Error as error:
        raise Refused(f"Cannot back up {source} to {folder}: {error}.") from None
    return copy


def _snapshot(source: Path, copy: Path) -> None:
    # One read transaction, which holds up no writer. Unlike a copy of pages, it leaves pruned payloads behind.
    with closing(sqlite3.connect(source, timeout=10)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy.absolute())])


def _check(copy: Path, secret_key: str) -> None:
    with closing(sqlite3.connect(copy)) as connection:
        if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        Vault(secret_key, connection.execute("SELECT wrapped_key FROM installation").fetchone()[0])


def _pg_dump(database_url: str) -> str:
    url = public_url(connection_parameters(database_url), options=True)
    return shlex.join(["pg_dump", "--format=custom", "--file=webhooks.dump", url])
