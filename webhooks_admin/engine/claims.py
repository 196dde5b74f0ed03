"""Claims due deliveries, but only as many as each endpoint's gate and the claimant's capacity allow to start now.

The claimant is a worker, or a pull of a pull endpoint's consumer. A pull's claims are called leases.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

from ..db.lookup import find
from ..db.models import Endpoint
from ..db.pipeline import Statement
from ..db.sql import Record, Rows
from ..db.store import Transaction
from ..queue import backlog_changes, ordering, transitions, withholding
from ..queue.bypass import BypassReason, Candidate, find_bypasses
from ..queue.due import DueEndpoint, DueRow, DueSince, by_endpoint, first_due
from ..queue.gate import Gate, cancel_reason
from ..queue.rows import EndpointRow, existing_endpoints, lock_endpoints, read_queued
from ..sending.claim import Claim, Content, Payload, Slot, Target
from ..shaping.simple_templates import max_output
from ..values.ids import LEASE_PREFIX, new_id, new_token
from ..values.statuses import Priority
from ..values.times import to_micros
from .payloads import attach_payloads

_RETRY_LOCK_AFTER = timedelta(milliseconds=5)
# Under a high rate limit, waiting at least this long lets several attempts be claimed in one transaction.
_SHORTEST_HOLD = timedelta(milliseconds=100)
_WITHHELD_PER_ROUND = 500


class Slots(Protocol):
    """Limits how much a claimant takes. A worker has its `Capacity`, which describes these members."""

    payloads: dict[Payload, Content]

    def endpoint_slots(self, endpoint_id: str) -> int: ...
    def take(self, endpoint: DueEndpoint, payload: Payload, now: datetime) -> Slot | None: ...


@dataclass(slots=True)
class NextClaim:
    """Says when to claim for an endpoint again, and what is known about that claim beforehand."""

    endpoint: DueEndpoint
    not_before: datetime | None = None  # None means as soon as a slot is free.
    most: int | None = None  # What the rate limit will allow, so that no more rows than that are read.
    payload: Payload | None = None  # The payload that did not fit, so that the claim waits until it does.
    only_withheld: bool = False  # Whether the last claim found nothing but frozen or retracted deliveries.


class Claimed(NamedTuple):
    """The result of one round of claiming. An endpoint that is not in `next_claims` has nothing more to send."""

    claims: list[Claim]
    next_claims: dict[str, NextClaim]


@dataclass(slots=True)
class _Plan:
    """What one endpoint gets in a round of claiming."""

    endpoint: DueEndpoint
    gate: Gate[EndpointRow]
    allowance: int  # How many attempts the gate allows.
    candidates: list[Candidate]  # The deliveries that may go. If more are due, this is longer than `allowance`.
    started: int = 0
    refused_payload: Payload | None = None
    next_bypass_at: datetime | None = None
    read_again: bool = False  # Whether this round changed which of its rows are due, so that they must be read again.
    only_withheld: bool = False


def claim(
    tx: Transaction, wanted: Mapping[DueEndpoint, int], capacity: Slots, since: DueSince, lease: timedelta | None = None
) -> Claimed:
    """Claim up to the wanted number of each endpoint's due deliveries, and take a slot from `capacity` for each.

    A pull passes `lease`, which is how long its claims last.
    """
    most = {endpoint.id: min(count, capacity.endpoint_slots(endpoint.id)) for endpoint, count in wanted.items()}
    locking = lock_endpoints(tx, most, wait=False)
    due = _read_first_due(tx, most, since)
    # An ordered endpoint must not overlook a delivery that was committed late, so it is searched from the start.
    if unsure := {row.id: most[row.id] for row in locking.rows if row.ordered and since.of(row.id)}:
        for endpoint_id in unsure:
            since.lower(endpoint_id, 0)
        due |= _read_first_due(tx, unsure, since)
    rows, plans = {row.id: row for row in locking.rows}, {}
    for row in map(rows.get, most):
        if row and not row.being_erased:
            gate = Gate(row, tx.settings, pulling=lease is not None)
            candidates = list(map(Candidate, due.get(row.id, ())))
            plans[row.id] = _Plan(DueEndpoint.of(row), gate, gate.allowance(tx.now, most[row.id]), candidates)
    _drop_held_candidates(tx, plans, due)
    # A pull renders its templates one by one and gives back what does not fit, so it reserves no room for their output.
    chosen = _take_slots(plans.values(), capacity, tx.now, 0 if lease else tx.settings.max_payload_bytes)
    _save_starts(tx, plans.values())

    locked = existing_endpoints(tx, most.keys() - rows.keys())
    next_claims = {each.id: NextClaim(each, tx.now + _RETRY_LOCK_AFTER) for each in wanted if each.id in locked}
    next_claims |= {key: later for key, plan in plans.items() if (later := _next_claim(plan, tx.now))}
    claims = _make_claims(tx, plans, chosen, lease)
    attach_payloads(tx, claims, capacity.payloads)
    return Claimed(claims, next_claims)


def _read_first_due(tx: Transaction, wanted: Mapping[str, int], since: DueSince) -> dict[str, list[DueRow]]:
    """Read each endpoint's next due deliveries, and at least one more than wanted, to learn whether more are due."""
    # A query has one limit, so endpoints that want a similar number share a query.
    groups: dict[int, list[str]] = defaultdict(list)
    for endpoint_id, most in wanted.items():
        groups[(1 << (most - 1).bit_length()) + 1].append(endpoint_id)
    replies = {limit: first_due(tx, group, limit, since) for limit, group in groups.items()}
    # The rows are cut at the limit, or a lower priority could overtake the unread rows of a higher one.
    return {key: rows[:limit] for limit, reply in replies.items() for key, rows in by_endpoint(reply.rows).items()}


