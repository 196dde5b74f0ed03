"""The commands that set, list and lift freezes."""

import click

from ...incidents import freezes
from ...incidents.selector import Selector
from ...installation.workers import live_workers
from ..common import Command, in_utc, note, print_table, printable, reading, writing
from ..obstacles import no_worker_message
from . import selecting


@click.command(cls=Command)
@selecting.options
@click.option("--reason", default="", help="Why sending is frozen. Operators see the reason, and customers do not.")
def freeze(tenant: str | None, event_type: str | None, tag: str | None, reason: str) -> None:
    """Stop sending the selected messages, or all messages, and print the freeze's id.

    The deliveries wait until you run `unfreeze`, and so do those of messages that are published later. Tests and alerts
    are still sent.
    """
    with writing() as tx:
        row = freezes.freeze(tx, Selector(tenant, event_type, tag), reason)
    note(printable(f"Sending is frozen for {Selector.of(row)}, until `webhooks-admin unfreeze {row.id}`."))
    click.echo(row.id)


@click.command("freezes", cls=Command)
def list_freezes() -> None:
    """List the freezes in force, with the number of deliveries that each one holds."""
    with reading() as tx:
        rows = [
            (
                row.id,
                str(Selector.of(row)),
                str(held.deliveries) + "+" * held.capped,
                in_utc(row.created_at),
                row.created_by,
                row.reason,
            )
            for row in freezes.in_force(tx)
            for held in [freezes.count_waiting(tx, row.id)]
        ]
    print_table(("ID", "SELECTS", "WAITING", "SINCE", "BY", "REASON"), rows)


@click.command(cls=Command)
@click.argument("freeze_id", metavar="ID")
def unfreeze(freeze_id: str) -> None:
    """Lift a freeze, so that the deliveries that waited are sent.

    Retract the wrong messages first. A delivery that another freeze selects keeps waiting.
    """
    with writing() as tx:
        lifted = freezes.lift(tx, freeze_id)
        others = [row.id for row in freezes.in_force(tx)]
        obstacle = None if live_workers(tx) else no_worker_message(tx)
    click.echo(printable(f"Lifted the freeze of {Selector.of(lifted)}."))
    if others:
        note(f"Still in force: {', '.join(others)}.")
    if obstacle:
        note(obstacle)
