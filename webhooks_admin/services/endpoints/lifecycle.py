"""Turns an endpoint off and on: disable, pause, delete, and retry now."""

from sqlalchemy import update

from ...errors import Conflict
from ...events import EndpointDisabled
from ...rules.statuses import CancelReason, DisabledReason, RedeliveryStatus
from ...scheduling import transitions, wakeups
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
        _drop_work(tx, endpoint, CancelReason.ENDPOINT_DISABLED)
        audit.record(tx, "endpoint.disabled", reason, endpoint=endpoint)
        tx.events.append(EndpointDisabled(tenant=endpoint.tenant, endpoint_id=endpoint.id, reason=reason.value))
        facts = ("tenant", "consecutive_failures", "error_code", "status_code")
        data = {"endpoint_id": endpoint.id, "reason": reason, **{name: getattr(endpoint, name) for name in facts}}
        raise_alerts(tx, Alert.ENDPOINT_DISABLED, [data])
    return endpoint


def enable(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    endpoint.consecutive_failures = 0
    if not endpoint.enabled:
        # A publish that raced with the disabling may have left a delivery waiting, and enabling resends nothing.
        transitions.cancel_backlog(tx, endpoint.id, CancelReason.ENDPOINT_DISABLED)
        endpoint.disabled_at = endpoint.disabled_reason = None
        audit.record(tx, "endpoint.enabled", endpoint=endpoint)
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
        endpoint.paused_at = None
        wakeups.dispatch(tx, endpoint.id)
        audit.record(tx, "endpoint.resumed", endpoint=endpoint)
    return endpoint


def delete(tx: Transaction, tenant: str | None, endpoint_id: str) -> Endpoint:
    """The history stays; the secrets do not."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    endpoint.deleted_at = tx.now
    endpoint.sealed = tx.vault.seal(endpoint.id, EndpointSecrets(key=b""))
    _drop_work(tx, endpoint, CancelReason.ENDPOINT_DELETED)
    audit.record(tx, "endpoint.deleted", endpoint=endpoint)
    return endpoint


def retry_now(tx: Transaction, tenant: str | None, endpoint_id: str) -> int:
    """Make the `retrying` deliveries due, and return how many there are."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    require_accepting(endpoint)
    endpoint.held_until = None
    count = transitions.make_retries_due(tx, endpoint.id)
    if not endpoint.paused:
        wakeups.dispatch(tx, endpoint.id)
    audit.record(tx, "endpoint.retried", f"{count:,} {'delivery' if count == 1 else 'deliveries'}", endpoint=endpoint)
    return count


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


def _drop_work(tx: Transaction, endpoint: Endpoint, reason: CancelReason) -> None:
    transitions.cancel_backlog(tx, endpoint.id, reason)
    tx.execute(
        update(Redelivery)
        .where(Redelivery.endpoint_id == endpoint.id, Redelivery.status == RedeliveryStatus.RUNNING)
        .values(status=RedeliveryStatus.STOPPED, stop_reason=reason, ended_at=tx.now)
    )
