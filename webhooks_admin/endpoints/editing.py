"""Changes the fields of an existing endpoint."""

from typing import Unpack

from ..access import audit
from ..access.actors import is_customer
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..queue import backlog_changes, breaker, wakeups
from . import revisions, tenant_limits
from .draft import Draft
from .validation import Fields, apply_changes


def update_endpoint(tx: Transaction, tenant: str | None, endpoint_id: str, **fields: Unpack[Fields]) -> Endpoint:
    """Validate and store the given fields of an endpoint. Fields that are left out keep their values.

    A new `secret`, or a `signing` scheme that needs a different kind of key, replaces the signing key immediately. Use
    `rotate_secret` to let the old key keep signing for a grace period.
    """
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    draft = Draft.of(endpoint, tx.vault)
    changed = apply_changes(tx, draft, fields)
    old_filter, old_outline = endpoint.filter, revisions.outline_of(endpoint, tx.settings)
    for column, value in draft.column_values(endpoint.id, tx.vault).items():
        setattr(endpoint, column, value)
    revisions.save_revision_if_changed(tx, endpoint, old_outline)
    with tenant_limits.refusing_duplicate_uid():
        tx.flush()
    tenant_limits.check_condition_limit(tx, endpoint.tenant, old_filter, endpoint.filter)
    if "url" in changed:
        endpoint.held_until = None  # this Retry-After came from the previous URL
        breaker.close_breaker(tx, endpoint)
    if "filter" in changed or (endpoint.filter and "event_types" in changed):
        endpoint.filter_changed_at = tx.now
    if "template" in changed:
        endpoint.template_changed_at = tx.now
    if "rate_limit_per_minute" in changed:
        _start_new_rate_limit(tx, endpoint)
    if "ordered" in changed:
        backlog_changes.change_order(tx, endpoint)
    if {"url", "rate_limit_per_minute"} & set(changed):
        wakeups.dispatch(tx, endpoint.id)
    if changed:
        audit.record(tx, "endpoint.updated", ", ".join(changed), endpoint=endpoint)
    return endpoint


def _start_new_rate_limit(tx: Transaction, endpoint: Endpoint) -> None:
    endpoint.rate_limit_by_customer = is_customer(tx)
    if endpoint.rate_limit_by_customer and endpoint.planned_rate_limit:
        # The throttle keeps its state. Otherwise the customer could get a new burst with every change.
        tenant_limits.check_customers_rate_limit(endpoint.rate_limit_per_minute, endpoint.planned_rate_limit)
    else:
        endpoint.rate_limit_due_at = None
