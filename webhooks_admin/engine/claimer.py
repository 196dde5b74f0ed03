"""The database side of a sender."""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from ..db.store import Store
from ..errors import Unavailable, isolating_failures
from ..queue.due import DueEndpoint, DueSince, token_holders
from ..queue.gate import Gate
from ..queue.overdue import all_overdue
from ..sending.claim import Claim
from ..sending.results import Result, log_attempts
from ..sending.transport.pool import socket_budget
from ..values.times import to_micros
from .capacity import Capacity
from .claims import Claimed, claim
from .lanes import Lanes
from .recording import record

log = logging.getLogger(__name__)

_TOKENS_AT_ONCE = 500
# A transaction that was under way during a poll may yet commit deliveries that fell due before it. Their job, or else
# the next poll, tells of those that fell due earlier than this.
_UNSEEN_BY_A_POLL = timedelta(seconds=1)


class Poll(NamedTuple):
    ready: list[DueEndpoint]  # those that have something due, and that nothing holds
    since: DueSince


def poll(store: Store) -> Poll:
    """Finds the work that no job brings: another worker's backlog, or anything at all while the queue is down."""
    now = store.clock()
    overdue, recent = all_overdue(store, now), to_micros(now - _UNSEEN_BY_A_POLL)
    ready = [
        DueEndpoint(endpoint.id, endpoint.tenant, endpoint.prompt)
        for endpoint, _, has_test, _ in overdue
        if not (endpoint.being_erased or Gate(endpoint, store.settings).hold(now, exempt=has_test))
    ]
    return Poll(ready, DueSince({each.endpoint.id: min(each.since, recent) for each in overdue}, recent))


class Claimer:
    """Turns jobs' tokens and polls into claims, and records their results. It has no thread, so a test can step it.

    A method that raises `Unavailable` has forgotten nothing, and can be called again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tokens: dict[str, None] = {}
        self._since = DueSince()
        self.capacity = Capacity(store.settings.max_in_flight_per_endpoint, socket_budget(store.settings))
        self.lanes = Lanes(self.capacity)

    def accept(self, tokens: Iterable[str]) -> None:
        self._tokens.update(dict.fromkeys(tokens))

    def accept_poll(self, found: Poll) -> None:
        self._since = found.since.after(self._since)
        self.lanes.open([endpoint for endpoint in found.ready if not self.lanes.is_going(endpoint.id)])

    def has_work(self) -> bool:
        """Whether `claim` has anything to look at now."""
        if self.capacity.note_outputs():
            self.lanes.room_was_freed()
        return self.lanes.any_ready(self._store.clock()) or bool(self._tokens)

    def claim(self) -> list[Claim]:
        tokens = list(islice(self._tokens, _TOKENS_AT_ONCE))
        # Without tokens the round is known beforehand, and an empty one needs no transaction.
        wanted = {} if tokens else self.lanes.next_round(self._store.clock())
        if not tokens and not wanted:
            return []
        try:
            with self.capacity.tentatively(), self._store.write() as tx:
                if tokens:
                    self.lanes.open(holders := token_holders(tx, tokens))
                    for endpoint, due_at in holders.items():
                        self._since.lower(endpoint.id, due_at)
                    wanted = self.lanes.next_round(tx.now)
                most = {endpoint.id: count for endpoint, count in wanted.items()}
                claimed = claim(tx, most, self.capacity, self._since) if wanted else Claimed()
        except Unavailable:
            self.lanes.open(wanted)
            raise
        for token in tokens:
            del self._tokens[token]
        self.lanes.settle(wanted, claimed)
        return claimed.claims

    def record(self, results: Sequence[Result]) -> list[Result]:
        """Returns those whose endpoints somebody else has locked. They are to be passed again in a moment."""
        # The claim of a result that cannot be stored is left to expire.
        parts = isolating_failures(self._commit, results, lambda one: f"record an attempt of {one.claim.delivery_id}")
        locked = [result for part in parts for result in part]
        left = {result.claim.target.id for result in locked}
        ended: dict[str, DueEndpoint] = {}
        slow_successes = 0
        for result in results:
            target = result.claim.target
            if target.id not in left and result.claim.slot:
                self.capacity.release(result.claim.slot)
                slow_successes += result.outcome.accepted and not result.was_prompt
                ended[target.id] = DueEndpoint(target.id, target.tenant, result.was_prompt)
                if not result.started:
                    self._since.lower(target.id, result.claim.due_at or 0)
        if ended:
            self.lanes.requests_ended(ended.values(), slow_successes)
            # The next of a line gets no job: a trip through the queue for each would slow the line down.
            self.lanes.open(
                ended[key]
                for key in ended.keys() & {r.claim.target.id for r in results if r.claim.ordered or not r.started}
            )
        return locked

    def next_alarm(self) -> datetime | None:
        return self.lanes.next_alarm()

    def _commit(self, results: Sequence[Result]) -> list[Result]:
        with self._store.write() as tx:
            counted, locked = record(tx, results)
        log_attempts(counted)
        if late := sum(r.started for r in results) - len(counted) - sum(r.started for r in locked):
            log.warning("%d results came after their claims had been taken over, and changed nothing.", late)
        return locked
