"""The part of a worker that talks to the database: it finds due deliveries, claims them and records their results."""

import logging
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from ..db.store import Store
from ..errors import Unavailable, run_batch_isolating_failures
from ..queue.due import DueEndpoint, DueSince, endpoints_with_tokens
from ..queue.overdue import all_overdue
from ..sending.claim import Claim
from ..sending.results import Result, log_attempts
from ..sending.transport.pool import socket_budget
from ..values.times import to_micros
from .active_endpoints import ActiveEndpoints
from .capacity import Capacity
from .claims import Claimed, claim
from .recording import record

log = logging.getLogger(__name__)

_TOKENS_AT_ONCE = 500
# A transaction that is open during a poll may later commit deliveries that fell due before the poll, so searches go
# back this much further. A delivery that is older still is found by its job or by the next poll.
_POLL_MARGIN = timedelta(seconds=1)


class Poll(NamedTuple):
    ready: list[DueEndpoint]  # The endpoints that have a due delivery and are not held.
    since: DueSince


def poll(store: Store) -> Poll:
    """Find the due deliveries that no job announces: another worker's backlog, or all of them while Huey is down."""
    now = store.clock()
    overdue, recent = all_overdue(store, now), to_micros(now - _POLL_MARGIN)
    ready = [DueEndpoint.of(each.endpoint) for each in overdue if each.may_start(store.settings, now)]
    return Poll(ready, DueSince({each.endpoint.id: min(each.since, recent) for each in overdue}, recent))


class Claimer:
    """Turns dispatch tokens and polls into claims, and records the results of those claims.

    It has no thread of its own, so a test can drive it step by step. A method that raises `Unavailable` has lost
    nothing, and can be called again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tokens: dict[str, None] = {}
        self._since = DueSince()
        self.capacity = Capacity(store.settings.max_in_flight_per_endpoint, socket_budget(store.settings))
        self.active = ActiveEndpoints(self.capacity)

    def accept(self, dispatch_tokens: Iterable[str]) -> None:
        self._tokens.update(dict.fromkeys(dispatch_tokens))

    def accept_poll(self, found: Poll) -> None:
        self._since = found.since.after(self._since)
        self.active.add([endpoint for endpoint in found.ready if not self.active.is_sending(endpoint.id)])

    def has_work(self) -> bool:
        """Return whether `claim` has anything to look at now."""
        if self.capacity.count_rendered_sizes():
            self.active.slots_freed()
        return self.active.any_ready(self._store.clock()) or bool(self._tokens)

    def claim(self) -> list[Claim]:
        """Claim, in one transaction, the deliveries that may start now."""
        tokens = list(islice(self._tokens, _TOKENS_AT_ONCE))
        # Without tokens the round is known beforehand, and an empty round needs no transaction.
        wanted = {} if tokens else self.active.next_round(self._store.clock())
        if not tokens and not wanted:
            return []
        try:
            with self.capacity.tentatively(), self._store.write() as tx:
                if tokens:
                    self._activate(endpoints_with_tokens(tx, tokens))
                    wanted = self.active.next_round(tx.now)
                claimed = claim(tx, wanted, self.capacity, self._since) if wanted else Claimed([], {})
        except Unavailable:
            self.active.add(wanted)
            raise
        for token in tokens:
            del self._tokens[token]
        self.active.finish_round(wanted, claimed.next_claims)
        return claimed.claims

    def record(self, results: Sequence[Result]) -> list[Result]:
        """Record the results and free their slots.

        Return the results whose endpoints another transaction has locked. Pass those again in a moment. If a result
        cannot be stored at all, its claim is left to expire.
        """
        parts = run_batch_isolating_failures(
            self._commit, results, lambda one: f"record an attempt of {one.claim.delivery_id}"
        )
        locked = [result for part in parts for result in part]
        locked_ids = {result.claim.target.id for result in locked}
        ended, due_again, slow_successes = dict[str, DueEndpoint](), [], 0
        for result in results:
            target = result.claim.target
            if target.id not in locked_ids and result.claim.slot:
                self.capacity.release(result.claim.slot)
                slow_successes += result.outcome.accepted and not result.was_fast
                ended[target.id] = endpoint = DueEndpoint(target.id, target.tenant, result.was_fast)
                # The next delivery of an ordering group gets no job, because a trip through Huey would slow it down.
                if result.claim.ordered or not result.started:
                    due_again.append((endpoint, result.claim.due_at or 0))
        self.active.slots_freed(ended.values(), slow_successes)
        self._activate(due_again)
        return locked

    def _activate(self, endpoints: Iterable[tuple[DueEndpoint, int]]) -> None:
        """Make the endpoints active. Each comes with a time at which one of its deliveries fell due."""
        for endpoint, due_at in endpoints:
            self._since.lower(endpoint.id, due_at)
            self.active.add([endpoint])

    def _commit(self, results: Sequence[Result]) -> list[Result]:
        with self._store.write() as tx:
            counted, locked = record(tx, results)
        log_attempts(counted)
        if late := sum(r.started for r in results) - len(counted) - sum(r.started for r in locked):
            log.warning("%d results came after their claims had been taken over, and changed nothing.", late)
        return locked
