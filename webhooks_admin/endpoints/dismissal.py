"""Dismisses missed deliveries, which records an operator's decision not to resend them.

Dismissing only removes the deliveries from the overview's list. They can still be redelivered.
"""

from .. import chunked
from ..access import audit
from ..db.lookup import find_endpoint
from ..db.store import Store, Transaction
from ..queue import backlog_changes, transitions
from ..values.times import from_micros, to_micros


def dismiss(tx: Transaction, endpoint_id: str | None) -> None:
    """Dismiss the missed deliveries of one endpoint, or of all endpoints if `endpoint_id` is None, and audit it."""
    endpoint = find_endpoint(tx, None, endpoint_id) if endpoint_id else None
    if dismiss_missed(tx, endpoint.id if endpoint else ""):
        audit.record(tx, "missed_deliveries.dismissed", "" if endpoint else "of every endpoint", endpoint=endpoint)


def dismiss_missed(tx: Transaction, endpoint_id: str) -> bool:
    """Dismiss the missed deliveries of an endpoint, and return whether there were any.

    An empty `endpoint_id` means every endpoint. The first chunk is dismissed in `tx`. Further chunks follow after the
    commit, before the caller's `with` block returns.
    """
    dismissed = transitions.dismiss_some(tx, endpoint_id, tx.now, backlog_changes.CHUNK)
    if dismissed == backlog_changes.CHUNK:
        chunked.start_and_wait(tx, chunked.Kind.DISMISS, endpoint_id, find_chunk, cursor=str(to_micros(tx.now)))
    return dismissed > 0


def find_chunk(store: Store, endpoint_id: str, cursor: str) -> chunked.Chunk:
    """Return the next chunk of a dismissal, for the runner in `chunked`.

    `cursor` holds the time of the dismissal in microseconds. Deliveries that were created later are not dismissed.
    """
    before, size = from_micros(int(cursor)), backlog_changes.CHUNK
    return chunked.Chunk(lambda tx: transitions.dismiss_some(tx, endpoint_id, before, size) == size, cursor)
