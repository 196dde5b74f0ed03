"""Claims due deliveries: only as many as the gate and this worker's capacity let start now."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate
from operator import itemgetter

from sqlalchemy import select, update

from ..rules.ids import new_token
from ..rules.times import to_micros
from ..scheduling import transitions
from ..scheduling.due import LineHeads
from ..scheduling.gate import Gate, cancel_reason
from ..scheduling.locks import lock_endpoints
from ..storage.models import Delivery, Endpoint, Message
from ..storage.sql import Keys, Record, Rows
from ..storage.store import Transaction
from .capacity import Capacity
from .target import Target

GROUP = 2000  # deliveries in one transaction, about
_BYTES_PER_READ = 8 << 20  # PostgreSQL's driver holds a result a second time, in hex
_WHILE_LOCKED = timedelta(milliseconds=5)
# Under a high rate limit, this lets a few attempts start together rather than each in a transaction of its own.
_SHORTEST_PARKING = timedelta(milliseconds=100)


@dataclass(slots=True, kw_only=True)
class Claim:
    """The right to make one attempt of a delivery until `expires_at`, with everything that the attempt needs."""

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
    def of(cls, row: transitions.ClaimedRow, target: Target, token: str, expires_at: datetime) -> "Claim":
        return cls(
            delivery_id=row.id,
            message_id=row.message_id,
            event_type=row.event_type,
            series=row.series,
            number=row.attempts + 1,
            priority=row.priority,
            size=row.payload_size,
            target=target,
            token=token,
            expires_at=expires_at,
        )


@dataclass
class Claimed:
    """What one round of claiming got, and which endpoints to come back to. The others have nothing else due."""

    claims: list[Claim] = field(default_factory=list)
    more: list[str] = field(default_factory=list)  # as soon as there is room
    parked: dict[str, datetime] = field(default_factory=dict)  # at this time


class _RateLimit(Record):
    id: str
    due_at: int


_IDS = Keys("ids")
_CANDIDATES = LineHeads(Delivery.payload_size)
_PAYLOADS = select(Message.id, Message.payload).where(_IDS.contains(Message.id))
_RATE_LIMITS = Rows("rate_limits", _RateLimit)
_SAVE_RATE_LIMITS = (
    update(Endpoint).where(Endpoint.id == _RATE_LIMITS["id"]).values(rate_limit_due_at=_RATE_LIMITS["due_at"])
)


def claim(tx: Transaction, endpoint_ids: Collection[str], capacity: Capacity) -> Claimed:
    """Claim the endpoints' next due deliveries, and take room for them from `capacity`."""
    claimed = Claimed()
    if not endpoint_ids:
        return claimed
    endpoints = lock_endpoints(tx, endpoint_ids, wait=False)
    gates: dict[str, Gate] = {}
    for endpoint_id in endpoint_ids:
        if endpoint := endpoints.get(endpoint_id):
            gates[endpoint_id] = Gate(endpoint, tx.settings)
            if reason := cancel_reason(endpoint):
                transitions.cancel_backlog(tx, endpoint_id, reason)
        else:
            claimed.parked[endpoint_id] = tx.now + _WHILE_LOCKED
    share = max(1, GROUP // len(endpoint_ids))
    allowances = {key: gate.allowance(tx.now, min(share, capacity.room(key))) for key, gate in gates.items()}
    lines = _read_lines(tx, allowances)

    chosen: list[tuple[int, str, Target]] = []
    rate_limits = []
    for endpoint_id, gate in gates.items():
        line, allowance, started = lines[endpoint_id], allowances[endpoint_id], 0
        target = Target.of(endpoints[endpoint_id])
        for delivery_id, size in line[:allowance]:
            if not capacity.take(endpoint_id, size):
                break
            chosen.append((started, delivery_id, target))
            started += 1
        if gate.start(started, tx.now) and gate.throttle.due_at:
            rate_limits.append(_RateLimit(id=endpoint_id, due_at=to_micros(gate.throttle.due_at)))
        if not allowance or len(line) > started:
            _come_back_to(claimed, gate, tx.now)
    if rate_limits:
        tx.execute(_SAVE_RATE_LIMITS, _RATE_LIMITS.bind(rate_limits))
    if chosen:
        # Every endpoint's first, then every endpoint's second, so that they start in turn.
        chosen.sort(key=itemgetter(0))
        claimed.claims = _take(tx, {delivery_id: target for _, delivery_id, target in chosen})
    return claimed


def _read_lines(tx: Transaction, allowances: dict[str, int]) -> dict[str, list[tuple[str, int]]]:
    """The ids and sizes of each endpoint's next deliveries: more than its allowance, if it has more."""
    # One query has one limit, so similar allowances go together.
    by_limit = defaultdict(list)
    for endpoint_id, allowance in allowances.items():
        if allowance:
            by_limit[(1 << (allowance - 1).bit_length()) + 1].append(endpoint_id)
    lines = defaultdict(list)
    for limit, endpoint_ids in by_limit.items():
        for row in _CANDIDATES.read(tx, endpoint_ids, limit):
            lines[row.endpoint_id].append((row.id, row.payload_size))
    return lines


def _come_back_to(claimed: Claimed, gate: Gate, now: datetime) -> None:
    """A hold without an end needs no alarm: whoever lifts it dispatches the endpoint."""
    if not (hold := gate.hold(now)):
        claimed.more.append(gate.endpoint.id)
    elif hold.until:
        claimed.parked[gate.endpoint.id] = max(hold.until, now + _SHORTEST_PARKING)


def _take(tx: Transaction, chosen: dict[str, Target]) -> list[Claim]:
    token, expires_at = new_token(), tx.now + tx.settings.claim_lifetime
    rows = {row.id: row for row in transitions.claim(tx, chosen, token, expires_at)}
    claims = [Claim.of(rows[delivery_id], target, token, expires_at) for delivery_id, target in chosen.items()]
    payloads = _read_payloads(tx, {claim.message_id: claim.size for claim in claims})
    for claim in claims:
        claim.payload = payloads[claim.message_id]
    return claims


def _read_payloads(tx: Transaction, sizes: dict[str, int]) -> dict[str, bytes | None]:
    parts = defaultdict(list)
    for message_id, offset in zip(sizes, accumulate(sizes.values()), strict=True):
        parts[offset // _BYTES_PER_READ].append(message_id)
    return {row.id: row.payload for part in parts.values() for row in tx.execute(_PAYLOADS, _IDS.of(part)).all()}
