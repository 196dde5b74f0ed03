"""Creates endpoints, one at a time or many at once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

from sqlalchemy import insert

from ..access import audit
from ..access.actors import is_customer
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..errors import Invalid
from ..protocol.urls import parse_url
from ..tenants.registry import ensure_tenants
from ..values.ids import new_id
from ..values.names import clean_name
from ..values.statuses import DisabledReason, EndpointKind
from ..values.times import MICROSECOND
from . import tenant_limits
from .draft import Draft
from .signing_keys import scheme_of
from .validation import Fields, apply_fields


def create_endpoint(tx: Transaction, tenant: str, *, enabled: bool = True, **fields: Unpack[Fields]) -> Endpoint:
    """Validate the fields and store a new endpoint. The tenant is created too if it does not exist yet."""
    (endpoint_id,) = add_endpoints(tx, [draft_endpoint(tx, tenant, fields, enabled)])
    return find_endpoint(tx, None, endpoint_id)


def draft_endpoint(tx: Transaction, tenant: str, fields: Fields, enabled: bool = True) -> Draft:
    """Validate the fields of a new endpoint and return its draft, without querying the database.

    A signing key is generated unless the fields include a `secret`.
    """
    draft = Draft(clean_name(tenant, "tenant"), disabled_reason=None if enabled else DisabledReason.MANUAL)
    apply_fields(tx, draft, fields)
    if draft.kind == EndpointKind.PUSH and not draft.url:
        raise Invalid("url", "is required.")
    draft.secrets.key = draft.secrets.key or scheme_of(draft).new_key()
    return draft


def add_endpoints(tx: Transaction, drafts: Sequence[Draft]) -> list[str]:
    """Store the drafts as new endpoints and return their ids. Raises `Invalid` if a tenant would exceed a limit."""
    added = Counter(draft.tenant for draft in drafts)
    existing, maximums = tenant_limits.count_by_tenant(tx, added), tenant_limits.planned_maximums(tx, added)
    for tenant, count in added.items():
        tenant_limits.check_endpoint_limit(tx, existing[tenant] + count - 1, maximums.get(tenant))
    ensure_tenants(tx, added)
    subjects, rows, by_customer = [], [], is_customer(tx)
    for position, draft in enumerate(drafts):
        created_at = tx.now + MICROSECOND * position  # distinct times keep the drafts' order in lists
        endpoint_id, disabled = new_id("ep", created_at), draft.disabled_reason is not None
        rows.append(
            {
                **draft.column_values(endpoint_id, tx.vault),
                "id": endpoint_id,
                "created_at": created_at,
                "disabled_at": created_at if disabled else None,
                "disabled_by_operator": disabled and not by_customer,
                **(_customers_throttle(tx, draft) if by_customer else {}),
            }
        )
        detail = (parse_url(draft.url).origin.authority if draft.url else draft.kind) + (
            " (disabled)" if disabled else ""
        )
        subjects.append(audit.Subject(draft.tenant, endpoint_id, detail))
    if rows:
        with tenant_limits.refusing_duplicate_uid():
            tx.execute(insert(Endpoint), rows)
    if by_customer:
        for tenant, maximum in maximums.items():
            tenant_limits.check_plan_maximum(tx, tenant, maximum)
    for tenant, new_filter in {draft.tenant: draft.filter for draft in drafts if draft.filter}.items():
        tenant_limits.check_condition_limit(tx, tenant, None, new_filter)
    audit.record_each(tx, "endpoint.created", subjects)
    return [row["id"] for row in rows]


def _customers_throttle(tx: Transaction, draft: Draft) -> dict[str, Any]:
    """Check a customer's new endpoint against the plan's rate limit, and return the columns that keep it there."""
    planned = tenant_limits.planned_rate_limit(tx, draft.tenant)
    tenant_limits.check_customers_rate_limit(draft.rate_limit_per_minute, planned)
    due_at = tenant_limits.throttle_left_behind(tx, draft.tenant) if planned else None
    return {"rate_limit_by_customer": True, "rate_limit_due_at": due_at}
