"""Turns an endpoint off and on: disable, pause, delete, and retry now."""

from sqlalchemy import update

from ...errors import Conflict
from ...events import EndpointDisabled
from ...rules.statuses import CancelReason, DisabledReason, RedeliveryStatus
from ...scheduling import backlog_changes, breaker, wakeups
from ...storage.models import Endpoint, Redelivery
from ...storage.store import Transaction
from ...storage.vault import EndpointSecrets
from ..access import audit
from ..lookup import find_endpoint
from ..publishing.alerts import Alert, raise_alerts


def disable(
    tx: Transaction, tenant: str | None, endpoint_id: str, reason: DisabledReason = DisabledReason.MANUAL
) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    # Decided under the row's lock, so that of two racing workers only one announces it.
    if endpoint.enabled:
        endpoint.disabled_at, endpoint.disabled_reason = tx.now, reason
        _stop_runs(tx, endpoint, CancelReason.ENDPOINT_DISABLED)
        audit.record(tx, "endpoint.disabled", reason, endpoint=endpoint)
        tx.events.append(EndpointDisabled(tenant=endpoint.tenant, endpoint_id=endpoint.id, reason=reason.value))
        facts = ("tenant", "consecutive_failures", "error_code", "status_code")
        data = {"endpoint_id": endpoint.id, "reason": reason, **{name: getattr(endpoint, name) for name in facts}}
        raise_alerts(tx, Alert.ENDPOINT_DISABLED, [data])
    # A person gets the answer when the backlog is cancelled. A worker has other things to do.
    backlog_changes.cancel_all(tx, endpoint, wait=reason is DisabledReason.MANUAL)
    return endpoint


def enable(tx: Transaction, tenant: str | None, endpoint_id: str, *, detail: str = "") -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    endpoint.consecutive_failures = 0
    if not endpoint.enabled:
        # A publish that raced with the disabling may have left a delivery waiting, and enabling resends nothing.
        backlog_changes.cancel_all(tx, endpoint)
        endpoint.disabled_at = endpoint.disabled_reason = None
        audit.record(tx, "endpoint.enabled", detail, endpoint=endpoint)
    breaker.close_breaker(tx, endpoint)
    return endpoint


def pause(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if not endpoint.paused:
        endpoint.paused_at = tx.now
        audit.record(tx, "endpoint.paused", endpoint=endpoint)
    return endpoint


def resume(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if endpoint.paused:
        breaker.note_resume(tx, endpoint)
        endpoint.paused_at = None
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
    backlog_changes.dismiss_missed(tx, endpoint.id)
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


def _stop_runs(tx: Transaction, endpoint: Endpoint, reason: CancelReason) -> None:
    tx.execute(
        update(Redelivery)
        .where(Redelivery.endpoint_id == endpoint.id, Redelivery.status == RedeliveryStatus.RUNNING)
        .values(status=RedeliveryStatus.STOPPED, stop_reason=reason, ended_at=tx.now)
    )
