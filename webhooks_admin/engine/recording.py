"""Records a group of attempts, together with the next state of each of their deliveries, in one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..db.models import Attempt
from ..db.pipeline import Statement
from ..db.sql import Bytes, Record, Rows
from ..db.store import Transaction
from ..events import DeliveryFailed, DeliverySucceeded, Event
from ..protocol.outcomes import Fail, Retry, Succeed, next_step
from ..publishing.alerts import Alert, raise_alerts
from ..queue import ordering, transitions, withholding
from ..queue.bypass import BypassReason
from ..queue.gate import cancel_reason
from ..queue.rows import EndpointRow, FinishedRow, QueuedRow, existing_endpoints, lock_endpoints, read_queued
from ..queue.wakeups import RetryJobs
from ..sending.results import Result
from ..usage import counting as usage
from ..values.ids import NewIds
from ..values.statuses import CancelReason, Priority, Status
from ..values.times import from_micros, to_micros
from .health import update_health
from .rollups import count_attempts, count_deliveries, earlier_successes


class Recorded(NamedTuple):
    """The outcome of `record`. A result in neither list made no request, or came after its claim had expired."""

    counted: list[Result]  # The results that were stored. Each has its `status` set.
    locked: list[Result]  # The results whose endpoints another transaction has locked.


def record(tx: Transaction, results: Sequence[Result], *, wait: bool = False) -> Recorded:
    """Store the results whose deliveries still have their claim, and apply them to the deliveries and endpoints."""
    endpoint_ids = {result.claim.target.id for result in results}
    locking = lock_endpoints(tx, endpoint_ids, wait=wait)
    successes = earlier_successes(tx, results)
    rows = {row.id: row for row in read_queued(tx, (result.claim.delivery_id for result in results)).rows}
    endpoints = {endpoint.id: endpoint for endpoint in locking.rows}
    locked = existing_endpoints(tx, endpoint_ids - endpoints.keys())

    retractions = _retractions_of_unsuccessful(tx, results, endpoints)

    counted, claimed, states, jobs = [], [], [], RetryJobs(tx)
    for result in results:
        row, endpoint = rows.get(result.claim.delivery_id), endpoints.get(result.claim.target.id)
        if row and endpoint and row.claim_id == result.claim.id:
            reason = None if result.outcome.accepted else _why_unwanted(row, endpoint, row.id in retractions)
            if result.started:
                counted.append(result)
                claimed.append(row)
                states.append(_next_state(tx, result, row, endpoint, jobs, reason))
            else:
                states.append(transitions.unclaimed(row, result.claim.due_at, reason))
    transitions.finish(tx, states)
    if retractions:
        cancelled = (row for row in states if isinstance(row, FinishedRow) and row.status == Status.CANCELLED)
        withholding.count_cancelled(tx, (retractions[row.id] for row in cancelled if row.id in retractions))
    ordering.advance(tx, (rows[state.id] for state in states))
    if counted:
        _insert_attempts(tx, counted, claimed)
        jobs.queue()
        if tx.store.announce:
            tx.events += map(_event, counted)
        if tracer := tx.store.tracer:
            tx.follow_ups.append(partial(tracer.add, map(Result.span, counted)))
        staying = [result for result in counted if not endpoints[result.claim.target.id].being_erased]
        failed = [r for r in staying if r.status is Status.FAILED and r.claim.priority != Priority.TEST]
        raise_alerts(tx, Alert.DELIVERY_FAILED, [result.facts() for result in failed])
        update_health(tx, endpoints, staying)
        # These come last, because all workers add to the same few rows, which stay locked until the commit.
        count_attempts(tx, counted)
        ended = (
            (row, r.status, to_micros(r.started_at) + r.duration_ms * 1000)
            for row, r in zip(claimed, counted, strict=True)
        )
        count_deliveries(tx, ended, set(successes.rows if successes else ()))
    return Recorded(counted, [result for result in results if result.claim.target.id in locked])


def _retractions_of_unsuccessful(
    tx: Transaction, results: Sequence[Result], endpoints: Mapping[str, EndpointRow]
) -> dict[str, str]:
    """Return, by delivery id, the retraction of each delivery that has not succeeded and must not be tried again."""
    claims = (result.claim for result in results if not result.outcome.accepted and result.claim.target.id in endpoints)
    suspects = [c.delivery_id for c in claims if withholding.may_be_retracted(endpoints[c.target.id], c.delivery_id)]
    return withholding.retractions_by_delivery(tx, suspects)


def _next_state(
    tx: Transaction,
    result: Result,
    row: QueuedRow,
    endpoint: EndpointRow,
    jobs: RetryJobs,
    unwanted: CancelReason | None,
) -> QueuedRow | FinishedRow:
    """Return the delivery's row after this attempt: finished, or waiting for a retry."""
    claim, outcome = result.claim, result.outcome
    row.attempts, row.error_code, row.status_code = claim.number, outcome.error_code, outcome.status_code
    row.claim_id = row.claim_expires_at = None
    if row.payload_erased:  # The reply may quote the payload, so it is not stored either.
        result.outcome = replace(outcome, excerpt=None)
    last = claim.priority == Priority.TEST or result.found_gone(endpoint.url, tx.settings)
    last |= claim.bypass is BypassReason.FINAL_ATTEMPT and not outcome.is_sending_side_error
    reason = None
    match next_step(outcome, claim.number, tx.settings.retry_policy, last=last):
        case Succeed():
            result.status = Status.SUCCEEDED
        case Fail():
            result.status = Status.FAILED
        case Retry() if reason := unwanted:
            result.status = Status.CANCELLED
        case Retry(after):
            result.status = row.status = Status.RETRYING
            due_at = to_micros(result.ended_at + after)
            row.scheduled_at = due_at + _ahead_of_schedule(result, row)
            if claim.number + 1 >= tx.settings.retry_policy.max_attempts:
                due_at = max(due_at, row.scheduled_at)  # The last attempt never comes before its scheduled time.
            row.due_at, result.next_attempt_at = due_at, from_micros(due_at)
            row.dispatch_token = jobs.token_for(endpoint.kind, result.next_attempt_at)
            return row
    finished = transitions.ended(row, result.status, reason)
    finished.needs_resend &= not (endpoint.deleted_at or unwanted is CancelReason.RETRACTED)
    return finished


