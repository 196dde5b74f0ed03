"""The `enable`, `disable`, `pause`, `resume` and `retry-now` commands, which act on one endpoint."""

import click

from ..endpoints import lifecycle
from ..queue.missed import outage_start
from .common import Command, counted, in_utc, note, writing
from .obstacles import paused_message, why_nothing_is_sent

_endpoint = click.argument("endpoint_id", metavar="ENDPOINT")


@click.command(cls=Command)
@_endpoint
def enable(endpoint_id: str) -> None:
    """Enable a disabled endpoint. Deliveries that it missed are not resent."""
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
        note(paused_message(endpoint.id))


@click.command(cls=Command)
@_endpoint
def disable(endpoint_id: str) -> None:
    """Stop sending to an endpoint, and cancel its waiting deliveries."""
    with writing() as tx:
        endpoint = lifecycle.disable(tx, None, endpoint_id)
    click.echo(f"The endpoint {endpoint.id} is disabled. Its deliveries are cancelled, and can be redelivered later.")


@click.command(cls=Command)
@_endpoint
def pause(endpoint_id: str) -> None:
    """Stop sending to an endpoint, and keep its deliveries until it is resumed."""
    with writing() as tx:
        endpoint = lifecycle.pause(tx, None, endpoint_id)
    click.echo(f"The endpoint {endpoint.id} is paused. Its deliveries wait until it is resumed.")


@click.command(cls=Command)
@_endpoint
def resume(endpoint_id: str) -> None:
    """Resume a paused endpoint, and send the deliveries that have been waiting."""
    with writing() as tx:
        endpoint = lifecycle.resume(tx, None, endpoint_id)
        obstacle = why_nothing_is_sent(tx, endpoint.id)
    click.echo(f"The endpoint {endpoint.id} is resumed.")
    if not endpoint.enabled:
        note(f"It is still disabled; `webhooks-admin enable {endpoint.id}` lets it receive.")
    elif obstacle:
        note(obstacle)


@click.command("retry-now", cls=Command)
@_endpoint
def retry_now(endpoint_id: str) -> None:
    """Retry an endpoint's deliveries now, instead of at their scheduled times."""
    with writing() as tx:
        count = lifecycle.retry_now(tx, None, endpoint_id)
        obstacle = why_nothing_is_sent(tx, endpoint_id)
    click.echo(f"Made {counted(count, 'waiting delivery', 'waiting deliveries')} due.")
    if obstacle:
        note(obstacle)
