"""What the outbox needs from an ORM, and the writes that it builds from that."""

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
    """The outbox's table within one transaction. In `where`, a list stands for any of its values."""

    def insert(self, values: Mapping[str, Any]) -> None: ...

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        """Named tuples, in the order of their ids."""

    def any(self, **where: Any) -> bool: ...

    def count(self, **where: Any) -> int: ...

    def update(self, values: Mapping[str, Any], **where: Any) -> int: ...

    def delete(self, **where: Any) -> int: ...


Begin = Callable[[], AbstractContextManager[Rows]]


def require_supported(database: str) -> None:
    """Refuse a database, named as its ORM names it, on which `lock` and the table's columns do not do their job.

    On MySQL and MariaDB, for one, writers of one ordering key deadlock, which rolls back the application's own changes.
    """
    if database.lower() not in ("postgresql", "sqlite"):
        raise WebhooksError(
            f"The outbox works on PostgreSQL and SQLite, not on {database}. "
            "Call the client's publish after your transaction has committed."
        )


def add(rows: Rows, message: NewMessage) -> str:
    """Returns the message's idempotency key."""
    if ordering_key := (message.ordering_key or "").strip():
        # Ids are drawn at the insert, not at the commit. While a key's writers take turns, the two orders are one.
        lock(rows, message.tenant.strip(), ordering_key)
    row = _row(message)
    rows.insert(row)
    return row["idempotency_key"]


def lock(rows: Rows, *name: str) -> None:
    """Wait for any other transaction that holds this name, and hold it until this one ends.

    A unique index makes a second insert of a value wait for the first one's transaction, even if that has deleted its
    row again. Unlike PostgreSQL's advisory locks, this needs no SQL of one database, and a transaction can hold any
    number of them.
    """
    digest = sha256(encode(name)).hexdigest()
    rows.insert(_row(NewMessage("", "", None)) | {"state": "lock", "lock_name": digest})
    rows.delete(lock_name=digest)


def retry_refused(begin: Begin, ids: Sequence[int] = ()) -> int:
    """Let these refused rows wait again, or all of them."""
    with begin() as rows:
        return rows.update({"state": WAITING, "refusal": None}, state=REFUSED, **({"id": list(ids)} if ids else {}))


def _row(message: NewMessage) -> dict[str, Any]:
    return {
        "created_at": int(time.time()),  # not a timestamp column, which Django and SQLite each read in their own zone
        "state": WAITING,
        "tenant": message.tenant,
        "event_type": message.event_type,
        "payload": message.body,
        "size": len(message.body),
        "tags": message.tags,
        "ordering_key": message.ordering_key,
        "idempotency_key": key_or_new(message.idempotency_key),
        "traceparent": message.traceparent,
    }
