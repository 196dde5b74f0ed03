"""Records attempts together with their deliveries' next states, a group at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import insert, update

from ..events import DeliveryFailed, DeliverySucceeded, Event
from ..rules.ids import new_id, new_token
from ..rules.jobs import Deliver
from ..rules.outcomes import Fail, Retry, Succeed, next_step
from ..rules.statuses import CancelReason, Priority, Status
from ..rules.times import to_micros
from ..services.alerts import Alert, raise_alerts
from ..storage.models import Attempt, Delivery
from ..storage.sql import Rows
from ..storage.store import Transaction
from .health import judge_endpoints
from .locks import EndpointState, lock_endpoints
from .results import Result
from .rollups import count_attempts

_NEXT = Rows(
    "next",
    id=str,
    claim=str,
    status=str,
    attempts=int,
    error_code=str,
    status_code=int,
    cancel_reason=str,
    due_at=int,
    token=str,
)
_MOVE_ON = (
    update(Delivery)
    # A claim's token is on the row only while it is `sending`, so a result after a takeover changes nothing.
    .where(Delivery.id == _NEXT["id"], Delivery.token == _NEXT["claim"])
    .values(claim_expires_at=None, **{name: _NEXT[name] for name in _NEXT.columns if name not in ("id", "claim")})
    .returning(Delivery.id, Delivery.series, Delivery.attempts)
)
_ATTEMPTS = Rows(
    "new",
    id=str,
    delivery_id=str,
    endpoint_id=str,
    tenant=str,
    event_type=str,
    series=int,
    number=int,
    started_at=int,
    duration_ms=int,
    status_code=int,
    retry_after=int,
    address=str,
    error_code=str,
    error_message=str,
    response_truncated=bool,
    response_excerpt=str,
)
_INSERT = insert(Attempt).from_select(list(_ATTEMPTS.columns), _ATTEMPTS.select())


@dataclass(slots=True)
class _RetryJob:
    token: str
    at: datetime


def record(tx: Transaction, results: Sequence[Result]) -> list[Result]:
    """Returns the results that counted, each with its `status` set; the others' claims had been taken over."""
    endpoints = lock_endpoints(tx, {result.claim.target.id for result in results}, wait=True)
    jobs: dict[int, _RetryJob] = {}
    rows = []
    for result in results:
        claim, outcome = result.claim, result.outcome
        reason = _decide(tx, result, endpoints[claim.target.id])
        due_at = result.next_attempt_at
        retry = (to_micros(due_at), _job_for(tx, jobs, due_at)) if due_at else (None, None)
        state = (result.status, claim.number, outcome.error_code, outcome.status_code, reason)
        rows.append((claim.delivery_id, claim.token, *state, *retry))
    moved = set(map(tuple, tx.execute(_MOVE_ON, _NEXT.bind(rows)).all()))
    results = [r for r in results if (r.claim.delivery_id, r.claim.series, r.claim.number) in moved]
    if not results:
        return []

    tx.execute(_INSERT, _ATTEMPTS.bind([_attempt_row(result) for result in results]))
    tx.jobs += [Deliver((job.token,), job.at) for job in jobs.values()]
    if tx.store.announce:
        tx.events += map(_event, results)
    failed = [r for r in results if r.status is Status.FAILED and r.claim.priority != Priority.TEST]
    raise_alerts(tx, Alert.DELIVERY_FAILED, [result.facts() for result in failed])
    judge_endpoints(tx, endpoints, results)
    # Last, because every worker adds to the same few rows and holds them until it commits.
    count_attempts(tx, results)
    return results


def _decide(tx: Transaction, result: Result, endpoint: EndpointState) -> CancelReason | None:
    claim = result.claim
    last = claim.priority == Priority.TEST or result.found_gone(endpoint.url, tx.settings)
    result.next_attempt_at = None
    match next_step(result.outcome, claim.number, tx.settings.retry_policy, last=last):
        case Succeed():
            result.status = Status.SUCCEEDED
        case Fail():
            result.status = Status.FAILED
        case Retry() if endpoint.unwanted:
            result.status = Status.CANCELLED
            return endpoint.unwanted
        case Retry(after):
            result.status, result.next_attempt_at = Status.RETRYING, result.ended_at + after
    return None


def _job_for(tx: Transaction, jobs: dict[int, _RetryJob], due_at: datetime) -> str | None:
    """Retries that fall due within one second share a delayed job. A long wait gets none; the sweep sends it."""
    wait = due_at - tx.now
    if wait > tx.settings.max_delay:
        return None
    job = jobs.setdefault(wait // timedelta(seconds=1), _RetryJob(new_token(), due_at))
    job.at = max(job.at, due_at)
    return job.token


def _attempt_row(result: Result) -> tuple[object, ...]:
    claim, outcome = result.claim, result.outcome
    return (
        new_id("att", result.started_at),
        claim.delivery_id,
        claim.target.id,
        claim.target.tenant,
        claim.event_type,
        claim.series,
        claim.number,
        to_micros(result.started_at),
        result.duration_ms,
        outcome.status_code,
        outcome.retry_after,
        outcome.address,
        outcome.error_code,
        outcome.error_message,
        outcome.truncated,
        outcome.excerpt,
    )


def _event(result: Result) -> Event:
    facts = result.facts()
    if result.outcome.accepted:
        del facts["error_code"]
        return DeliverySucceeded(**facts)
    return DeliveryFailed(**facts, final=result.next_attempt_at is None, next_attempt_at=result.next_attempt_at)
