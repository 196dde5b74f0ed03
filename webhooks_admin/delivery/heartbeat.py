"""How a sender shows that it is alive, and shares a backlog with the others."""

import time

from ..rules.ids import new_id
from ..services.reports import workers
from ..storage.store import Store
from .claimer import Claimer
from .standby import Standby

_LOOK_EVERY = 0.5
_MOST_SHARED = 2000


class Heartbeat:
    """Each sender lists in its row of `workers` the endpoints that it is behind with, and the others join in.

    That goes through the database because a job reaches only one worker, which may well be the one that is behind.
    """

    def __init__(self, store: Store, claimer: Claimer) -> None:
        self._store = store
        self._claimer = claimer
        self._id = new_id("wrk", store.clock())
        self.standby = Standby(store.settings)
        self._shared: list[str] = []
        self._beat_at = 0.0
        self.due_at = 0.0  # by `time.monotonic`

    def hurry(self) -> None:
        self._beat_at = self.due_at = 0.0

    def step(self) -> None:
        stood_by = self.standby.on
        with self._store.read() as tx:
            others = workers.backlogs_of_others(tx, self._id)
            self.standby.check(tx)
        if self.standby.on and not stood_by:
            self._claimer.hand_over()
        if self.standby.on != stood_by:
            self.hurry()
        self._claimer.look_at(set().union(*others))
        backlogged = [] if self.standby.on else sorted(self._claimer.lanes.backlogged(_MOST_SHARED))
        if time.monotonic() >= self._beat_at or (others and backlogged != self._shared):
            with self._store.write() as tx:
                workers.beat(tx, self._id, self._claimer.capacity.in_flight, backlogged, standing_by=self.standby.on)
            self._shared, self._beat_at = backlogged, time.monotonic() + workers.HEARTBEAT.total_seconds()
        self.due_at = time.monotonic() + _LOOK_EVERY

    def sign_off(self) -> None:
        with self._store.write() as tx:
            workers.sign_off(tx, self._id)
