"""Defines the queries that the outbox needs from an ORM, and uses them to add rows and to take locks."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import Any, Protocol

from ..calls import key_or_new
from ..encoding import encode
from ..errors import WebhooksError
from ..inputs import NewMessage

TABLE_NAME = "webhooks_outbox"
WAITING, SENDING, REFUSED = "waiting", "sending", "refused"


class Rows(Protocol):
    """Queries on the outbox's table, inside one transaction.

    Each keyword in `where` names a column and the value that it must have. A list matches any of its values.
    """

    def insert(self, values: Mapping[str, Any]) -> None: ...

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        """Return the matching rows as named tuples, ordered by id."""

    def distinct(self, columns: Sequence[str], **where: Any) -> list[Any]:
        """Return each combination of these columns' values once, in no particular order."""

    def next_waiting(self, limit: int) -> list[Any]:
        """Return `id`, `tenant` and `size` of the oldest `waiting` rows, skipping tenants that have `sending` rows."""

    def count(self, **where: Any) -> int: ...

    def update(self, values: Mapping[str, Any], **where: Any) -> int: ...

    def delete(self, **where: Any) -> int: ...


# A function that begins a transaction on the outbox's database.
Begin = Callable[[], AbstractContextManager[Rows]]


def require_supported(database: str) -> None:
    """Raise an error unless `database`, which is the ORM's name for the kind of database, is PostgreSQL or SQLite.

    Other databases are refused because `lock` is not safe there. On MySQL and MariaDB, for example, transactions that
    use the same ordering key deadlock, which rolls back the application's own changes.
    """
    if database.lower() not in ("postgresql", "sqlite"):
        raise WebhooksError(
            f"The outbox works on PostgreSQL and SQLite, not on {database}. "
            "Call the client's publish after your transaction has committed."
        )


def add(rows: Rows, message: NewMessage) -> str:
    """Add a row for the message, and return the message's idempotency key."""
    if ordering_key := (message.ordering_key or "").strip():
        # The relay sends rows in the order of their ids, and a row gets its id when it is inserted, not when it is
        # committed. Letting only one transaction at a time use an ordering key makes the two orders the same.
        lock(rows, message.tenant.strip(), ordering_key)
    row = _row(message)
    rows.insert(row)
    return row["idempotency_key"]


def lock(rows: Rows, *name: str) -> None:
    """Take the lock with this name until the current transaction ends, waiting if another transaction holds it.

    The lock is a row that is inserted and deleted at once. A unique index makes a second insert of the same name wait
    until the first transaction ends, even though the row has been deleted. Unlike PostgreSQL's advisory locks, this
    works on both databases, and a transaction can hold any number of these locks.
    """
    digest = sha256(encode(name)).hexdigest()
    rows.insert(_row(NewMessage("", "", None)) | {"state": "lock", "lock_name": digest})
    rows.delete(lock_name=digest)


def retry_refused(begin: Begin, ids: Sequence[int] = ()) -> int:
    """Make the refused rows with these ids `waiting` again, and return their number. No ids means all refused rows."""
    with begin() as rows:
        return rows.update({"state": WAITING, "refusal": None}, state=REFUSED, **({"id": list(ids)} if ids else {}))


def _row(message: NewMessage) -> dict[str, Any]:
    return {
        # This is Unix time, because Django and SQLite would read a timestamp column in different time zones.
        "created_at": int(time.time()),
        "state": WAITING,
        "tenant": message.tenant.strip(),
        "event_type": message.event_type,
        "payload": message.body,
        "size": len(message.body),
        "tags": message.tags,
        "ordering_key": message.ordering_key,
        "idempotency_key": key_or_new(message.idempotency_key),
        "traceparent": message.traceparent,
    }
