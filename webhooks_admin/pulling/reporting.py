"""Records the results that a consumer reports. Each is an attempt, and is judged like a receiver's reply."""

import re
from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import select

from ..access.pull_tokens import Consumer
from ..db.disclosure import UNRESTRICTED, reading_as
from ..db.models import Message
from ..db.store import Store, Transaction
from ..engine.recording import record
from ..protocol.masking import Mask, credentials
from ..protocol.outcomes import ErrorCode, Outcome, describe_reported_status, is_success
from ..queue.rows import lock_endpoints, read_queued
from ..sending.claim import Claim, Target
from ..sending.results import Result, log_attempts
from ..values.times import from_micros

_RECEIPT = re.compile(r"(dlv_[0-9a-f]{32})\.\w+")


class Report(Protocol):
    receipt: str
    status_code: int
    excerpt: str | None


def receipt_of(claim: Claim) -> str:
    return f"{claim.delivery_id}.{claim.id}"


def report(store: Store, consumer: Consumer, reports: Sequence[Report], token: str) -> int:
    """Record the reports whose leases still last, and return how many those are. The others change nothing.

    `token` is the consumer's pull token, which is masked if an excerpt repeats it.
    """
    by_receipt = {
        each.receipt.strip(): each for each in reversed(reports)
    }  # Of two with one receipt, the first counts.
    if not (delivery_ids := [parts[1] for parts in map(_RECEIPT.fullmatch, reversed(by_receipt)) if parts]):
        return 0
    with reading_as(UNRESTRICTED), store.write() as tx:
        if not (claims := [each for each in _leases(tx, consumer, delivery_ids) if receipt_of(each) in by_receipt]):
            return 0
        if store.tracer:
            _attach_traceparents(tx, claims)
        target = claims[0].target
        mask = Mask([*credentials(tx.vault.unseal(target.id, target.sealed).headers, "", None), token])
        outcomes = (
            _outcome(by_receipt[receipt_of(each)], target, mask, tx.settings.max_response_bytes) for each in claims
        )
        results = [Result.of_lease(claim, outcome, tx.now) for claim, outcome in zip(claims, outcomes, strict=True)]
        counted = record(tx, results, wait=True).counted
    log_attempts(counted)
    return len(counted)


def commit(store: Store, results: Sequence[Result]) -> None:
    """Record the results of leases that never reached the consumer."""
    with store.write() as tx:
        counted = record(tx, results, wait=True).counted
    log_attempts(counted)


def _leases(tx: Transaction, consumer: Consumer, delivery_ids: Sequence[str]) -> list[Claim]:
    """Lock the consumer's endpoint, and return the running leases on those of the deliveries that are its own."""
    locking, reading = lock_endpoints(tx, [consumer.endpoint_id], wait=True), read_queued(tx, delivery_ids)
    if not locking.rows:
        return []
    target, rows, claims = Target.of(locking.rows[0]), {row.id: row for row in reading.rows}, []
    for row in filter(None, map(rows.get, dict.fromkeys(delivery_ids))):
        if row.endpoint_id == target.id and (expires_at := from_micros(row.claim_expires_at or 0)) > tx.now:
            claims.append(Claim.of(row, target, str(row.claim_id), expires_at))
    return claims


def _attach_traceparents(tx: Transaction, claims: Sequence[Claim]) -> None:
    wanted = select(Message.id, Message.traceparent).where(Message.id.in_({each.message_id for each in claims}))
    traceparents = {row.id: row.traceparent for row in tx.execute(wanted)}
    for claim in claims:
        claim.traceparent = traceparents.get(claim.message_id)


def _outcome(reported: Report, target: Target, mask: Mask, most_bytes: int) -> Outcome:
    status, content = reported.status_code, (reported.excerpt or "").encode()
    outcome = Outcome(status_code=status, excerpt="", truncated=len(content) > most_bytes)
    if excerpt := content[:most_bytes].decode(errors="ignore").replace("\0", "\ufffd"):
        outcome.excerpt = mask.apply(excerpt, truncated=outcome.truncated)
    if not is_success(status, target.accepted_statuses):
        outcome.error_code = ErrorCode.REDIRECT_NOT_FOLLOWED if 300 <= status < 400 else ErrorCode.HTTP_STATUS
        outcome.error_message = describe_reported_status(status)
    return outcome
