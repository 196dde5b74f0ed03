"""Claims due deliveries: only as many as the gate and this worker's capacity let start now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import LargeBinary, select, type_coerce

from ..db import models
from ..db.lookup import find
from ..db.pipeline import Statement
from ..db.sql import Record, Rows
from ..db.store import Transaction
from ..queue import backlog_changes, ordering, transitions
from ..queue.bypass import Candidate, Why, find_exemptions
from ..queue.due import DueEndpoint, DueRow, DueSince, by_endpoint, first_due
from ..queue.gate import Gate, cancel_reason
from ..queue.rows import IDS, EndpointRow, lock_endpoints, read_queued, still_there
from ..sending.claim import Claim, Content, Payload, Slot, Target
from ..values.ids import new_token
from ..values.statuses import Priority
from ..values.times import to_micros
from .capacity import Capacity

_BYTES_PER_READ = 8 << 20  # the driver holds a result a second time
_WHILE_LOCKED = timedelta(milliseconds=5)
# Under a high rate limit, this lets a few attempts start together rather than each in a transaction of its own.
_SHORTEST_PARKING = timedelta(milliseconds=100)


@dataclass
class Claimed:
    """What one round of claiming got, and which endpoints to come back to. The others have nothing else due."""

    claims: list[Claim] = field(default_factory=list)
    more: list[DueEndpoint] = field(default_factory=list)  # as soon as there is room
    did_not_fit: dict[str, Payload] = field(default_factory=dict)  # for those of `more` whose next was refused
    parked: dict[str, datetime] = field(default_factory=dict)  # at this time
    allowances: dict[str, int] = field(default_factory=dict)  # what the rate limit will then let start


@dataclass(slots=True)
class _Turn:
    """One endpoint in a round of claiming."""

    endpoint: DueEndpoint
    gate: Gate[EndpointRow]
    allowance: int
    candidates: list[Candidate]  # more than `allowance`, if it has more
    started: int = 0
    next_exemption_at: datetime | None = None
    lines_changed: bool = False  # it is then to be looked at again


def claim(tx: Transaction, wanted: Mapping[str, int], capacity: Capacity, since: DueSince) -> Claimed:
    """Claim up to `wanted` of each endpoint's due deliveries, and take room for them from `capacity`."""
    locking = lock_endpoints(tx, wanted, wait=False)
    wanted = {key: min(most, capacity.endpoint_room(key)) for key, most in wanted.items()}
    firsts = _read_first_due(tx, wanted, since)
    # An ordered endpoint must not overlook a delivery that committed late, which may be the head of a line.
    if unsure := {row.id: wanted[row.id] for row in locking.rows if row.ordered and since.of(row.id)}:
        for endpoint_id in unsure:
            since.lower(endpoint_id, 0)
        firsts |= _read_first_due(tx, unsure, since)
    endpoints, turns = {endpoint.id: endpoint for endpoint in locking.rows}, {}
    for endpoint in map(endpoints.get, wanted):
        if endpoint and not endpoint.being_erased:
            gate, due = Gate(endpoint, tx.settings), DueEndpoint(endpoint.id, endpoint.tenant, endpoint.prompt)
            candidates = list(map(Candidate, firsts.get(endpoint.id, ())))
            turns[endpoint.id] = _Turn(due, gate, gate.allowance(tx.now, wanted[endpoint.id]), candidates)
    _keep_those_that_may_go(tx, turns, firsts)

    locked = still_there(tx, wanted.keys() - endpoints.keys())
    claimed = Claimed(parked=dict.fromkeys(locked, tx.now + _WHILE_LOCKED))
    chosen = _take_room(turns.values(), capacity, claimed, tx.now, tx.settings.max_payload_bytes)
    _save_paces(tx, turns.values())
    for turn in turns.values():
        _come_back_to(turn, claimed, tx.now)
    claimed.claims = _make_claims(tx, turns, chosen)
    _attach_payloads(tx, claimed.claims, capacity.payloads)
    return claimed


