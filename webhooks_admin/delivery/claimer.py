"""The database side of a sender."""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice

from ..errors import Unavailable
from ..scheduling import wakeups
from ..scheduling.due import token_holders
from ..scheduling.locks import lock_endpoints
from ..storage.store import Store
from .capacity import Capacity, socket_budget
from .claims import Claim, claim
from .lanes import Alarms, Lanes
from .recording import record
from .results import Result, log_attempts

log = logging.getLogger(__name__)

_PER_TURN = 500  # tokens, and endpoints


class Claimer:
    """Turns jobs' tokens into claims and records their results. It has no thread of its own, so a test can step it.

    A method that raises `Unavailable` has forgotten nothing, and can be called again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tokens: dict[str, None] = {}
        self._early = Alarms()
        self._lanes = Lanes()
        self.capacity = Capacity(store.settings.max_in_flight_per_endpoint, socket_budget(store.settings))

    def accept(self, tokens: Iterable[str]) -> None:
        self._tokens.update(dict.fromkeys(tokens))

    def has_work(self) -> bool:
        """Whether `claim` has anything to look at now."""
        now = self._store.clock()
        self.accept(self._early.ring(now))
        self._lanes.open(self._lanes.parked.ring(now))
        return bool(self._tokens) or self._lanes.any_ready

    def is_short_of(self, endpoint_ids: set[str]) -> bool:
        """Whether due deliveries wait for room that requests to these endpoints take up."""
        return bool(endpoint_ids) and self._lanes.wait_for_any(endpoint_ids)

    def next_alarm(self) -> datetime | None:
        return min(filter(None, (self._early.next(), self._lanes.parked.next())), default=None)

    def claim(self) -> list[Claim]:
        tokens = list(islice(self._tokens, _PER_TURN))
        if not tokens and not self._lanes.next_turn(self.capacity, _PER_TURN):
            return []
        capacity = self.capacity.draft()
        with self._store.write() as tx:
            if tokens:
                holders = token_holders(tx, tokens)
                self._lanes.open(holders.endpoint_ids)
                self._early.set(holders.early)
            turn = self._lanes.next_turn(capacity, _PER_TURN)
            claimed = claim(tx, turn, capacity)
        for token in tokens:
            del self._tokens[token]
        self.capacity = capacity
        self._lanes.settle(turn, claimed, capacity)
        return claimed.claims

    def record(self, results: Sequence[Result]) -> None:
        self._commit(results)
        for result in results:
            self.capacity.release(result.claim.target.id, result.claim.size, accepted=result.outcome.accepted)
        self._lanes.freed({result.claim.target.id for result in results})

    def hand_over(self) -> None:
        """Queue jobs for what this sender had taken on, so that another goes on at once and not after a sweep."""
        tokens = (*self._tokens, *self._early.keys())
        for at in range(0, len(tokens), _PER_TURN):
            wakeups.queue_tokens(self._store, tokens[at : at + _PER_TURN])
        endpoint_ids = self._lanes.all()
        for at in range(0, len(endpoint_ids), _PER_TURN):
            with self._store.write() as tx:
                wakeups.dispatch(tx, *lock_endpoints(tx, endpoint_ids[at : at + _PER_TURN], wait=True))

    def _commit(self, results: Sequence[Result]) -> None:
        try:
            with self._store.write() as tx:
                recorded = record(tx, results)
        except Unavailable:
            raise
        except Exception:
            # One result that cannot be stored must not take the group with it. Its claim is left to expire.
            if len(results) == 1:
                log.exception("Could not record an attempt of %s.", results[0].claim.delivery_id)
            else:
                for result in results:
                    self._commit([result])
            return
        log_attempts(recorded)
        if late := len(results) - len(recorded):
            log.warning("%d results came after their claims had been taken over, and changed nothing.", late)
