"""What every command shares: `--config`, refusals, the runtime, and printing."""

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


def _remember_config(context: click.Context, _: click.Parameter, file: str | None) -> None:
    if file:
        context.meta[_CONFIG] = Path(file).expanduser().absolute()


class Command(click.Command):
    """Takes `--config`, and turns a refusal into one sentence and exit status 1."""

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
    """The one given with `--config`. Without it, the settings fall back on WEBHOOKS_CONFIG."""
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
    try:
        return Actor("cli", printable(getpass.getuser()))
    except (KeyError, OSError):  # a container's user often has no name
        return Actor("cli", f"uid {os.getuid()}")


def note(text: str) -> None:
    """For the person at the terminal; stdout is kept for what a script would read."""
    click.echo(text, err=True)


def printable(text: str) -> str:
    """Somebody else's text as one line that cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_utc(instant: datetime) -> str:
    return instant.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """One line a row and nothing cut short, so that `grep` and copying work."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
