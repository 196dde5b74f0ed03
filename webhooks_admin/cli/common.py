"""Helpers that all commands share: the `--config` option, error reporting, opening the database, and printing."""

import contextlib
import getpass
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from ..db.store import Actor, Transaction
from ..errors import Refused
from ..logs import configure_logging
from ..runtime import Runtime, open_runtime, subscribers
from ..settings import Settings, load_settings, log_warnings, read_section
from ..settings.profiles import log_kept_settings

_CONFIG = "webhooks_admin.config"
RECEIVER_PORT = 6544  # `listen` uses it by default, and `run` names it in its first steps.


def _remember_config(context: click.Context, _: click.Parameter, file: str | None) -> None:
    if file:
        context.meta[_CONFIG] = Path(file).expanduser().absolute()


class Command(click.Command):
    """A command that accepts `--config`, and reports a `Refused` error as one line with exit status 1."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        help = "An ini file with the settings. [default: WEBHOOKS_CONFIG, or none]"
        self.params.append(
            click.Option(["--config"], metavar="FILE", callback=_remember_config, expose_value=False, help=help)
        )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refused as refusal:
            raise click.ClickException(printable(refusal.detail)) from None


class Group(Command, click.Group):
    command_class = Command


def config_file() -> Path | None:
    """Return the file given with `--config`, or None. With None, settings are read from the file in WEBHOOKS_CONFIG."""
    return click.get_current_context().meta.get(_CONFIG)


def ini_section(name: str) -> dict[str, str]:
    return read_section(name, config_file())


def current_settings(*, warn: bool = True) -> Settings:
    settings = load_settings(config_file())
    configure_logging(settings)
    if warn:
        log_warnings(settings)
    return settings


@contextlib.contextmanager
def opened_runtime(settings: Settings | None = None) -> Iterator[Runtime]:
    with contextlib.closing(open_runtime(settings or current_settings())) as runtime:
        log_kept_settings(runtime.store.settings)
        subscribers.connect(runtime.store, ini_file=config_file())
        yield runtime


@contextlib.contextmanager
def reading() -> Iterator[Transaction]:
    with opened_runtime() as runtime, runtime.store.read() as tx:
        yield tx


@contextlib.contextmanager
def writing() -> Iterator[Transaction]:
    with opened_runtime() as runtime, runtime.store.write(actor()) as tx:
        yield tx


def actor() -> Actor:
    """Return the operating system's user, as the audit log records the person who runs a command."""
    try:
        return Actor("cli", printable(getpass.getuser()))
    except (KeyError, OSError):  # A container's user often has no name.
        return Actor("cli", f"uid {os.getuid()}")


def note(text: str) -> None:
    """Print a message for the user. It goes to stderr, so that stdout holds only output that scripts read."""
    click.echo(text, err=True)


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that untrusted text cannot control the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return the number with the right form of the noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_utc(instant: datetime) -> str:
    return instant.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. No row is wrapped or truncated, so that the output can be searched and copied."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
