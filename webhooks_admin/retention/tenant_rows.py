"""Finds and deletes the rows that belong to a tenant, in every table.

A row belongs to the tenant if its `tenant` column names the tenant, or if its `endpoint_id` or `message_id` names one
of the tenant's endpoints or messages. The tables are found from the schema, so a new table needs no entry here.
"""

from collections.abc import Iterable
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from sqlalchemy import Select, Table, delete, func, literal, select, tuple_

from ..db.models import Base, FinishedDelivery, Payload, QueuedDelivery
from ..db.sql import Keys, one_of
from ..db.store import Transaction
from ..queue import transitions
from ..queue.unfinished import newest_unfinished

CHUNK = 500
_BYTES_PER_CHUNK = 4 << 20
_MOST_COUNTED = 3_000_000  # `estimate` gives up if one table has this many rows

# The audit log actions for an erasure that is in progress and for an erasure that has finished.
STARTED, ERASED = "tenant.erasure_started", "tenant.erased"

_VALUES = Keys("values")
_ENDPOINTS, _MESSAGES, _QUEUE = (Base.metadata.tables[name] for name in ("endpoints", "messages", "queue"))
_DELIVERIES: dict[str, Any] = {"queue": QueuedDelivery, "deliveries": FinishedDelivery}


def _is_indexed(table: Table) -> bool:
    """Return whether the table has an index or a primary key that starts with the `tenant` column."""
    firsts = [index.expressions[0] for index in table.indexes] + [table.primary_key.columns[0]]
    return any(first is table.c.tenant for first in firsts)


_CHILDREN_FIRST = [table for table in reversed(Base.metadata.sorted_tables) if table.name != "erasures"]
# For each parent table, the columns of other tables that hold its ids. Rows that refer to a chunk of the parent's rows
# are deleted before that chunk.
_DEPENDENTS = {
    _ENDPOINTS: [
        table.c.endpoint_id for table in _CHILDREN_FIRST if "endpoint_id" in table.c and "tenant" not in table.c
    ],
    _MESSAGES: [table.c.message_id for table in _CHILDREN_FIRST if "message_id" in table.primary_key.columns],
}
for _subjects in ("endpoints", "redeliveries", "recoveries", "retractions"):
    _DEPENDENTS.setdefault(Base.metadata.tables[_subjects], []).append(Base.metadata.tables["chunked_jobs"].c.subject)
# The order of deletion. The queue comes first. Messages and endpoints come last, because other rows refer to them
# without a foreign key.
TABLES = sorted(
    (table for table in _CHILDREN_FIRST if "tenant" in table.c and "message_id" not in table.primary_key.columns),
    key=lambda table: {_QUEUE: -1, _MESSAGES: 1, _ENDPOINTS: 2}.get(table, 0),
)


class Place(NamedTuple):
    """A position in the search through `TABLES`: the current table, and the last key that was handled in it."""

    table_name: str = ""
    cursor: str = ""


class Chunk(NamedTuple):
    """Rows to delete: up to `CHUNK` rows whose `column` holds one of `values`. `next` is where to continue."""

    column: Any
    values: list[str]
    next: Place


def next_chunk(tx: Transaction, tenant: str, place: Place) -> Chunk | None:
    """Return the next rows of the tenant to delete, searching from `place`, or None if no row is left.

    The search may scan a whole table that has no index on `tenant`, so call it in a read transaction.
    """
    names = [table.name for table in TABLES]
    for table in TABLES[names.index(place.table_name) if place.table_name in names else 0 :]:
        place = place if place.table_name == table.name else Place(table.name)
        if table is _QUEUE:
            if keys := newest_unfinished(tx, [QueuedDelivery.tenant == tenant], CHUNK, tenant=tenant, any_will_do=True):
                return Chunk(table.c.id, keys, place)
        elif len(table.primary_key) > 1:
            if _has_any(tx, table.c.tenant, [tenant]):
                return Chunk(table.c.tenant, [tenant], place)
        elif keys := next_keys(tx, table, tenant, place.cursor):
            for dependent in _DEPENDENTS.get(table, ()):
                if _has_any(tx, dependent, keys):
                    return Chunk(dependent, keys, place)
            # Leave a table after its last rows. If a row were added before each step, as an operator's open page can
            # do to the audit log, the search would otherwise never get past it. The final check finds such rows.
            is_done = len(keys) < CHUNK and table not in (_MESSAGES, _ENDPOINTS)
            following = Place(names[names.index(table.name) + 1]) if is_done else Place(table.name, keys[-1])
            return Chunk(table.primary_key.columns[0], keys, following)
    return None


def next_keys(tx: Transaction, table: Table, tenant: str, cursor: str) -> list[str]:
    """Return the primary keys of up to `CHUNK` of the tenant's rows after `cursor`.

    For messages with large payloads it returns fewer keys, to limit the bytes that one transaction deletes.
    """
    key = table.primary_key.columns[0]
    of_payload = select(Payload.size).where(Payload.message_id == key).scalar_subquery()
    size = func.coalesce(of_payload, 0) if table is _MESSAGES else literal(0)
    rows = tx.execute(_in_order(table, tenant, cursor).with_only_columns(key, size).limit(CHUNK)).all()
    fitting = takewhile(lambda total: total <= _BYTES_PER_CHUNK, accumulate(size for _, size in rows))
    return [key for key, _ in rows[: max(1, len(list(fitting)))]]


def remove(tx: Transaction, chunk: Chunk) -> int:
    """Delete the chunk's rows, and return how many were deleted.

    Rows that another transaction has locked are skipped and found again later, so this never waits or deadlocks.
    """
    table: Table = chunk.column.table
    key = list(table.primary_key)
    free = select(*key).where(_VALUES.contains(chunk.column)).limit(CHUNK).with_for_update(skip_locked=True)
    if table.name in _DELIVERIES:
        return transitions.remove(
            tx, _DELIVERIES[table.name], tx.execute(free, _VALUES.of(chunk.values)).scalars().all()
        )
    among = one_of(key[0], free.correlate(None)) if len(key) == 1 else tuple_(*key).in_(free.correlate(None))
    return tx.execute(delete(table).where(among), _VALUES.of(chunk.values)).rowcount


def estimate(tx: Transaction, tenant: str) -> int | None:
    """Return the number of the tenant's rows in the tables that can be large, or None if they are too many to count."""
    counts = [
        tx.execute(
            select(func.count()).select_from(_in_order(table, tenant, "").limit(_MOST_COUNTED).subquery())
        ).scalar_one()
        for table in TABLES
        if _is_indexed(table)
    ]
    return None if _MOST_COUNTED in counts else sum(counts)


def _in_order(table: Table, tenant: str, cursor: str) -> Select[Any]:
    # The condition is a range and not `tenant = …`. With an equality, PostgreSQL scans the rows of all tenants whenever
    # it estimates that this tenant has many.
    order = (table.c.tenant, table.primary_key.columns[0])
    query = select(order[1]).where(tuple_(*order) > (tenant, cursor), table.c.tenant <= tenant).order_by(*order)
    return query.where(table.c.action.not_in([STARTED, ERASED])) if table.name == "audit_entries" else query


def _has_any(tx: Transaction, column: Any, values: Iterable[str]) -> bool:
    return tx.execute(select(column).where(_VALUES.contains(column)).limit(1), _VALUES.of(values)).first() is not None
