"""Disables, enables, pauses, resumes and deletes an endpoint, and makes its retries due at once.

A customer is a portal link or an API key that is tied to a tenant. When anybody else pauses or disables an endpoint by
hand, the stop is recorded as an operator's, even if the endpoint was already stopped. A customer can neither undo an
operator's stop nor replace it with a stop of their own.
"""

from sqlalchemy import update

from ..access import audit
from ..access.actors import is_customer
from ..db.lookup import find_endpoint
from ..db.models import Endpoint, Redelivery
from ..db.store import Transaction
from ..db.vault import EndpointSecrets
from ..errors import Conflict, Forbidden
from ..events import EndpointDisabled
from ..publishing.alerts import Alert, raise_alerts
from ..queue import backlog_changes, breaker, wakeups
from ..queue.backlog import count_held_back
from ..values.statuses import CancelReason, DisabledReason, RedeliveryStatus
from .dismissal import dismiss_missed


def disable(
    tx: Transaction, tenant: str | None, endpoint_id: str, reason: DisabledReason = DisabledReason.MANUAL
) -> Endpoint:
    """Disable the endpoint, cancel its unfinished deliveries and stop its redelivery runs."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    by_operator = reason is DisabledReason.MANUAL and not is_customer(tx)
    # The endpoint's row is locked, so if two workers disable it at once, only the first raises the event and alert.
    if endpoint.enabled:
        endpoint.disabled_at, endpoint.disabled_reason = tx.now, reason
        _stop_runs(tx, endpoint, CancelReason.ENDPOINT_DISABLED)
        audit.record(tx, "endpoint.disabled", reason, endpoint=endpoint)
        tx.events.append(EndpointDisabled(tenant=endpoint.tenant, endpoint_id=endpoint.id, reason=reason.value))
        facts = ("tenant", "consecutive_failures", "error_code", "status_code")
        data = {"endpoint_id": endpoint.id, "reason": reason, **{name: getattr(endpoint, name) for name in facts}}
        raise_alerts(tx, Alert.ENDPOINT_DISABLED, [data])
    elif by_operator and not endpoint.disabled_by_operator:
        if endpoint.disabled_reason == DisabledReason.FAILURES:
            endpoint.disabled_reason = reason  # a recovery would enable an endpoint disabled for failures
        audit.record(tx, "endpoint.disabled", reason, endpoint=endpoint)
    endpoint.disabled_by_operator |= by_operator
    # A manual call returns only when the whole backlog is cancelled. A worker that disables an endpoint does not wait,
    # and leaves a large backlog to a chunked job.
    backlog_changes.cancel_all(tx, endpoint, wait=reason is DisabledReason.MANUAL)
    return endpoint


def enable(tx: Transaction, tenant: str | None, endpoint_id: str, *, detail: str = "") -> Endpoint:
    """Enable the endpoint, reset its failure count and close its circuit breaker. No delivery is resent.

    `detail` is added to the audit log entry.
    """
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if endpoint.disabled_by_operator and is_customer(tx):
        raise _stopped_by_operator("disabled", "enable")
    endpoint.consecutive_failures, endpoint.disabled_by_operator = 0, False
    if not endpoint.enabled:
        # A publish that was concurrent with the disabling may have left a delivery in the queue. It is cancelled here,
        # because enabling must not send old deliveries.
        backlog_changes.cancel_all(tx, endpoint)
        endpoint.disabled_at = endpoint.disabled_reason = None
        audit.record(tx, "endpoint.enabled", detail, endpoint=endpoint)
    breaker.close_breaker(tx, endpoint)
    return endpoint


def pause(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    """Hold the endpoint's deliveries in the queue until the endpoint is resumed."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    by_operator = not is_customer(tx)
    if not endpoint.paused or (by_operator and not endpoint.paused_by_operator):
        endpoint.paused_at, endpoint.paused_by_operator = endpoint.paused_at or tx.now, by_operator
        audit.record(tx, "endpoint.paused", endpoint=endpoint)
    return endpoint


def resume(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if endpoint.paused_by_operator and is_customer(tx):
        raise _stopped_by_operator("paused", "resume")
    if endpoint.paused:
        breaker.note_resume(tx, endpoint)
        endpoint.paused_at, endpoint.paused_by_operator, endpoint.expiry_counts_from = None, False, tx.now
        wakeups.dispatch(tx, endpoint.id)
        audit.record(tx, "endpoint.resumed", endpoint=endpoint)
    return endpoint


def delete(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    """Mark the endpoint as deleted, discard its secrets and cancel its unfinished deliveries. Its history is kept."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    endpoint.deleted_at = tx.now
    endpoint.sealed = tx.vault.seal(endpoint.id, EndpointSecrets(key=b""))
    endpoint.pull_token_hash = None
    _stop_runs(tx, endpoint, CancelReason.ENDPOINT_DELETED)
    backlog_changes.cancel_all(tx, endpoint, wait=True)
    dismiss_missed(tx, endpoint.id)
    audit.record(tx, "endpoint.deleted", endpoint=endpoint)
    return endpoint


def retry_now(tx: Transaction, tenant: str | None, endpoint_id: str) -> int:
    """Make the endpoint's `retrying` deliveries due immediately, and return how many deliveries that lets go."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    require_accepting(endpoint)
    count = count_held_back(tx, [endpoint]).get(endpoint.id, 0)
    make_retries_due(tx, endpoint)
    audit.record(tx, "endpoint.retried", f"{count:,} {'delivery' if count == 1 else 'deliveries'}", endpoint=endpoint)
    return count


def make_retries_due(tx: Transaction, endpoint: Endpoint) -> None:
    """Do the work of `retry_now` for an enabled endpoint that the caller has locked, without an audit log entry.

    This also closes the circuit breaker and ends any wait that the receiver requested with Retry-After.
    """
    endpoint.held_until = None
    breaker.close_breaker(tx, endpoint)
    backlog_changes.retry_now(tx, endpoint)


def require_accepting(endpoint: Endpoint) -> None:
    """Raise `Conflict` if the endpoint is deleted or disabled. A paused endpoint still accepts deliveries."""
    if endpoint.deleted:
        raise Conflict(
            "endpoint_not_accepting",
            f"The endpoint {endpoint.id} was deleted; create a new one and have the producer publish again.",
        )
    if not endpoint.enabled:
        raise Conflict(
            "endpoint_not_accepting",
            f"The endpoint {endpoint.id} is disabled ({endpoint.disabled_reason}); enable it first.",
            hint=f"The command is `webhooks-admin enable {endpoint.id}`.",
        )


def _stopped_by_operator(stopped: str, undo: str) -> Forbidden:
    cause = f"The provider {stopped} this endpoint, so only the provider can {undo} it."
    return Forbidden(cause, hint="Ask an operator, or use a key that is not tied to a tenant.")


def _stop_runs(tx: Transaction, endpoint: Endpoint, reason: CancelReason) -> None:
    """Stop the endpoint's running bulk redeliveries and replays."""
    tx.execute(
        update(Redelivery)
        .where(Redelivery.endpoint_id == endpoint.id, Redelivery.status == RedeliveryStatus.RUNNING)
        .values(status=RedeliveryStatus.STOPPED, stop_reason=reason, ended_at=tx.now)
    )