def _drop_held_candidates(tx: Transaction, plans: Mapping[str, _Plan], due: Mapping[str, list[DueRow]]) -> None:
    """Leave each plan with only the deliveries that no hold and no earlier delivery of their ordering group stops."""
    if selective := {key: plan.gate for key, plan in plans.items() if plan.gate.is_selective and plan.allowance}:
        for endpoint_id, bypasses in find_bypasses(tx, selective, due).items():
            plans[endpoint_id].candidates, plans[endpoint_id].next_bypass_at = bypasses.now, bypasses.next_at
    not_first: list[str] = []
    for endpoint_id, plan in plans.items():
        endpoint = plan.gate.endpoint
        if cancel_reason(endpoint) and not endpoint.cancelling_before:
            # A publish that raced with the disabling may have left a delivery waiting.
            backlog_changes.cancel_all(tx, find(tx, Endpoint, None, endpoint_id))
        elif endpoint.ordered:
            not_first += _keep_order(tx, plan, [*due.get(endpoint_id, ()), *(each.row for each in plan.candidates)])
    if not_first:
        ordering.set_back(tx, not_first)
    _withhold(tx, plans, due, set(not_first))


def _withhold(tx: Transaction, plans: Mapping[str, _Plan], due: Mapping[str, list[DueRow]], not_due: set[str]) -> None:
    """Drop the frozen and retracted candidates, and take such rows out of the way of the endpoint's next claims."""
    suspects = {
        row.id: key
        for key, plan in plans.items()
        if (endpoint := plan.gate.endpoint).may_be_frozen or endpoint.retracted_until
        for row in (*due.get(key, ()), *(candidate.row for candidate in plan.candidates))
        if row.id not in not_due and (endpoint.may_be_frozen or withholding.may_be_retracted(endpoint, row.id))
    }
    if not (withheld := {row.id: row for row in withholding.find_withheld(tx, suspects)}):
        return
    affected = {suspects[delivery_id] for delivery_id in withheld}
    # More such rows probably follow. Dealing with many at once brings the deliveries behind them forward sooner.
    if (further := (_WITHHELD_PER_ROUND - len(withheld)) // len(affected)) > 0:
        unseen = {row.id for row in first_due(tx, affected, further).rows} - suspects.keys()
        withheld |= {row.id: row for row in withholding.find_withheld(tx, unseen)}
    withholding.withhold(tx, withheld.values())
    for plan in (plans[key] for key in affected):
        plan.candidates, plan.read_again = [each for each in plan.candidates if each.row.id not in withheld], True
        plan.only_withheld = all(row.id in withheld for row in due.get(plan.endpoint.id, ()))


def _keep_order(tx: Transaction, plan: _Plan, seen: Sequence[DueRow]) -> set[str]:
    """Drop the candidates that are not the first of their ordering group, and return the ids of all such rows.

    This is done for a held endpoint too, or those rows would stay due and count as late.
    """
    # A publish that raced with the turning on of `ordered` put these in no group. One of them may be a group's first.
    if ungrouped := {row.id for row in seen if row.is_first is None and row.priority != Priority.TEST}:
        ordering.join_as_queued(tx, read_queued(tx, ungrouped).rows)
        plan.candidates = []
    not_first = {row.id for row in seen if row.is_first is False}
    plan.candidates = [candidate for candidate in plan.candidates if candidate.row.id not in not_first]
    plan.read_again = bool(ungrouped or not_first)
    return not_first


def _take_slots(
    plans: Iterable[_Plan], capacity: Slots, now: datetime, largest_output: int
) -> list[tuple[Candidate, Slot]]:
    """Take a slot for every endpoint's first candidate, then for every second one, so that all share what is free."""
    chosen = []
    while plans := [plan for plan in plans if plan.started < min(plan.allowance, len(plan.candidates))]:
        for plan in plans:
            row = (candidate := plan.candidates[plan.started]).row
            payload = Payload(row.message_id, row.payload_size)
            if template := plan.gate.endpoint.template:
                reserved = row.payload_size + max_output(template, row.payload_size, largest_output)
                payload = Payload(row.message_id, reserved, row.id)
            if slot := capacity.take(plan.endpoint, payload, now):
                chosen.append((candidate, slot))
                plan.started += 1
            else:
                plan.refused_payload, plan.allowance = payload, plan.started
    return chosen


class _Starts(Record):
    """The columns of `Endpoint` that change when an attempt starts."""

    id: str
    rate_limit_due_at: int | None
    probe_at: int | None


_STARTS = Rows("starts", _Starts)
_SAVE_STARTS: Statement[None] = Statement(_STARTS.update(Endpoint))


def _save_starts(tx: Transaction, plans: Iterable[_Plan]) -> None:
    """Count the attempts that start against each endpoint's rate limit, and set the time of its next probe."""
    changed = []
    for plan in plans:
        gate = plan.gate
        gate.throttle = gate.throttle.after(plan.started, tx.now)
        if plan.started and plan.candidates[plan.started - 1].bypass is BypassReason.PROBE:
            gate.probe_at = tx.now + tx.settings.probe_interval
        if (new := (gate.throttle.due_at, gate.probe_at)) != (gate.endpoint.rate_limit_due_at, gate.endpoint.probe_at):
            changed.append(_Starts(plan.endpoint.id, *(to_micros(at) if at else None for at in new)))
    if changed:
        tx.send(_SAVE_STARTS, _STARTS.bind(changed))


def _next_claim(plan: _Plan, now: datetime) -> NextClaim | None:
    """Return when to claim for the endpoint again, or None if it has nothing more to send.

    It is also None under a hold with no end time, because whoever lifts such a hold dispatches the endpoint.
    """
    gate, has_more = plan.gate, len(plan.candidates) > plan.started
    hold = gate.hold(now, bypassing=True) if has_more else None
    if plan.read_again or (has_more and not hold):
        return NextClaim(plan.endpoint, payload=plan.refused_payload, only_withheld=plan.only_withheld)
    if hold and hold.until:
        until = max(hold.until, now + _SHORTEST_HOLD)
        return NextClaim(plan.endpoint, until, gate.throttle.allowance(until, gate.throttle.limit))
    if hold or not gate.breaker_open:
        return None
    if gate.probe_at and gate.probe_at > now:
        return NextClaim(plan.endpoint, min(gate.probe_at, plan.next_bypass_at or gate.probe_at))
    # A probe is due. If every delivery that was seen has gone for another reason, there may be one more to probe with.
    return NextClaim(plan.endpoint) if plan.started else None


def _make_claims(
    tx: Transaction, plans: Mapping[str, _Plan], chosen: list[tuple[Candidate, Slot]], lease: timedelta | None
) -> list[Claim]:
    """Mark the chosen deliveries as sending. Those with the same timeout share one statement and one claim id."""
    targets = {key: Target.of(plan.gate.endpoint) for key, plan in plans.items() if plan.started}
    by_timeout = defaultdict(list)
    for candidate, slot in chosen:
        by_timeout[targets[slot.endpoint_id].timeout].append(candidate.row.id)
    terms = {timeout: _id_and_expiry(tx, timeout, lease) for timeout in by_timeout}
    for timeout, delivery_ids in by_timeout.items():
        transitions.claim(tx, delivery_ids, *terms[timeout])
    claims = []
    for (row, bypass, held_since), slot in chosen:
        target = targets[slot.endpoint_id]
        claims.append(claim := Claim.of(row, target, *terms[target.timeout]))
        claim.slot, claim.ordered, claim.bypass, claim.held_since = slot, row.is_first is not None, bypass, held_since
    return claims


def _id_and_expiry(tx: Transaction, timeout: float | None, lease: timedelta | None) -> tuple[str, datetime]:
    if lease:
        return new_id(LEASE_PREFIX, tx.now), tx.now + lease
    return new_token(), tx.now + tx.settings.claim_lifetime(timeout)