def _why_unwanted(row: QueuedRow, endpoint: EndpointRow, retracted: bool) -> CancelReason | None:
    """Return the reason to cancel a claimed delivery instead of letting it wait again, if there is one."""
    reason = CancelReason.RETRACTED if retracted else cancel_reason(endpoint)
    if reason is CancelReason.ENDPOINT_DISABLED and row.priority == Priority.TEST:
        reason = None  # A disabled endpoint still gets its tests.
    return reason or (CancelReason.MANUAL if row.payload_erased else None)


def _ahead_of_schedule(result: Result, row: QueuedRow) -> int:
    """Return by how many microseconds the circuit breaker brought this attempt forward, or minus the time it held it.

    The delivery's later retries are scheduled as if that had not happened. Any other lateness is not made up for.
    """
    started_at = to_micros(result.started_at)
    if held_since := result.claim.held_since:
        return to_micros(held_since) - started_at
    return max((row.scheduled_at or started_at) - started_at, 0)


class _NewAttempt(Record):
    id: str
    delivery_id: str
    endpoint_id: str
    tenant: str
    event_type: str
    series: int
    number: int
    started_at: int
    duration_ms: int
    status_code: int | None
    retry_after: int | None
    revision: int
    address: str | None
    error_code: str | None
    response_truncated: bool
    message: int | None  # This and `excerpt` are references to encrypted values; see `Bytes`.
    excerpt: int | None


_ATTEMPTS = Rows("new", _NewAttempt)
_INSERT: Statement[None] = Statement(
    _ATTEMPTS.insert(
        Attempt, error_message=Bytes.at(_ATTEMPTS["message"]), response_excerpt=Bytes.at(_ATTEMPTS["excerpt"])
    )
)


def _insert_attempts(tx: Transaction, results: Sequence[Result], deliveries: Sequence[QueuedRow]) -> None:
    ids, texts, attempts = NewIds("att", len(results)), Bytes(), []

    def encrypted(text: str | None) -> int | None:
        return None if text is None else texts.add(tx.vault.encrypt_text(text))

    for result, delivery in zip(results, deliveries, strict=True):
        outcome = result.outcome
        attempt = _NewAttempt(
            id=ids.take(result.started_at)[0],
            delivery_id=delivery.id,
            endpoint_id=delivery.endpoint_id,
            tenant=delivery.tenant,
            event_type=delivery.event_type,
            series=delivery.series,
            number=delivery.attempts,
            started_at=to_micros(result.started_at),
            duration_ms=result.duration_ms,
            status_code=outcome.status_code,
            retry_after=outcome.retry_after,
            revision=result.claim.target.revision,
            address=outcome.address,
            error_code=outcome.error_code,
            response_truncated=outcome.truncated,
            message=encrypted(outcome.error_message),
            excerpt=encrypted(outcome.excerpt),
        )
        attempts.append(attempt)
    tx.send(_INSERT, _ATTEMPTS.bind(attempts) | texts.bind())
    usage.count_attempts(tx, ((attempt.id, attempt.tenant, attempt.started_at) for attempt in attempts))


def _event(result: Result) -> Event:
    facts = result.facts()
    if result.outcome.accepted:
        del facts["error_code"]
        return DeliverySucceeded(**facts)
    return DeliveryFailed(**facts, final=result.next_attempt_at is None, next_attempt_at=result.next_attempt_at)
