"""`enable`, `disable`, `pause`, `resume` and `retry-now`."""

import click

from ..db.lookup import find
from ..db.models import Endpoint
from ..db.store import Transaction
from ..endpoints import lifecycle
from ..installation.workers import live_workers, stored_worker_command
from ..queue.missed import outage_start
from ..settings.worker_command import worker_command
from .common import Command, config_file, counted, in_utc, note, writing

_endpoint = click.argument("endpoint_id", metavar="ENDPOINT")


@click.command(cls=Command)
@_endpoint
def enable(endpoint_id: str) -> None:
    """Let a disabled endpoint receive again. Resends nothing."""
    with writing() as tx:
        endpoint = lifecycle.enable(tx, None, endpoint_id)
        since = outage_start(tx, endpoint.id)
    click.echo(f"The endpoint {endpoint.id} is enabled.")
    if since:
        note(
            "Nothing was resent. To send what it missed:\n"
            f"  webhooks-admin redeliver --endpoint {endpoint.id} --since '{in_utc(since)}' --cancelled"
        )
    if endpoint.paused:
        note(_still_paused(endpoint.id))


@click.command(cls=Command)
@_endpoint
def disable(endpoint_id: str) -> None:
    """Stop sending to an endpoint and cancel what waits for it."""
    with writing() as tx:
        endpoint = lifecycle.disable(tx, None, endpoint_id)
    click.echo(f"The endpoint {endpoint.id} is disabled. Its deliveries are cancelled, and can be redelivered later.")


@click.command(cls=Command)
@_endpoint
def pause(endpoint_id: str) -> None:
    """Hold an endpoint's deliveries back without cancelling them."""
    with writing() as tx:
        endpoint = lifecycle.pause(tx, None, endpoint_id)
    click.echo(f"The endpoint {endpoint.id} is paused. Its deliveries wait until it is resumed.")


@click.command(cls=Command)
@_endpoint
def resume(endpoint_id: str) -> None:
    """Send what waited while an endpoint was paused."""
    with writing() as tx:
        endpoint = lifecycle.resume(tx, None, endpoint_id)
        hindrance = why_nothing_is_sent(tx, endpoint.id)
    click.echo(f"The endpoint {endpoint.id} is resumed.")
    if not endpoint.enabled:
        note(f"It is still disabled; `webhooks-admin enable {endpoint.id}` lets it receive.")
    elif hindrance:
        note(hindrance)


@click.command("retry-now", cls=Command)
@_endpoint
def retry_now(endpoint_id: str) -> None:
    """Make an endpoint's retrying deliveries due at once."""
    with writing() as tx:
        count = lifecycle.retry_now(tx, None, endpoint_id)
        hindrance = why_nothing_is_sent(tx, endpoint_id)
    click.echo(f"Made {counted(count, 'retrying delivery', 'retrying deliveries')} due.")
    if hindrance:
        note(hindrance)


def no_worker(tx: Transaction) -> str:
    return f"No worker is alive, so nothing is sent until you start one: {worker_line(tx)}"


def worker_line(tx: Transaction) -> str:
    """With the web's settings, since this command may have found the database without them."""
    return stored_worker_command(tx) or worker_command(tx.store.own_settings, config_file())


def why_nothing_is_sent(tx: Transaction, endpoint_id: str) -> str | None:
    """What keeps the due deliveries of an enabled endpoint from going out, if anything."""
    if not live_workers(tx):
        return no_worker(tx)
    endpoint = find(tx, Endpoint, None, endpoint_id)
    return _still_paused(endpoint.id) if endpoint.paused else None


def _still_paused(endpoint_id: str) -> str:
    return f"The endpoint is paused, so nothing is sent until `webhooks-admin resume {endpoint_id}`."
