"""Creates endpoints, one at a time or many at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Unpack, cast

from sqlalchemy import func, insert, select

from ..access import audit
from ..access.actors import is_customer
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.sql import Keys
from ..db.store import Transaction
from ..db.vault import EndpointSecrets
from ..errors import Invalid
from ..protocol.urls import parse_url
from ..tenants.registry import ensure_tenants
from ..values.ids import new_id
from ..values.names import clean_name
from ..values.statuses import DisabledReason
from ..values.times import MICROSECOND
from .validation import Fields, UnsavedEndpoint, apply_fields, refusing_a_taken_uid

_TENANTS = Keys("tenants")
_COUNTS = (
    select(Endpoint.tenant, func.count())
    .where(_TENANTS.contains(Endpoint.tenant), Endpoint.deleted_at.is_(None))
    .group_by(Endpoint.tenant)
)


class Draft(NamedTuple):
    """A new endpoint that has passed its checks, and has no id yet."""

    endpoint: Endpoint
    secrets: EndpointSecrets


def create_endpoint(tx: Transaction, tenant: str, *, enabled: bool = True, **fields: Unpack[Fields]) -> Endpoint:
    add_endpoints(tx, [draft := draft_endpoint(tx, tenant, fields, enabled)])
    return find_endpoint(tx, None, draft.endpoint.id)


def draft_endpoint(tx: Transaction, tenant: str, fields: Fields, enabled: bool = True) -> Draft:
    """Makes no query."""
    draft = Draft(cast(Endpoint, UnsavedEndpoint(tenant=clean_name(tenant, "tenant"))), EndpointSecrets(key=b""))
    if "url" not in fields:
        raise Invalid("url", "is required.")
    for refusal in apply_fields(tx, *draft, {"signing": "standard", **fields}):
        raise refusal
    if not enabled:
        draft.endpoint.disabled_reason = DisabledReason.MANUAL
    return draft


def add_endpoints(tx: Transaction, drafts: Sequence[Draft]) -> None:
    added = Counter(endpoint.tenant for endpoint, _ in drafts)
    existing = count_by_tenant(tx, added)
    for tenant, count in added.items():
        require_room(tx, existing[tenant] + count - 1)
    ensure_tenants(tx, added)
    subjects, rows = [], defaultdict(list)
    for place, (endpoint, secrets) in enumerate(drafts):
        endpoint.created_at = at = tx.now + MICROSECOND * place  # so that they are listed in their order
        endpoint.id, endpoint.disabled_at = new_id("ep", at), at if endpoint.disabled_reason else None
        endpoint.disabled_by_operator = bool(endpoint.disabled_at) and not is_customer(tx)
        endpoint.sealed = tx.vault.seal(endpoint.id, secrets)
        detail = parse_url(endpoint.url).origin.authority + (" (disabled)" if endpoint.disabled_at else "")
        subjects.append(audit.Subject(endpoint.tenant, endpoint.id, detail))
        rows[frozenset(vars(endpoint))].append(vars(endpoint))
    with refusing_a_taken_uid():
        for with_the_same_columns in rows.values():
            tx.execute(insert(Endpoint), with_the_same_columns)
    audit.record_each(tx, "endpoint.created", subjects)


def count_by_tenant(tx: Transaction, tenants: Iterable[str]) -> Counter[str]:
    return Counter(dict(tx.execute(_COUNTS, _TENANTS.of(tenants)).all()))


def require_room(tx: Transaction, existing: int) -> None:
    """For one more endpoint, in a tenant that has so many."""
    if existing >= (limit := tx.settings.max_endpoints_per_tenant):
        problem = f"has {limit:,} endpoints already; delete one first."
        raise Invalid("tenant", problem, hint="The setting is max_endpoints_per_tenant.")
