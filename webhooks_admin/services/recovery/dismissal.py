"""The decision not to resend what was missed."""

from ...scheduling import backlog_changes
from ...storage.store import Transaction
from ..access import audit
from ..lookup import find_endpoint


def dismiss(tx: Transaction, endpoint_id: str | None) -> None:
    """Of one endpoint, or of all. It changes only what the overview lists: a redelivery still takes them."""
    endpoint = find_endpoint(tx, None, endpoint_id) if endpoint_id else None
    if backlog_changes.dismiss_missed(tx, endpoint.id if endpoint else None):
        audit.record(tx, "missed_deliveries.dismissed", "" if endpoint else "of every endpoint", endpoint=endpoint)
