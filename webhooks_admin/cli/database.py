"""The `migrate`, `backup`, `move` and `rekey` commands, which maintain the database."""

import contextlib
import functools
import sys
from pathlib import Path

import click

from ..db.database import open_database
from ..db.upkeep.backup import back_up
from ..db.upkeep.key_file import KEY_FILE, new_secret_key
from ..db.upkeep.migrating import migrate as migrate_database
from ..db.upkeep.schema import NEWER_SCHEMA, is_newer
from ..engine.sweep import sweep
from ..errors import Misconfigured
from ..installation import moving, rekeying
from ..settings import Settings
from .common import Command, actor, counted, current_settings, note, opened_runtime, print_table
from .progress import showing_progress

_PATH = click.Path(path_type=Path, readable=False)


@click.command(cls=Command)
def migrate() -> None:
    """Update the database's schema to this release."""
    click.echo(bring_up_to_date(current_settings()))


def bring_up_to_date(settings: Settings) -> str:
    """Run any pending migrations, and return a sentence that tells the user what was done."""
    with contextlib.closing(open_database(settings.database)) as database, contextlib.ExitStack() as bars:
        # The progress bar is created on first use, so it appears only if a migration has rows to convert.
        bar = functools.cache(lambda total: bars.enter_context(showing_progress(total)))
        if migrate_database(database, settings, lambda done, total, doing: bar(total)(done, doing)):
            return f"Migrated the database {database}."
        return f"The database {database} {NEWER_SCHEMA if is_newer(database) else 'is up to date'}."


@click.command(cls=Command)
@click.argument("folder", type=_PATH)
def backup(folder: Path) -> None:
    """Copy a SQLite installation into a new folder. The service may keep running."""
    settings = current_settings()
    copy = back_up(settings, folder.expanduser())
    click.echo(f"Backed up to {copy.parent} ({copy.stat().st_size / 1e6:,.1f} MB).")
    if settings.secret_key:
        note("The backup opens only with your secret_key setting, which is not in it. Keep that safe too.")
    else:
        note("The backup holds the key to its secrets, so guard it as you guard data_dir.")


@click.command(cls=Command)
@click.argument("file", type=_PATH, required=False)
def move(file: Path | None) -> None:
    """Move a SQLite installation into PostgreSQL.

    Stop the service, set database_url, queue_url and secret_key to their new values, and run this command. FILE is the
    SQLite database, by default the one in data_dir.
    """
    from rich.console import Console
    from rich.progress import Progress

    settings = current_settings()
    if not settings.database.startswith("postgresql"):
        raise Misconfigured("Set database_url to the PostgreSQL database to move into, and secret_key with it.")
    source = (file or settings.data_dir / "webhooks.db").expanduser().absolute()
    bring_up_to_date(settings)
    with opened_runtime(settings) as runtime:
        runtime.queue.depth()  # This reports a wrong queue_url before any data is moved.
        with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("Copying and verifying", total=None)
            moved = moving.move(
                runtime.store, source, actor(), lambda done, total: bar.update(task, completed=done, total=total)
            )
        print_table(("TABLE", "ROWS"), [(table, f"{rows:,}") for table, rows in sorted(moved.rows.items())])
        click.echo(f"Moved and verified {counted(sum(moved.rows.values()), 'row')} into {runtime.store.database}.")
        note(f"The SQLite database is kept as {moved.old_file}. Start the web process and the workers now.")
        runtime.store.settings = runtime.store.settings_in_force()  # The stored settings were moved too.
        sweep(runtime.store)


@click.command(cls=Command)
@click.option("--key-stdin", is_flag=True, help="Read the new key from standard input.")
def rekey(key_stdin: bool) -> None:
    """Change secret_key, and keep the stored secrets readable.

    The command asks for the new key. If the current key was generated into data_dir, a new key is generated instead.
    """
    with opened_runtime() as runtime:
        settings = runtime.store.settings
        rekeying.rekey(runtime.store, _new_key(key_stdin, generate=not settings.secret_key), actor())
    if settings.secret_key:
        click.echo("The database now opens only with the new key. Set secret_key to it on every machine.")
    else:
        click.echo(f"The database now opens only with the new key, which is in {settings.data_dir / KEY_FILE}.")
    note("Running processes go on working; restart them when you can. Earlier backups still need the old key.")


def _new_key(from_stdin: bool, *, generate: bool) -> str:
    if from_stdin:
        return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    if generate:
        return new_secret_key()
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask for the new key; pipe it in with --key-stdin.")
    return click.prompt("New secret_key", hide_input=True, confirmation_prompt=True, err=True)
