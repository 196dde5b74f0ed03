"""Claims due deliveries: only as many as may start now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, func, select, update

from ..rules.ids import new_token
from ..rules.statuses import Status
from ..rules.throttle import Throttle
from ..rules.times import to_micros
from ..services.waiting import LineHeads, cancel_waiting
from ..storage.models import STILL_WAITING, Delivery, Endpoint, Message
from ..storage.sql import Keys, Rows
from ..storage.store import Transaction
from .capacity import Capacity
from .locks import EndpointState, Target, lock_endpoints

GROUP = 2000  # deliveries in one transaction, about
_BYTES_PER_READ = 8 << 20  # PostgreSQL's driver holds a result a second time, in hex
_WHILE_LOCKED = timedelta(milliseconds=5)
# Under a high limit, a few attempts start together rather than each in a transaction of its own.
_SHORTEST_PARKING = timedelta(milliseconds=100)


@dataclass(slots=True)
class Claim:
    delivery_id: str
    message_id: str
    event_type: str
    series: int
    number: int
    priority: int
    size: int
    target: Target
    token: str
    expires_at: datetime
    payload: bytes | None = None

    @classmethod
    def of(cls, row: Sequence[Any], target: Target, token: str, expires_at: datetime, payload: bytes | None) -> "Claim":
        """`row` starts with the `CLAIM_COLUMNS`."""
        return cls(row[0], row[1], row[2], row[3], row[4], row[5], row[6], target, token, expires_at, payload)


@dataclass
class Claimed:
    """An endpoint that is in neither `more` nor `parked` has nothing else due."""

    claims: list[Claim] = field(default_factory=list)
    more: list[str] = field(default_factory=list)
    parked: dict[str, datetime] = field(default_factory=dict)


@dataclass
class Woken:
    endpoint_ids: list[str] = field(default_factory=list)
    early: dict[str, datetime] = field(default_factory=dict)  # tokens to look at again, and when


_KEYS = Keys("keys")
_HOLDERS = (
    select(Delivery.token, Delivery.endpoint_id, func.min(Delivery.due_at), func.max(Delivery.due_at))
    .where(_KEYS.hold(Delivery.token), Delivery.token.is_not(None), Delivery.claim_expires_at.is_(None))
    .group_by(Delivery.token, Delivery.endpoint_id)
)
_CANDIDATES = LineHeads(Delivery.payload_size)
CLAIM_COLUMNS = (
    Delivery.id,
    Delivery.message_id,
    Delivery.event_type,
    Delivery.series,
    Delivery.attempts + 1,
    Delivery.priority,
    Delivery.payload_size,
)
_CLAIM = (
    update(Delivery)
    .where(_KEYS.hold(Delivery.id), STILL_WAITING)
    .values(status=Status.SENDING, due_at=None, copies=0, token=bindparam("claim"), claim_expires_at=bindparam("until"))
    .returning(*CLAIM_COLUMNS)
)
_PAYLOADS = select(Message.id, Message.payload).where(_KEYS.hold(Message.id))
_PACE = Rows("pace", id=str, paid_until=int)
_SAVE_PACE = update(Endpoint).where(Endpoint.id == _PACE["id"]).values(paid_until=_PACE["paid_until"])


def wake(tx: Transaction, tokens: Collection[str]) -> Woken:
    """The endpoints of the due rows that still hold these jobs' tokens. A used or superseded token finds none."""
    woken = Woken()
    for token, endpoint_id, first_due, last_due in tx.execute(_HOLDERS, _KEYS.of(tokens)).all():
        if first_due <= tx.now:
            woken.endpoint_ids.append(endpoint_id)
        if last_due > tx.now:
            woken.early[token] = max(last_due, woken.early.get(token, last_due))
    return woken


