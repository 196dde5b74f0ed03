"""Finds a message's deliveries, in the queue and in the history.

A delivery's id begins with the same microsecond as its message's id, so they are one short stretch of the primary key.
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
    """The condition for the deliveries of the message whose id has this text. Run it for one message at a time."""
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
    """These columns, of up to `each` deliveries of a message in a table and `most` in all.

    One statement reads both tables, so a delivery that is moving from one to the other is found exactly once.
    """
    return tx.execute(_query(tx.dialect, columns, tables, each, most), _MESSAGES.of(message_ids)).all()


def count_by_status(tx: Transaction, message_ids: Iterable[str]) -> dict[tuple[str, str], int]:
    """By message id and status."""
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
