"""Finds the deliveries that are sent although a hold stops their endpoint's other deliveries.

These are test messages, the probes of an open circuit breaker, and deliveries that the breaker has held for so long
that they get a final attempt.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from sqlalchemy import bindparam, select

from ..db.models import RETRYING, QueuedDelivery
from ..db.sql import Record, Rows, first_rows, one_of, stored_like
from ..db.store import Transaction
from ..values.statuses import Priority
from . import breaker
from .due import DUE_IN_TIER, DUE_ROWS, TIERS, DueRow, Tier, by_endpoint, for_each_row
from .gate import Gate
from .rows import EndpointRow

_AT_ONCE = 32  # The most retries that are read for each number of attempts. The next claim reads more.
_NEWEST = 1000  # A probe that has had no attempt is looked for among this many of the newest due deliveries.


class BypassReason(Enum):
    TEST = auto()
    FINAL_ATTEMPT = auto()  # The breaker has held it for as long as its remaining retries would have taken.
    PROBE = auto()  # It tries whether the receiver is back.


class Candidate(NamedTuple):
    """A due delivery that may be claimed. If it bypasses an open breaker, `held_since` is when its wait began."""

    row: DueRow
    bypass: BypassReason | None = None
    held_since: datetime | None = None


@dataclass
class Bypasses:
    """The deliveries of one endpoint that bypass its holds now, in the order in which they are to be sent."""

    now: list[Candidate] = field(default_factory=list)
    next_at: datetime | None = None  # When the next delivery will have been held long enough for its final attempt.


class _Retries(Record):
    endpoint_id: str
    attempts: int


# Retries that have had the same number of attempts have the same waits ahead, so the oldest runs out of time first.
_RETRIES, _NOW = Rows("retries", _Retries), bindparam("now", type_=QueuedDelivery.due_at.type)
_first_retries = (
    DUE_ROWS.where(RETRYING, QueuedDelivery.attempts == _RETRIES["attempts"])
    .where(QueuedDelivery.endpoint_id == stored_like(QueuedDelivery.endpoint_id, _RETRIES["endpoint_id"]))
    .where(QueuedDelivery.scheduled_at <= _NOW, QueuedDelivery.due_at <= _NOW)
    .order_by(QueuedDelivery.scheduled_at)
)
_LONGEST_HELD = for_each_row(_RETRIES, first_rows(_first_retries, _AT_ONCE))

_newest = select(QueuedDelivery.id, QueuedDelivery.attempts, QueuedDelivery.due_at).where(*DUE_IN_TIER)
_newest = first_rows(_newest.order_by(QueuedDelivery.due_at.desc(), QueuedDelivery.id.desc()), _NEWEST)
_among = _newest.correlate(TIERS.table).subquery("newest").c
_untried = select(_among.id).where(_among.attempts == 0).order_by(_among.due_at.desc(), _among.id.desc()).limit(1)
_NEWEST_UNTRIED = for_each_row(TIERS, DUE_ROWS.where(one_of(QueuedDelivery.id, _untried)))


def find_bypasses(
    tx: Transaction, gates: Mapping[str, Gate[EndpointRow]], firsts: Mapping[str, Sequence[DueRow]]
) -> dict[str, Bypasses]:
    """Return the bypassing deliveries of each endpoint whose gate `is_selective`, given its first due deliveries."""
    found = {key: Bypasses() for key in gates}
    for key, gate in gates.items():
        if not gate.endpoint.deleted_at:
            found[key].now = [
                Candidate(row, BypassReason.TEST) for row in firsts.get(key, ()) if row.priority == Priority.TEST
            ]
    broken = {key: gate for key, gate in gates.items() if gate.breaker_open and not gate.passes_only_tests}
    probing = {key for key, gate in broken.items() if gate.probe_at is None or gate.probe_at <= tx.now}
    retries = by_endpoint(_longest_held_retries(tx, broken.values()))
    tiers = [Tier(key, priority) for key in probing for priority in (Priority.LIVE, Priority.BULK)]
    untried = by_endpoint(tx.send(_NEWEST_UNTRIED, {**TIERS.bind(tiers), "now": tx.now}).rows if tiers else ())
    for key, gate in broken.items():
        own, probes = found[key], untried.get(key, [])
        held = {row.id: row for row in (*firsts.get(key, ()), *retries.get(key, ())) if row.priority != Priority.TEST}
        for row in held.values():
            since = breaker.held_since(gate.endpoint, row)
            ends_at = since + tx.settings.retry_policy.waits_ahead(row.attempts)
            if ends_at <= tx.now:
                own.now.append(Candidate(row, BypassReason.FINAL_ATTEMPT, since))
            else:
                probes.append(row)
                own.next_at = min(ends_at, own.next_at or ends_at)
        going = {candidate.row.id for candidate in own.now}
        if key in probing and (probe := next((row for row in probes if row.id not in going), None)):
            own.now.append(Candidate(probe, BypassReason.PROBE, breaker.held_since(gate.endpoint, probe)))
    return found


def _longest_held_retries(tx: Transaction, gates: Collection[Gate[EndpointRow]]) -> Sequence[DueRow]:
    """Read the retries that may have been held long enough for their final attempt by the next probe."""
    policy, counts = tx.settings.retry_policy, []
    for gate in gates:
        # A retry with more waiting time ahead than this cannot run out of time before the next probe.
        longest = tx.now + tx.settings.probe_interval - (gate.endpoint.breaker_opened_at or tx.now)
        for count in range(policy.max_attempts - 1, 0, -1):
            if policy.waits_ahead(count) > longest:
                break
            counts.append(_Retries(gate.endpoint.id, count))
    return tx.send(_LONGEST_HELD, {**_RETRIES.bind(counts), "now": tx.now}).rows if counts else ()