def _read_first_due(tx: Transaction, wanted: Mapping[str, int], since: DueSince) -> dict[str, list[DueRow]]:
    """One more than is wanted at least, which tells whether the endpoint has more."""
    # One query has one limit, so endpoints that want a similar number go together.
    groups: dict[int, list[str]] = defaultdict(list)
    for endpoint_id, most in wanted.items():
        groups[(1 << (most - 1).bit_length()) + 1].append(endpoint_id)
    replies = {limit: first_due(tx, group, limit, since) for limit, group in groups.items()}
    # Cut at the limit, or a lower priority could overtake what was not read of a higher one.
    return {key: rows[:limit] for limit, reply in replies.items() for key, rows in by_endpoint(reply.rows).items()}


def _keep_those_that_may_go(tx: Transaction, turns: Mapping[str, _Turn], firsts: Mapping[str, list[DueRow]]) -> None:
    if selective := {key: turn.gate for key, turn in turns.items() if turn.gate.is_selective and turn.allowance}:
        for endpoint_id, exemptions in find_exemptions(tx, selective, firsts).items():
            turns[endpoint_id].candidates, turns[endpoint_id].next_exemption_at = exemptions.now, exemptions.next_at
    behind: list[str] = []
    for endpoint_id, turn in turns.items():
        endpoint, first = turn.gate.endpoint, firsts.get(endpoint_id, [])
        if cancel_reason(endpoint) and not endpoint.cancelling_before:
            # A publish that raced with the disabling may have left a delivery waiting.
            backlog_changes.cancel_all(tx, find(tx, models.Endpoint, None, endpoint_id))
        elif endpoint.ordered:
            behind += _keep_heads(tx, turn, [*first, *(candidate.row for candidate in turn.candidates)])
    if behind:
        ordering.set_back(tx, behind)


def _keep_heads(tx: Transaction, turn: _Turn, seen: Sequence[DueRow]) -> set[str]:
    """Returns those that must wait for the head of their line. Under a hold too, or they would count as late."""
    # A publish that raced with the turning on of `ordered` gave these no line. Until they have one, no head is sure.
    if strays := {row.id for row in seen if row.is_head is None and row.priority != Priority.TEST}:
        ordering.join_as_queued(tx, read_queued(tx, strays).rows)
        turn.candidates = []
    behind = {row.id for row in seen if row.is_head is False}
    turn.candidates = [candidate for candidate in turn.candidates if candidate.row.id not in behind]
    turn.lines_changed = bool(strays or behind)
    return behind


def _take_room(
    turns: Iterable[_Turn], capacity: Capacity, claimed: Claimed, now: datetime, largest_output: int
) -> list[tuple[Candidate, Slot]]:
    """Every endpoint's first, then every endpoint's second, so that they share what room there is."""
    chosen = []
    while turns := [turn for turn in turns if turn.started < min(turn.allowance, len(turn.candidates))]:
        for turn in turns:
            row = (candidate := turn.candidates[turn.started]).row
            payload = Payload(row.message_id, row.payload_size)
            if turn.gate.endpoint.template:
                payload = Payload(row.message_id, row.payload_size + largest_output, row.id)
            if slot := capacity.take(turn.endpoint, payload, now):
                chosen.append((candidate, slot))
                turn.started += 1
            else:
                claimed.did_not_fit[turn.endpoint.id], turn.allowance = payload, turn.started
    return chosen


class _Pace(Record):
    """The columns of `Endpoint` that starting an attempt changes."""

    id: str
    rate_limit_due_at: int | None
    probe_at: int | None


_PACES = Rows("paces", _Pace)
_SAVE_PACES: Statement[None] = Statement(_PACES.update(models.Endpoint))


