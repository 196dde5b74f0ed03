"""Groups the outbox's rows into batches, and changes or removes those batches.

A batch is the set of `sending` rows that have the same value in the column `batch`. It is "open" from the moment its
rows are marked until the service accepts it. No relay owns a batch: any relay that finds an open batch may send it.

Two rules keep each tenant's events in order, even while a request from a relay that has died is still on its way:

- A tenant has rows in at most one open batch, so its newer rows wait until its older rows have been accepted.
- An open batch never gains rows. A late request therefore holds no row that is newer than the open batch, and the
  idempotency keys stop it from publishing anything twice.
"""

import uuid
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ..inputs import OPTIONAL_TEXTS
from .table import REFUSED, SENDING, WAITING, Rows

MAX_BATCH_BYTES = 4 << 20  # Counts payloads only. A row with a larger payload is sent in a batch by itself.

_COLUMNS = ("id", "tenant", "event_type", "payload", "tags", *OPTIONAL_TEXTS)


@dataclass(frozen=True)
class Batch:
    """An open batch, with its rows as they were when it was read."""

    id: str
    rows: Sequence[Any]

    @property
    def only_tenant(self) -> str | None:
        """The tenant that owns every row of the batch, or None if the batch has rows of several tenants."""
        return only_one(by_tenant(self.rows))

    @property
    def still_open(self) -> dict[str, str]:
        """The conditions that select this batch's rows, without any that another relay has dealt with meanwhile."""
        return {"state": SENDING, "batch": self.id}


def only_one(tenants: Iterable[str]) -> str | None:
    """Return the tenant if there is exactly one, and None if there are several."""
    first, *others = set(tenants)
    return None if others else first


def by_tenant(rows: Iterable[Any]) -> dict[str, list[Any]]:
    """Group rows by tenant, ignoring white space around the tenant's name, as the service does."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.tenant.strip()].append(row)
    return groups


def list_open(table: Rows) -> dict[str, str | None]:
    """Map the id of each open batch to its only tenant, or to None if it has rows of several tenants."""
    tenants = defaultdict(list)
    for batch_id, tenant in table.distinct(("batch", "tenant"), state=SENDING):
        tenants[batch_id].append(tenant.strip())
    return {batch_id: only_one(names) for batch_id, names in tenants.items()}


def read(table: Rows, batch_id: str) -> Batch:
    return Batch(batch_id, table.select(_COLUMNS, state=SENDING, batch=batch_id))


def open_next(table: Rows, shared_limit: int, isolated_limits: Mapping[str, int]) -> None:
    """Put the oldest waiting rows into a new batch of up to `shared_limit` rows, which any tenants may share.

    A tenant in `isolated_limits` gets a batch to itself instead, of up to the number of rows given there.
    """
    while waiting := table.next_waiting(max([shared_limit, *isolated_limits.values()])):
        isolated = {tenant: rows for tenant, rows in by_tenant(waiting).items() if tenant in isolated_limits}
        if not isolated:
            _open(table, waiting[:shared_limit])
            return
        # The next query leaves these tenants out, so their backlog takes no space in the shared batch.
        for tenant, rows in isolated.items():
            _open(table, rows[: isolated_limits[tenant]])


def split(table: Rows, batch: Batch, parts: int) -> None:
    """Divide a batch into at most `parts` batches of similar size, keeping each tenant's rows together."""
    groups: list[list[Any]] = [[] for _ in range(parts)]
    for rows in sorted(by_tenant(batch.rows).values(), key=len, reverse=True):
        min(groups, key=len).extend(rows)
    for rows in filter(None, groups):
        move_to_new_batch(table, batch, rows)


def move_to_new_batch(table: Rows, batch: Batch, rows: Sequence[Any]) -> None:
    table.update({"batch": uuid.uuid4().hex}, id=_ids(rows), **batch.still_open)


def put_back(table: Rows, batch: Batch, rows: Sequence[Any]) -> None:
    """Take these rows out of the batch and make them `waiting` again."""
    table.update({"state": WAITING, "batch": None}, id=_ids(rows), **batch.still_open)


def set_aside(table: Rows, reason: str, **where: Any) -> int:
    """Mark the matching rows as `refused`, and return how many there were."""
    # The reason may quote a key of the payload, and PostgreSQL cannot store a NUL character.
    return table.update({"state": REFUSED, "batch": None, "refusal": reason.replace("\0", "\\0")}, **where)


def _open(table: Rows, waiting: Sequence[Any]) -> None:
    fitting = max(bisect_right(list(accumulate(row.size for row in waiting)), MAX_BATCH_BYTES), 1)
    table.update({"state": SENDING, "batch": uuid.uuid4().hex}, id=_ids(waiting[:fitting]))


def _ids(rows: Sequence[Any]) -> list[int]:
    return [row.id for row in rows]
