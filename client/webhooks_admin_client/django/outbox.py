"""Stores events in a Django application's database, so that they commit or roll back with its own changes.

In each function, `using` is the name of a database in the `DATABASES` setting.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Unpack

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction
from django.db.models.functions import Trim

from ..clients import Client
from ..inputs import MessageOptions, NewMessage
from ..outbox.relay import Relay
from ..outbox.table import SENDING, WAITING, Begin, Rows, add, require_supported
from .models import OutboxRow

__all__ = ["publish", "relay"]


def publish(
    tenant: str, event_type: str, payload: Any, *, using: str = DEFAULT_DB_ALIAS, **options: Unpack[MessageOptions]
) -> str:
    """Add an event to the current transaction, and return an idempotency key for `Client.list_messages`."""
    require_supported(connections[using].vendor)
    message = NewMessage(tenant, event_type, payload, **options)
    with transaction.atomic(using, savepoint=False):
        return add(_Rows(using), message)


def relay(client: Client, *, using: str = DEFAULT_DB_ALIAS) -> int:
    """Publish the waiting events, and return how many the service accepted.

    If this raises an error, no event is lost: the next call continues where this one stopped.
    """
    return Relay(transactions(using), client).run()


def transactions(using: str) -> Begin:
    """Return the function with which the relay and its command begin a transaction on the database `using`."""

    @contextmanager
    def begin() -> Iterator[Rows]:
        try:
            # `durable` refuses to run inside another transaction, whose events could still be rolled back.
            with transaction.atomic(using, durable=True):
                # The relay must see rows that were committed while it waited for a lock. A savepoint, which this is
                # inside Django's TestCase, cannot choose its level.
                if (connection := connections[using]).vendor == "postgresql" and not connection.savepoint_ids:
                    with connection.cursor() as cursor:
                        cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                yield _Rows(using)
        except Error:
            # Outside a web request Django does not replace a dead connection, so close it to force a reconnect.
            if not connections[using].in_atomic_block:
                connections[using].close()
            raise

    return begin


@dataclass
class _Rows:
    """Implements the `Rows` protocol with Django's ORM."""

    using: str

    def insert(self, values: Mapping[str, Any]) -> None:
        OutboxRow.objects.using(self.using).bulk_create([OutboxRow(**values)])

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        return list(self._matching(where).order_by("id").values_list(*columns, named=True)[:limit])

    def distinct(self, columns: Sequence[str], **where: Any) -> list[Any]:
        return list(self._matching(where).values_list(*columns).distinct())

    def next_waiting(self, limit: int) -> list[Any]:
        busy = self._matching({"state": SENDING}).values(name=Trim("tenant")).distinct()
        waiting = self._matching({"state": WAITING}).alias(name=Trim("tenant")).exclude(name__in=busy)
        return list(waiting.order_by("id").values_list("id", "tenant", "size", named=True)[:limit])

    def count(self, **where: Any) -> int:
        return self._matching(where).count()

    def update(self, values: Mapping[str, Any], **where: Any) -> int:
        return self._matching(where).update(**values)

    def delete(self, **where: Any) -> int:
        return self._matching(where).delete()[0]

    def _matching(self, where: Mapping[str, Any]) -> Any:
        lookups = {f"{name}__in" if isinstance(value, list) else name: value for name, value in where.items()}
        return OutboxRow.objects.using(self.using).filter(**lookups)
