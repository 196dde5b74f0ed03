"""Changes a tenant's name, contacts and limits."""

from typing import Any, Unpack

from ..access import audit
from ..db.models import Tenant
from ..db.store import Transaction
from ..errors import Invalid
from ..tenants.registry import ensure_tenants, find_tenant
from ..values.names import SYSTEM_TENANT, clean_name
from ..values.times import format_duration
from .validation import Fields, clean_value


def update_tenant(tx: Transaction, tenant_id: str, **fields: Unpack[Fields]) -> Tenant:
    """Validate and store the given fields of a tenant, creating it if need be. The other fields keep their values."""
    tenant_id = clean_name(tenant_id, "tenant")
    check_has_plan(tenant_id)
    cleaned = {field: clean_value(value, field) for field, value in fields.items()}
    ensure_tenants(tx, [tenant_id])
    tenant = find_tenant(tx, tenant_id, lock=True)
    changes = {field: value for field, value in cleaned.items() if value != getattr(tenant, field)}
    if (changes.get("payload_retention") or 0) > tx.settings.history_retention.total_seconds():
        problem = f"can be {format_duration(tx.settings.history_retention)} at most, after which messages are deleted."
        raise Invalid("payload_retention", problem, hint="The setting is history_retention.")
    if changes:
        details = [_describe(field, getattr(tenant, field), value) for field, value in changes.items()]
        for field, value in changes.items():
            setattr(tenant, field, value)
        audit.record(tx, "tenant.updated", ", ".join(details), tenant=tenant_id)
        tx.follow_ups.append(tx.store.cache.forget)  # Other processes see the change when their caches expire.
    return tenant


def check_has_plan(tenant_id: str) -> None:
    if tenant_id == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} holds this installation's alerts, and has no plan.")


def _describe(field: str, old: Any, new: Any) -> str:
    """Describe one change for the audit log, which is given no names or addresses because they are personal data."""
    if field in ("name", "contact_emails"):
        return field
    unit = " s" if field == "payload_retention" else ""
    old, new = ("the default" if value is None else f"{value}{unit}" for value in (old, new))
    return f"{field} from {old} to {new}"
