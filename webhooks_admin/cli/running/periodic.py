"""The `retry` and `prune` commands. Each runs, once, a task that workers otherwise run on a schedule."""

import click

from ...db.shared_settings import AWAITS_WEB_PROCESS
from ...engine.sweep import sweep
from ...retention import pruning
from ..common import Command, counted, note, opened_runtime


@click.command(cls=Command)
def retry() -> None:
    """Queue due deliveries and replace lost jobs, as workers do every minute."""
    with opened_runtime() as runtime:
        # Fail if the queue is down. The sweep would otherwise report jobs as queued that exist only in this process's
        # memory.
        runtime.queue.depth()
        swept = sweep(runtime.store)
    click.echo(
        f"Dispatched the due deliveries of {counted(swept.dispatched, 'endpoint')}, "
        f"requeued {counted(swept.requeued, 'late job')}, "
        f"took back {counted(swept.lost, 'expired claim')} "
        f"and resumed {counted(swept.resumed, 'bulk redelivery', 'bulk redeliveries')}."
    )
    if swept.not_pulled:
        click.echo(f"Failed {counted(swept.not_pulled, 'delivery', 'deliveries')} that nobody pulled in time.")


@click.command(cls=Command)
def prune() -> None:
    """Remove old payloads and history, as workers do every ten minutes."""
    with opened_runtime() as runtime:
        removed = pruning.prune(runtime.store)
        if runtime.store.shared_settings().awaits_web_process:
            note(AWAITS_WEB_PROCESS)
    click.echo(
        f"Removed {counted(removed['payloads'], 'payload')}, {counted(removed['messages'], 'whole message')} "
        f"and {counted(removed['other'], 'other row')}."
    )
