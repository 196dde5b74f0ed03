"""Creates and changes endpoints, and manages their signing keys."""

from typing import Unpack

from ..access import audit
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..queue import backlog_changes, breaker, wakeups
from . import revisions
from .validation import Fields, apply_fields, comparable_values, refusing_a_taken_uid


def update_endpoint(tx: Transaction, tenant: str | None, endpoint_id: str, **fields: Unpack[Fields]) -> Endpoint:
    """A `secret`, or a `signing` scheme that needs another key, replaces it at once; `rotate_secret` gives a grace."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    secrets = tx.vault.unseal(endpoint.id, endpoint.sealed)
    before, outline = comparable_values(endpoint, secrets), revisions.outline_of(endpoint, tx.settings)
    for refusal in apply_fields(tx, endpoint, secrets, fields):
        raise refusal
    endpoint.sealed = tx.vault.seal(endpoint.id, secrets)
    revisions.keep_if_changed(tx, endpoint, outline)
    with refusing_a_taken_uid():
        tx.flush()
    changed = [name for name, value in comparable_values(endpoint, secrets).items() if value != before[name]]
    if "url" in changed:
        endpoint.held_until = None  # asked for by the receiver that was there before
        breaker.close_breaker(tx, endpoint)
    if "filter" in changed or (endpoint.filter and "event_types" in changed):
        endpoint.filter_changed_at = tx.now
    if "template" in changed:
        endpoint.template_changed_at = tx.now
    if "rate_limit_per_minute" in changed:
        endpoint.rate_limit_due_at = None
    if "ordered" in changed:
        backlog_changes.change_order(tx, endpoint)
    if {"url", "rate_limit_per_minute"} & set(changed):
        wakeups.dispatch(tx, endpoint.id)
    if changed:
        audit.record(tx, "endpoint.updated", ", ".join(changed), endpoint=endpoint)
    return endpoint
