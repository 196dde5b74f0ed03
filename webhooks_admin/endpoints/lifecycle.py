"""Turns an endpoint off and on: disable, pause, delete, and retry now.

A pause or a disabling by anyone but a customer is an operator's stop, even if the endpoint was stopped already. A
customer can neither undo it nor replace it with a stop of their own.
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
from ..values.statuses import CancelReason, DisabledReason, RedeliveryStatus
from .dismissal import dismiss_missed


def disable(
    tx: Transaction, tenant: str | None, endpoint_id: str, reason: DisabledReason = DisabledReason.MANUAL
) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    by_operator = reason is DisabledReason.MANUAL and not is_customer(tx)
    # Decided under the row's lock, so that of two racing workers only one announces it.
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
            endpoint.disabled_reason = reason  # or a recovery would enable it
        audit.record(tx, "endpoint.disabled", reason, endpoint=endpoint)
    endpoint.disabled_by_operator |= by_operator
    # A person gets the answer when the backlog is cancelled. A worker has other things to do.
    backlog_changes.cancel_all(tx, endpoint, wait=reason is DisabledReason.MANUAL)
    return endpoint


def enable(tx: Transaction, tenant: str | None, endpoint_id: str, *, detail: str = "") -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if endpoint.disabled_by_operator and is_customer(tx):
        raise _stopped_by_operator("disabled", "enable")
    endpoint.consecutive_failures, endpoint.disabled_by_operator = 0, False
    if not endpoint.enabled:
        # A publish that raced with the disabling may have left a delivery waiting, and enabling resends nothing.
        backlog_changes.cancel_all(tx, endpoint)
        endpoint.disabled_at = endpoint.disabled_reason = None
        audit.record(tx, "endpoint.enabled", detail, endpoint=endpoint)
    breaker.close_breaker(tx, endpoint)
    return endpoint


def pause(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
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
        endpoint.paused_at, endpoint.paused_by_operator = None, False
        wakeups.dispatch(tx, endpoint.id)
        audit.record(tx, "endpoint.resumed", endpoint=endpoint)
    return endpoint


def delete(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    """The history stays; the secrets do not."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    endpoint.deleted_at = tx.now
    endpoint.sealed = tx.vault.seal(endpoint.id, EndpointSecrets(key=b""))
    _stop_runs(tx, endpoint, CancelReason.ENDPOINT_DELETED)
    backlog_changes.cancel_all(tx, endpoint, wait=True)
    dismiss_missed(tx, endpoint.id)
    audit.record(tx, "endpoint.deleted", endpoint=endpoint)
    return endpoint


def retry_now(tx: Transaction, tenant: str | None, endpoint_id: str) -> int:
    """Make the `retrying` deliveries due, and return how many there are."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    require_accepting(endpoint)
    count = hurry(tx, endpoint)
    audit.record(tx, "endpoint.retried", f"{count:,} {'delivery' if count == 1 else 'deliveries'}", endpoint=endpoint)
    return count


def hurry(tx: Transaction, endpoint: Endpoint) -> int:
    """`retry_now` for an endpoint that is locked and enabled. It ends the holds that the receiver's failures caused."""
    endpoint.held_until = None
    breaker.close_breaker(tx, endpoint)
    return backlog_changes.retry_now(tx, endpoint)


def require_accepting(endpoint: Endpoint) -> None:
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
    return Forbidden(cause, hint="That takes an operator, or a key that is not tied to a tenant.")


def _stop_runs(tx: Transaction, endpoint: Endpoint, reason: CancelReason) -> None:
    tx.execute(
        update(Redelivery)
        .where(Redelivery.endpoint_id == endpoint.id, Redelivery.status == RedeliveryStatus.RUNNING)
        .values(status=RedeliveryStatus.STOPPED, stop_reason=reason, ended_at=tx.now)
    )