def _save_paces(tx: Transaction, turns: Iterable[_Turn]) -> None:
    paces = []
    for turn in turns:
        gate = turn.gate
        gate.start(turn.started, tx.now)
        if turn.started and turn.candidates[turn.started - 1].exemption is Why.PROBE:
            gate.probe_at = tx.now + tx.settings.probe_interval
        if (pace := (gate.throttle.due_at, gate.probe_at)) != (gate.endpoint.rate_limit_due_at, gate.endpoint.probe_at):
            paces.append(_Pace(turn.endpoint.id, *(to_micros(at) if at else None for at in pace)))
    if paces:
        tx.send(_SAVE_PACES, _PACES.bind(paces))


def _come_back_to(turn: _Turn, claimed: Claimed, now: datetime) -> None:
    """A hold without an end needs no alarm: whoever lifts it dispatches the endpoint."""
    gate, endpoint_id = turn.gate, turn.endpoint.id
    if turn.lines_changed:
        claimed.more.append(turn.endpoint)
    elif len(turn.candidates) > turn.started:
        if not (hold := gate.hold(now, exempt=True)):
            claimed.more.append(turn.endpoint)
        elif hold.until:
            claimed.parked[endpoint_id] = until = max(hold.until, now + _SHORTEST_PARKING)
            if gate.throttle.limit:
                claimed.allowances[endpoint_id] = gate.throttle.allowance(until, gate.throttle.burst)
    elif gate.breaker_open and gate.probe_at and gate.probe_at > now:
        claimed.parked[endpoint_id] = min(gate.probe_at, turn.next_exemption_at or gate.probe_at)
    elif gate.breaker_open and turn.started:
        claimed.more.append(turn.endpoint)  # a probe is due, and all that was seen went for other reasons


def _make_claims(tx: Transaction, turns: Mapping[str, _Turn], chosen: list[tuple[Candidate, Slot]]) -> list[Claim]:
    """Endpoints with the same timeout share a statement, and the claims that it makes share a token."""
    targets = {key: Target.of(turn.gate.endpoint) for key, turn in turns.items() if turn.started}
    by_timeout = defaultdict(list)
    for candidate, slot in chosen:
        by_timeout[targets[slot.endpoint_id].timeout].append(candidate.row.id)
    leases = {timeout: (new_token(), tx.now + tx.settings.claim_lifetime(timeout)) for timeout in by_timeout}
    for timeout, delivery_ids in by_timeout.items():
        transitions.claim(tx, delivery_ids, *leases[timeout])
    claims = []
    for (row, exemption, held_since), slot in chosen:
        target = targets[slot.endpoint_id]
        claims.append(claim := Claim.of(row, target, *leases[target.timeout]))
        claim.slot, claim.ordered, claim.exemption, claim.held_since = (
            slot,
            row.is_head is not None,
            exemption,
            held_since,
        )
    return claims


class _Stored(Record):
    message_id: str
    content: bytes
    traceparent: str | None


_PAYLOADS = Statement(
    _Stored.select(
        models.Payload,
        content=type_coerce(models.Payload.content, LargeBinary),  # still encrypted
        traceparent=select(models.Message.traceparent)
        .where(models.Message.id == models.Payload.message_id)
        .scalar_subquery(),
    ).where(IDS.contains(models.Payload.message_id)),
    _Stored,
)


def _attach_payloads(tx: Transaction, claims: list[Claim], in_memory: dict[Payload, Content]) -> None:
    """They are read together with the commit. A large one that requests in flight carry already is shared with them."""
    contents: dict[str, Content] = {}
    parts: dict[int, list[str]] = defaultdict(list)
    size = 0
    for claim in claims:
        counted = claim.slot.payload if claim.slot else None
        content = (counted and in_memory.get(counted)) or contents.get(claim.message_id)
        if content is None:
            content = contents[claim.message_id] = Content(tx.vault)
            size += claim.size
            parts[size // _BYTES_PER_READ].append(claim.message_id)
        claim.content = content
        if counted:
            in_memory[counted] = content

    def keep(row: _Stored) -> None:
        contents[row.message_id].encrypted, contents[row.message_id].traceparent = row.content, row.traceparent

    for number, message_ids in enumerate(parts.values()):
        if number:
            tx.flush()
        tx.send(_PAYLOADS, IDS.of(message_ids)).for_each_row(keep)
