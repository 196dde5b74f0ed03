"""The chunked job that adds usage entries to the daily totals and deletes them, both in one transaction."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import BigInteger, delete, select, type_coerce

from .. import chunked
from ..db.models import DailyUsage, UsageEntry
from ..db.pipeline import Statement
from ..db.sql import Keys, Query, Rows, first_rows
from ..db.store import Store, Transaction
from ..tenants.registry import being_erased
from .entries import Share, for_each_share

CHUNK = 2000  # shares


class _Total(Share):
    day: int = 0


_IDS, _TOTALS, _DECODER = Keys("ids"), Rows("totals", _Total), msgspec.json.Decoder(list[_Total])
_taken = delete(UsageEntry).where(_IDS.contains(UsageEntry.id))
_TAKE = Statement(
    _taken.returning(type_coerce(UsageEntry.day, BigInteger), UsageEntry.shares),
    lambda day, shares: (day, _DECODER.decode(shares)),
)
_ADD: Statement[None] = Statement(
    lambda dialect: _TOTALS.add_to(dialect, DailyUsage, "messages", "payload_bytes", "attempts")
)


def find_chunk(store: Store, subject: str, cursor: str) -> chunked.Chunk | None:
    """Return the next chunk of entries to fold. An entry that is committed behind `cursor` waits for the next run."""
    with store.read() as tx:
        ids, is_full = _first_chunk(tx, select().where(UsageEntry.id > cursor))

    def write(tx: Transaction) -> bool:
        fold(tx, ids)
        return is_full

    return chunked.Chunk(write, ids[-1], rest=1) if ids else None


def next_entries_of(tx: Transaction, tenant: str) -> list[str]:
    """Return the ids of a chunk of the entries in which the tenant has a share."""
    return _first_chunk(tx, for_each_share(select(), tenant))[0]


def _first_chunk(tx: Transaction, entries: Query) -> tuple[list[str], bool]:
    """Return the ids of the first entries, until they hold `CHUNK` shares, and whether they hold that many."""
    sizes = entries.add_columns(UsageEntry.id, UsageEntry.size).order_by(UsageEntry.id)
    ids, shares = [], 0
    for entry_id, size in tx.execute(first_rows(sizes, CHUNK)).all():
        ids.append(entry_id)
        if (shares := shares + size) >= CHUNK:
            break
    return ids, shares >= CHUNK


def fold(tx: Transaction, entry_ids: Sequence[str]) -> None:
    """Fold those of the entries that still exist. The shares of tenants that are being erased are dropped."""
    tx.store.database.lock_name(tx.connection, "fold usage")  # Two folds at once could deadlock.
    totals: dict[tuple[str, int], _Total] = {}
    for day, shares in tx.send(_TAKE, _IDS.of(entry_ids)).rows:
        for share in shares:
            share.day = day
            if (total := totals.setdefault((share.tenant, day), share)) is not share:
                total.messages += share.messages
                total.payload_bytes += share.payload_bytes
                total.attempts += share.attempts
    erased = being_erased(tx, {tenant for tenant, _ in totals})
    tx.send(_ADD, _TOTALS.bind([total for total in totals.values() if total.tenant not in erased]))
