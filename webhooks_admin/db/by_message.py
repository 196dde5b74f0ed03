"""Finds the deliveries of a message, in the queue table and in the history table.

A delivery's id begins with the same timestamp as its message's id. The deliveries of one message are therefore a short
range of the primary key, and need no index of their own.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Row, Text, and_, func, literal_column, select, union_all

from .models import FinishedDelivery, QueuedDelivery
from .sql import Keys, Query, for_each, stored_like
from .store import Transaction

Table = type[QueuedDelivery | FinishedDelivery]
BOTH_TABLES: tuple[Table, ...] = (QueuedDelivery, FinishedDelivery)

_MESSAGES = Keys("messages")


def of_message(table: Table, message_id: ColumnElement[str]) -> ColumnElement[bool]:
    """Return the condition that selects the deliveries of one message. `message_id` is the id's text in SQL.

    The primary key is used only if the query runs for one message at a time, for example through `for_each`.
    """
    start = literal_column("'dlv_'", Text) + func.substr(message_id, 5, 13, type_=Text)
    first, last = (stored_like(table.id, start + literal_column(f"'{digit * 19}'", Text)) for digit in "0f")
    return and_(table.id.between(first, last), table.message_id == stored_like(table.message_id, message_id))


def deliveries_of(
    tx: Transaction,
    message_ids: Iterable[str],
    *columns: str,
    tables: tuple[Table, ...] = BOTH_TABLES,
    each: int | None = None,
    most: int | None = None,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the named columns of the deliveries of these messages.

    `each` limits the rows per message and table, and `most` limits the total. One statement reads all `tables`, so a
    delivery that is moving between the queue and the history is found exactly once.
    """
    return tx.execute(_query(tx.dialect, columns, tables, each, most), _MESSAGES.of(message_ids)).all()


def count_by_status(tx: Transaction, message_ids: Iterable[str]) -> dict[tuple[str, str], int]:
    """Return the number of deliveries for each pair of message id and status."""
    rows = _query(tx.dialect, ("message_id", "status"), BOTH_TABLES, None, None).subquery().c
    counts = select(rows.message_id, rows.status, func.count()).group_by(rows.message_id, rows.status)
    return {(message_id, status): count for message_id, status, count in tx.execute(counts, _MESSAGES.of(message_ids))}


@cache
def _query(
    dialect: str, columns: tuple[str, ...], tables: tuple[Table, ...], each: int | None, most: int | None
) -> Query:
    queries = []
    for table in tables:
        own = select(*(table.__table__.c[name] for name in columns)).where(of_message(table, _MESSAGES["key"]))
        queries.append(for_each(dialect, _MESSAGES.table, own.limit(each), table.id))
    return select(union_all(*queries).subquery()).limit(most)
