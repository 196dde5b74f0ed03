"""The options with which `freeze` and `retract` select messages."""

import click

from ..recovery.bulk import Function

_HELP = {
    "--tenant": "Only this tenant's messages. [default: all]",
    "--event-type": "Only this event type, or a pattern such as 'invoice.*'.",
    "--tag": "Only messages with this tag.",
}


def options(command: Function) -> Function:
    """Add `--tenant`, `--event-type` and `--tag` to a command."""
    for name, text in reversed(_HELP.items()):
        command = click.option(name, multiple=True, callback=_only_value, help=text)(command)
    return command


def _only_value(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Refuse a repeated option. Click would keep the last value, and the user would believe that both are selected."""
    if len(set(values)) > 1:
        raise click.BadParameter("it takes one value. Run the command once for each.")
    return values[0] if values else None
