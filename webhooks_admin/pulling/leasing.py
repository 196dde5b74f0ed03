"""Claims the deliveries for one pull."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from ..access.pull_tokens import Consumer
from ..db.disclosure import UNRESTRICTED, reading_as
from ..db.store import Store, Transaction
from ..engine.claims import claim
from ..queue.due import DueEndpoint, DueSince
from ..queue.overdue import overdue_among
from ..queue.rows import lock_endpoints
from ..request_slots import sleep_without_slot
from ..sending.claim import Claim, Content, Payload, Slot
from .handover import MAX_BYTES, Pulled, hand_over, may_prepare_more

# A claim may find only deliveries that are frozen or not first in their ordering group. It moves those out of the way,
# and the pull claims again, looking further ahead. What these limits leave undone, the next pull continues.
_MOST_ROUNDS, _LOOK_AHEAD = 20, 500
_REST_BETWEEN_ROUNDS = 0.002  # seconds, in which other transactions get their turn


class _Room:
    """The capacity of one pull: a number of deliveries, and `MAX_BYTES` unless the first payload is larger."""

    def __init__(self, limit: int) -> None:
        self.payloads: dict[Payload, Content] = {}
        self.is_full = False
        self._limit, self._taken, self._bytes = limit, 0, 0

    def endpoint_slots(self, endpoint_id: str) -> int:
        return _LOOK_AHEAD

    def take(self, endpoint: DueEndpoint, payload: Payload, now: datetime) -> Slot | None:
        if self.is_full or (self._taken and self._bytes + payload.size > MAX_BYTES):
            self.is_full = True
            return None
        self._taken, self._bytes = self._taken + 1, self._bytes + payload.size
        self.is_full = self._taken == self._limit
        return Slot(endpoint.id, endpoint.tenant, None, now, slow=False)


def ready_among(tx: Transaction, endpoint_ids: Iterable[str]) -> set[str]:
    """Return those of the pull endpoints that have a due delivery and are not held."""
    overdue = overdue_among(tx, endpoint_ids, tx.now)
    return {each.endpoint.id for each in overdue if each.may_start(tx.settings, tx.now, pulling=True)}


def pull(store: Store, consumer: Consumer, limit: int, lease: timedelta) -> list[Pulled]:
    """Lease up to `limit` of the endpoint's due deliveries, oldest first. This does not wait for any to fall due."""
    with reading_as(UNRESTRICTED):
        for _ in range(_MOST_ROUNDS):
            with store.read() as tx:  # Most pulls find nothing, and those should take no lock.
                is_ready = ready_among(tx, [consumer.endpoint_id])
            if not (is_ready and (claims := _claim(store, consumer, limit, lease))):
                break
            pulled, failed = hand_over(store, claims)
            if pulled or not failed:
                return pulled
    return []


def _claim(store: Store, consumer: Consumer, limit: int, lease: timedelta) -> list[Claim]:
    endpoint, room, claims = DueEndpoint(consumer.endpoint_id, consumer.tenant, None), _Room(limit), []
    for wanted in (limit, *[_LOOK_AHEAD] * (_MOST_ROUNDS - 1)):
        with store.write() as tx:
            lock_endpoints(tx, [endpoint.id], wait=True)  # `claim` would skip the endpoint if another pull had it.
            claimed = claim(tx, {endpoint: wanted}, room, DueSince(), lease)
        claims += claimed.claims
        again = claimed.next_claims.get(endpoint.id)
        if room.is_full or again is None or again.not_before:
            break
        if claims and not may_prepare_more(claims[0], tx.now):
            break
        sleep_without_slot(_REST_BETWEEN_ROUNDS)
    return claims
