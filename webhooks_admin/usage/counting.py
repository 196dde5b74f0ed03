"""Inserts usage entries. This takes no lock that another transaction could wait for, and adds no round trip."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from sqlalchemy import bindparam, insert

from ..db.models import UsageEntry
from ..db.pipeline import Statement
from ..db.store import Transaction
from ..values.names import SYSTEM_TENANT
from ..values.times import DAY, EPOCH, MICROSECOND
from .entries import Share

_DAY_IN_MICROS, _FIRST_DAY = DAY // MICROSECOND, EPOCH.toordinal()
_INSERT: Statement[None] = Statement(
    insert(UsageEntry).values({column: bindparam(column.name) for column in UsageEntry.__table__.c})
)

# For each day, counted from 1970: the id of its first message or attempt, and its shares by tenant.
_Entries = dict[int, tuple[str, dict[str, Share]]]


def count_messages(tx: Transaction, messages: Iterable[tuple[str, str, datetime, int]]) -> None:
    """Count new messages. Each is given as its id, its tenant, its time in UTC and the size of its payload."""
    entries: _Entries = {}
    for message_id, tenant, created_at, size in messages:
        share = _share_of(entries, message_id, tenant, created_at.toordinal() - _FIRST_DAY)
        share.messages += 1
        share.payload_bytes += size
    _insert(tx, entries)


def count_attempts(tx: Transaction, attempts: Iterable[tuple[str, str, int]]) -> None:
    """Count new attempts, except those of alerts. Each is given as its id, its tenant and its start in microseconds."""
    entries: _Entries = {}
    for attempt_id, tenant, started_at in attempts:
        if tenant != SYSTEM_TENANT:
            _share_of(entries, attempt_id, tenant, started_at // _DAY_IN_MICROS).attempts += 1
    _insert(tx, entries)


def _share_of(entries: _Entries, row_id: str, tenant: str, day: int) -> Share:
    _, shares = entries.get(day) or entries.setdefault(day, (row_id, {}))
    return shares.get(tenant) or shares.setdefault(tenant, Share(tenant))


def _insert(tx: Transaction, entries: _Entries) -> None:
    for day, (entry_id, shares) in entries.items():
        encoded = msgspec.json.encode(list(shares.values())).decode()
        tx.send(_INSERT, {"id": entry_id, "day": EPOCH + DAY * day, "size": len(shares), "shares": encoded})
