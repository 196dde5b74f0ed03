"""Backs up a running SQLite installation. It works with any release's schema, so it can be run before an upgrade."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from ...errors import Refused
from ...settings import Settings
from ...settings.postgres_url import connection_parameters, public_url
from ..vault import Vault
from .files import rename, sync
from .key_file import KEY_FILE, read_secret_key, write_key_file


def back_up(settings: Settings, folder: Path) -> Path:
    """Write a snapshot of the database and the key file to `folder`, and return the path of the database copy.

    The folder can then be used as a `data_dir`. The copy gets its final name only when it is complete and verified.
    """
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
    # VACUUM INTO runs in one read transaction, so it blocks no writer. Unlike a page-by-page copy, it leaves out free
    # pages, which may still contain pruned payloads.
    with closing(sqlite3.connect(source, timeout=10)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy.absolute())])


def _check(copy: Path, secret_key: str) -> None:
    """Raise if the copy is damaged, or if `secret_key` does not decrypt its data key."""
    with closing(sqlite3.connect(copy)) as connection:
        if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        Vault(secret_key, connection.execute("SELECT wrapped_key FROM installation").fetchone()[0])


def _pg_dump(database_url: str) -> str:
    url = public_url(connection_parameters(database_url), options=True)
    return shlex.join(["pg_dump", "--format=custom", "--file=webhooks.dump", url])
