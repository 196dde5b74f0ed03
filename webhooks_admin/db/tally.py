"""Buffers counters that change too often to be written to the database on every change."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Connection, or_, update

from ..errors import Unavailable
from .database import Database
from .models import ApiKey, Total
from .sql import upsert

log = logging.getLogger(__name__)

# The values of `Total.name`.
PUBLISHED = "published"
REFUSED = "refused"  # its label is the error code of the refusal


class Tally:
    """Collects this process's counters and the last use of each API key in memory, and writes them periodically.

    The counts are added to the totals in the database, so any number of processes can contribute. A process that is
    killed loses the counts of its last few seconds.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._keys_used: dict[str, datetime] = {}
        self._timer: threading.Timer | None = None
        self.write_after: float | None = None  # seconds until an automatic write; None turns that off

    def count(self, name: str, label: str = "", amount: int = 1) -> None:
        with self._lock:
            self._counts[name, label] += amount
            self._write_later()

    def key_used(self, key_id: str, at: datetime) -> None:
        with self._lock:
            self._keys_used[key_id] = at
            self._write_later()

    def write(self) -> None:
        """Write the buffered counts to the database. If the database is unavailable, keep them for the next write."""
        with self._lock:
            self._stop_timer()
            counts, keys_used, self._counts, self._keys_used = self._counts, self._keys_used, Counter(), {}
        if not (counts or keys_used):
            return
        try:
            with self._database.transaction(write=True) as connection:
                _store(connection, counts, keys_used)
        except Unavailable as error:
            log.debug("The counts for /metrics could not be written, and will be tried again: %s", error)
            with self._lock:
                self._counts, self._keys_used = self._counts + counts, keys_used | self._keys_used
                self._write_later()

    def close(self) -> None:
        with self._lock:
            self._stop_timer()

    def _write_later(self) -> None:
        # The timer is started by the first count. It therefore also runs in a forked child, and never in an idle
        # process.
        if self._timer is None and self.write_after is not None:
            self._timer = threading.Timer(self.write_after, self.write)
            self._timer.daemon = True
            self._timer.start()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def _store(connection: Connection, counts: Mapping[tuple[str, str], int], keys_used: Mapping[str, datetime]) -> None:
    # Rows are updated in sorted order, so that concurrent processes wait for each other and do not deadlock.
    for key_id, at in sorted(keys_used.items()):
        is_later = or_(ApiKey.last_used_at.is_(None), ApiKey.last_used_at < at)
        connection.execute(update(ApiKey).where(ApiKey.id == key_id, is_later).values(last_used_at=at))
    if counts:
        insert = upsert(connection.dialect.name, Total)
        more = {"count": Total.count + insert.excluded["count"]}
        rows = [{"name": name, "label": label, "count": count} for (name, label), count in sorted(counts.items())]
        connection.execute(insert.on_conflict_do_update(index_elements=["name", "label"], set_=more), rows)
