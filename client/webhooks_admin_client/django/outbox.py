"""Events that commit or roll back with the application's own changes. `using` names one of its `DATABASES`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Unpack

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from ..clients import Client
from ..inputs import MessageOptions, NewMessage
from ..outbox.relay import relay as relay_rows
from ..outbox.table import Begin, Rows, add, require_supported
from .models import OutboxRow

__all__ = ["publish", "relay"]


def publish(
    tenant: str, event_type: str, payload: Any, *, using: str = DEFAULT_DB_ALIAS, **options: Unpack[MessageOptions]
) -> str:
    """Add an event to the current transaction. Returns its idempotency key, by which its message is found."""
    require_supported(connections[using].vendor)
    message = NewMessage(tenant, event_type, payload, **options)
    with transaction.atomic(using, savepoint=False):
        return add(_Rows(using), message)


def relay(client: Client, *, using: str = DEFAULT_DB_ALIAS) -> int:
    """Publish what waits, and return how many were accepted. If it raises, the next run goes on from there."""
    return relay_rows(transactions(using), client)


def transactions(using: str) -> Begin:
    """For the relay and its command."""

    @contextmanager
    def begin() -> Iterator[Rows]:
        try:
            # `durable` refuses to run inside another transaction, whose events could still be rolled back.
            with transaction.atomic(using, durable=True):
                yield _Rows(using)
        except Error:
            # Outside a request, Django keeps a connection that is found dead as a transaction begins.
            if not connections[using].in_atomic_block:
                connections[using].close()
            raise

    return begin


@dataclass
class _Rows:
    using: str

    def insert(self, values: Mapping[str, Any]) -> None:
        OutboxRow.objects.using(self.using).bulk_create([OutboxRow(**values)])

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        return list(self._matching(where).order_by("id").values_list(*columns, named=True)[:limit])

    def any(self, **where: Any) -> bool:
        return self._matching(where).exists()

    def count(self, **where: Any) -> int:
        return self._matching(where).count()

    def update(self, values: Mapping[str, Any], **where: Any) -> int:
        return self._matching(where).update(**values)

    def delete(self, **where: Any) -> int:
        return self._matching(where).delete()[0]

    def _matching(self, where: Mapping[str, Any]) -> Any:
        lookups = {f"{name}__in" if isinstance(value, list) else name: value for name, value in where.items()}
        return OutboxRow.objects.using(self.using).filter(**lookups)
