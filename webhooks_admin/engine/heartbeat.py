"""How a sender shows that it is alive, and learns which tenants to forget."""

import time
from collections.abc import Callable, Collection
from datetime import datetime

from ..db.store import Store
from ..installation import workers
from ..values.ids import new_id
from .claimer import Claimer

_LOOK_EVERY = 0.5


class Heartbeat:
    """Keeps a sender's row of `workers` up to date.

    An erasure waits until every live sender's row lists it. Before that, `forget` is called with its tenant; or with
    None, for all tenants, by a sender that was silent for so long that an erasure may have ended without it.
    """

    def __init__(
        self, store: Store, claimer: Claimer, forget: Callable[[Collection[str] | None], None] = lambda tenants: None
    ) -> None:
        self._forget = forget
        self._erasures: dict[str, str] = {}
        self._seen_at: datetime | None = None
        self._store = store
        self._claimer = claimer
        self._id = new_id("wrk", store.clock())
        self._beat_at = 0.0
        self.due_at = 0.0  # by `time.monotonic`

    def hurry(self) -> None:
        self._beat_at = self.due_at = 0.0

    def step(self) -> None:
        with self._store.read() as tx:
            erasures = workers.to_forget(tx)
        self._forget_erased(dict(erasures.rows))
        if time.monotonic() >= self._beat_at:
            self._beat()
        self.due_at = time.monotonic() + _LOOK_EVERY

    def _forget_erased(self, erasures: dict[str, str]) -> None:
        if erasures:
            # Each time, since a poll or a late job may have opened a lane again.
            self._claimer.lanes.close_of(set(erasures.values()))
        if new := {tenant for erasure_id, tenant in erasures.items() if erasure_id not in self._erasures}:
            self._forget(new)
            self.hurry()
        self._erasures = erasures

    def _beat(self) -> None:
        in_flight, forgotten = self._claimer.capacity.in_flight, list(self._erasures)
        with self._store.write() as tx:
            workers.beat(tx, self._id, in_flight, forgotten=forgotten)
        if self._seen_at and self._store.clock() - self._seen_at >= workers.SILENCE:
            self._forget(None)
        self._seen_at = tx.now
        self._beat_at = time.monotonic() + workers.HEARTBEAT.total_seconds()

    def sign_off(self) -> None:
        with self._store.write() as tx:
            workers.sign_off(tx, self._id)