def claim(tx: Transaction, endpoint_ids: Collection[str], capacity: Capacity) -> Claimed:
    """Claim the endpoints' next due deliveries, and take room for them from `capacity`."""
    claimed = Claimed()
    if not endpoint_ids:
        return claimed
    endpoints = lock_endpoints(tx, endpoint_ids, wait=False)
    claimed.parked = {locked: tx.now + _WHILE_LOCKED for locked in endpoint_ids if locked not in endpoints}
    throttles = {endpoint.id: endpoint.throttle(tx.settings) for endpoint in _wanted(tx, endpoints.values())}
    share = max(1, GROUP // len(endpoint_ids))
    allowances = {
        endpoint_id: throttles[endpoint_id].allowance(tx.now, min(share, capacity.room(endpoint_id)))
        for endpoint_id in endpoint_ids
        if endpoint_id in throttles
    }
    lines = _read_lines(tx, allowances)

    chosen: list[tuple[int, str, Target]] = []
    paces = []
    for endpoint_id, allowance in allowances.items():
        line, target, started = lines[endpoint_id], endpoints[endpoint_id].target, 0
        for delivery_id, size in line[:allowance]:
            if not capacity.take(endpoint_id, size):
                break
            chosen.append((started, delivery_id, target))
            started += 1
        throttle = throttles[endpoint_id].after(started, tx.now)
        if throttle.paid_until and throttle.paid_until != throttles[endpoint_id].paid_until:
            paces.append((endpoint_id, to_micros(throttle.paid_until)))
        if not allowance or len(line) > started:
            _leave(claimed, endpoint_id, throttle, tx.now)
    if paces:
        tx.execute(_SAVE_PACE, _PACE.bind(paces))
    if chosen:
        # Every endpoint's first, then every endpoint's second, so that they start in turn.
        chosen.sort(key=itemgetter(0))
        claimed.claims = _mark_sending(tx, {delivery_id: target for _, delivery_id, target in chosen})
    return claimed


def _wanted(tx: Transaction, endpoints: Iterable[EndpointState]) -> Iterable[EndpointState]:
    for endpoint in endpoints:
        if endpoint.unwanted:
            cancel_waiting(tx, endpoint.id, endpoint.unwanted)  # which spares a disabled endpoint's tests
        if not (endpoint.deleted_at or endpoint.paused_at):
            yield endpoint


def _read_lines(tx: Transaction, allowances: dict[str, int]) -> dict[str, list[tuple[str, int]]]:
    """Each endpoint's next ids and sizes: more than its allowance, if there are more."""
    # One query has one limit, so similar allowances go together.
    by_limit = defaultdict(list)
    for endpoint_id, allowance in allowances.items():
        if allowance:
            by_limit[(1 << (allowance - 1).bit_length()) + 1].append(endpoint_id)
    lines = defaultdict(list)
    for limit, endpoint_ids in by_limit.items():
        for delivery_id, endpoint_id, size in _CANDIDATES.read(tx, endpoint_ids, limit):
            lines[endpoint_id].append((delivery_id, size))
    return lines


def _leave(claimed: Claimed, endpoint_id: str, throttle: Throttle, now: datetime) -> None:
    opens_at = throttle.opens_at()
    if opens_at and opens_at > now:
        claimed.parked[endpoint_id] = max(opens_at, now + _SHORTEST_PARKING)
    else:
        claimed.more.append(endpoint_id)


def _mark_sending(tx: Transaction, chosen: dict[str, Target]) -> list[Claim]:
    token, expires_at = new_token(), tx.now + tx.settings.claim_lifetime
    marked = {
        row[0]: row for row in tx.execute(_CLAIM, {**_KEYS.of(chosen), "claim": token, "until": expires_at}).all()
    }
    payloads = _read_payloads(tx, {row[1]: row[-1] for row in marked.values()})
    return [
        Claim.of(marked[delivery_id], target, token, expires_at, payloads[marked[delivery_id][1]])
        for delivery_id, target in chosen.items()
    ]


def _read_payloads(tx: Transaction, sizes: dict[str, int]) -> dict[str, bytes | None]:
    parts = defaultdict(list)
    for message_id, offset in zip(sizes, accumulate(sizes.values()), strict=True):
        parts[offset // _BYTES_PER_READ].append(message_id)
    return {row[0]: row[1] for part in parts.values() for row in tx.execute(_PAYLOADS, _KEYS.of(part)).all()}
