"""Messages that tell the user why queued deliveries are not being sent: no worker runs, or the endpoint is paused."""

from ..db.lookup import find
from ..db.models import Endpoint
from ..db.store import Transaction
from ..installation.workers import live_workers, stored_worker_command
from ..settings.worker_command import worker_command
from .common import config_file


def no_worker_message(tx: Transaction) -> str:
    return f"No worker is alive, so nothing is sent until you start one: {_command_to_start_worker(tx)}"


def _command_to_start_worker(tx: Transaction) -> str:
    """Return the shell command that starts a worker for this installation.

    The command that the web process stored is preferred, because this process may have been given only the database's
    address and none of the other settings.
    """
    return stored_worker_command(tx) or worker_command(tx.store.own_settings, config_file())


def why_nothing_is_sent(tx: Transaction, endpoint_id: str) -> str | None:
    """Return a message if no worker is running or the endpoint is paused, and otherwise None."""
    if not live_workers(tx):
        return no_worker_message(tx)
    endpoint = find(tx, Endpoint, None, endpoint_id)
    return paused_message(endpoint.id) if endpoint.paused else None


def paused_message(endpoint_id: str) -> str:
    return f"The endpoint is paused, so nothing is sent until `webhooks-admin resume {endpoint_id}`."
