"""The decision not to resend what was missed."""

from .. import chunked
from ..access import audit
from ..db.lookup import find_endpoint
from ..db.store import Store, Transaction
from ..queue import backlog_changes, transitions
from ..values.times import from_micros, to_micros


def dismiss(tx: Transaction, endpoint_id: str | None) -> None:
    """Of one endpoint, or of all. It changes only what the overview lists: a redelivery still takes them."""
    endpoint = find_endpoint(tx, None, endpoint_id) if endpoint_id else None
    if dismiss_missed(tx, endpoint.id if endpoint else ""):
        audit.record(tx, "missed_deliveries.dismissed", "" if endpoint else "of every endpoint", endpoint=endpoint)


def dismiss_missed(tx: Transaction, endpoint_id: str) -> bool:
    """Returns whether there were any. The caller's `with` block ends only when all are dismissed."""
    dismissed = transitions.dismiss_some(tx, endpoint_id, tx.now, backlog_changes.CHUNK)
    if dismissed == backlog_changes.CHUNK:
        chunked.start_and_wait(tx, chunked.Kind.DISMISS, endpoint_id, find_chunk, cursor=str(to_micros(tx.now)))
    return dismissed > 0


def find_chunk(store: Store, endpoint_id: str, cursor: str) -> chunked.Chunk:
    """The cursor is the instant of the decision. Later deliveries are not dismissed."""
    before, size = from_micros(int(cursor)), backlog_changes.CHUNK
    return chunked.Chunk(lambda tx: transitions.dismiss_some(tx, endpoint_id, before, size) == size, cursor)
