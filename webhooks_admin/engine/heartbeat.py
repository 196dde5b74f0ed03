"""A worker's heartbeat, through which it also learns of erasures, freezes and retractions."""

import time
from collections.abc import Callable, Collection
from datetime import datetime

from ..db.store import Store
from ..installation import workers
from ..queue import withholding
from ..values.ids import new_id
from .claimer import Claimer

_LOOK_EVERY = 0.5


class Heartbeat:
    """Keeps a worker's row in the table `workers` up to date, and makes the worker forget erased tenants.

    The erasure of a tenant does not end until every live worker's row lists it. Before this worker lists it, `forget`
    is called with the tenant. After a silence so long that an erasure may have ended without waiting for this worker,
    `forget` is called with None, which means all tenants.

    `on_incident` is called within half a second of a new freeze or retraction.
    """

    def __init__(
        self,
        store: Store,
        claimer: Claimer,
        forget: Callable[[Collection[str] | None], None] = lambda tenants: None,
        on_incident: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._claimer, self._forget, self._on_incident = store, claimer, forget, on_incident
        self._incidents: set[str] = set()
        self._id = new_id("wrk", store.clock())
        self._erasures: dict[str, str] = {}  # The tenant of each running erasure, by the erasure's id.
        self._last_beat: datetime | None = None
        self._next_beat = self.due_at = 0.0  # Both are times of `time.monotonic`.

    def hurry(self) -> None:
        self._next_beat = self.due_at = 0.0

    def beat_if_due(self) -> None:
        if time.monotonic() >= self.due_at:
            self.step()

    def step(self) -> None:
        """Look for erasures, and write the worker's row if a new erasure has begun or the row is getting old."""
        with self._store.read() as tx:
            running = workers.tenants_to_drop_from_caches(tx)
            incidents = withholding.recent_incidents(tx)
        if set(incidents.rows) - self._incidents:
            self._on_incident()
        self._incidents = set(incidents.rows)
        if erasures := dict(running.rows):
            # This is repeated every time, since a poll or a late job may have made an endpoint active again.
            self._claimer.active.remove_tenants(set(erasures.values()))
        if new := {tenant for erasure_id, tenant in erasures.items() if erasure_id not in self._erasures}:
            self._forget(new)
            self.hurry()
        self._erasures = erasures
        if time.monotonic() >= self._next_beat:
            with self._store.write() as tx:
                workers.beat(tx, self._id, self._claimer.capacity.in_flight, forgotten=list(erasures))
            if self._last_beat and self._store.clock() - self._last_beat >= workers.SILENCE:
                self._forget(None)
            self._last_beat, self._next_beat = tx.now, time.monotonic() + workers.HEARTBEAT.total_seconds()
        self.due_at = time.monotonic() + _LOOK_EVERY

    def sign_off(self) -> None:
        with self._store.write() as tx:
            workers.sign_off(tx, self._id)
