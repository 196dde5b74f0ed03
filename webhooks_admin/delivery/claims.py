"""Claims due deliveries: only as many as the gate and this worker's capacity let start now."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import select, update

from ..rules.ids import new_token
from ..rules.times import to_micros
from ..scheduling import transitions
from ..scheduling.due import DueEndpoint, LineHeads
from ..scheduling.gate import Gate, cancel_reason
from ..scheduling.locks import lock_endpoints
from ..storage.models import Delivery, Endpoint, Message
from ..storage.sql import Keys, Record, Rows
from ..storage.store import Transaction
from .capacity import Capacity, Payload, Slot
from .target import Target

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
    slot: Slot | None = None  # in the worker that made the claim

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
    more: list[DueEndpoint] = field(default_factory=list)  # as soon as there is room
    did_not_fit: dict[str, Payload] = field(default_factory=dict)  # for those of `more` whose next was refused
    parked: dict[str, datetime] = field(default_factory=dict)  # at this time


class _Candidate(NamedTuple):
    delivery_id: str
    payload: Payload


@dataclass(slots=True)
class _Lane:
    """One endpoint in a round of claiming."""

    endpoint: DueEndpoint
    gate: Gate
    target: Target
    allowance: int
    candidates: list[_Candidate] = field(default_factory=list)  # more than `allowance`, if it has more
    started: int = 0


class _RateLimit(Record):
    id: str
    due_at: int


_IDS = Keys("ids")
_CANDIDATES = LineHeads(Delivery.message_id, Delivery.payload_size)
_PAYLOADS = select(Message.id, Message.payload).where(_IDS.contains(Message.id))
_RATE_LIMITS = Rows("rate_limits", _RateLimit)
_SAVE_RATE_LIMITS = (
    update(Endpoint).where(Endpoint.id == _RATE_LIMITS["id"]).values(rate_limit_due_at=_RATE_LIMITS["due_at"])
)


def claim(tx: Transaction, wanted: Mapping[str, int], capacity: Capacity) -> Claimed:
    """Claim up to `wanted` of each endpoint's due deliveries, and take room for them from `capacity`."""
    claimed = Claimed()
    if not wanted:
        return claimed
    rows = lock_endpoints(tx, wanted, wait=False)
    lanes: dict[str, _Lane] = {}
    for endpoint_id, most in wanted.items():
        if not (row := rows.get(endpoint_id)):
            claimed.parked[endpoint_id] = tx.now + _WHILE_LOCKED
            continue
        if reason := cancel_reason(row):
            transitions.cancel_backlog(tx, endpoint_id, reason)
        gate = Gate(row, tx.settings)
        allowance = gate.allowance(tx.now, min(most, capacity.endpoint_room(endpoint_id)))
        lanes[endpoint_id] = _Lane(DueEndpoint(row.id, row.tenant, row.prompt), gate, Target.of(row), allowance)
    _read_candidates(tx, lanes)
    chosen = _take_room(lanes, capacity, claimed, tx.now)

    rate_limits = []
    for endpoint_id, lane in lanes.items():
        if lane.gate.start(lane.started, tx.now) and lane.gate.throttle.due_at:
            rate_limits.append(_RateLimit(id=endpoint_id, due_at=to_micros(lane.gate.throttle.due_at)))
        if not lane.allowance or len(lane.candidates) > lane.started:
            _come_back_to(lane, claimed, tx.now)
    if rate_limits:
        tx.execute(_SAVE_RATE_LIMITS, _RATE_LIMITS.bind(rate_limits))
    if chosen:
        token, expires_at = new_token(), tx.now + tx.settings.claim_lifetime
        marked = {row.id: row for row in transitions.claim(tx, chosen, token, expires_at)}
        for delivery_id, slot in chosen.items():
            claimed.claims.append(Claim.of(marked[delivery_id], lanes[slot.endpoint_id].target, token, expires_at))
            claimed.claims[-1].slot = slot
        _attach_payloads(tx, claimed.claims, capacity.payloads)
    return claimed


def _read_candidates(tx: Transaction, lanes: Mapping[str, _Lane]) -> None:
    # One query has one limit, so similar allowances go together.
    by_limit = defaultdict(list)
    for endpoint_id, lane in lanes.items():
        if lane.allowance:
            by_limit[(1 << (lane.allowance - 1).bit_length()) + 1].append(endpoint_id)
    for limit, endpoint_ids in by_limit.items():
        for row in _CANDIDATES.read(tx, endpoint_ids, limit):
            lanes[row.endpoint_id].candidates.append(_Candidate(row.id, Payload(row.message_id, row.payload_size)))


def _take_room(lanes: Mapping[str, _Lane], capacity: Capacity, claimed: Claimed, now: datetime) -> dict[str, Slot]:
    """By delivery id: every endpoint's first, then every endpoint's second, so that they share what room there is."""
    chosen: dict[str, Slot] = {}
    asking = list(lanes.values())
    while asking := [lane for lane in asking if lane.started < min(lane.allowance, len(lane.candidates))]:
        for lane in asking:
            candidate = lane.candidates[lane.started]
            if slot := capacity.take(lane.endpoint, candidate.payload, now):
                chosen[candidate.delivery_id] = slot
                lane.started += 1
            else:
                claimed.did_not_fit[lane.endpoint.id], lane.allowance = candidate.payload, lane.started
    return chosen


def _come_back_to(lane: _Lane, claimed: Claimed, now: datetime) -> None:
    """A hold without an end needs no alarm: whoever lifts it dispatches the endpoint."""
    if not (hold := lane.gate.hold(now)):
        claimed.more.append(lane.endpoint)
    elif hold.until:
        claimed.parked[lane.endpoint.id] = max(hold.until, now + _SHORTEST_PARKING)


def _attach_payloads(tx: Transaction, claims: list[Claim], in_memory: dict[Payload, bytes]) -> None:
    """A large payload that requests in flight carry already is shared with them, and not read again."""
    counted = [(claim, claim.slot.payload if claim.slot else None) for claim in claims]
    sizes = {claim.message_id: claim.size for claim, key in counted if key not in in_memory}
    parts = defaultdict(list)
    for message_id, offset in zip(sizes, accumulate(sizes.values()), strict=True):
        parts[offset // _BYTES_PER_READ].append(message_id)
    read = {row.id: row.payload for part in parts.values() for row in tx.execute(_PAYLOADS, _IDS.of(part)).all()}
    for claim, key in counted:
        if key and key not in in_memory:
            in_memory[key] = read[claim.message_id]
        claim.payload = in_memory[key] if key else read[claim.message_id]
