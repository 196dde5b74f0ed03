"""Lists tenants with the number of their endpoints, for the console."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import func, select

from ..db.models import Endpoint, Tenant
from ..db.paging import PAGE_SIZE, Alphabetical, Page, fetch_page
from ..db.sql import has_text
from ..db.store import Transaction
from ..endpoints.states import NEEDING_ATTENTION, in_state
from ..endpoints.stuck import stuck_endpoints
from ..tenants.registry import NAMES, being_erased


class TenantSummary(NamedTuple):
    tenant: Tenant
    endpoints: int
    troubled: int
    being_erased: bool


def find_tenants(tx: Transaction, text: str = "", after: str = "", limit: int = PAGE_SIZE) -> Page[TenantSummary]:
    """Return a page of the tenants whose id or name contains `text`, in the alphabetical order of their ids."""
    query = select(Tenant).where(has_text(Tenant.id, text) | has_text(Tenant.name, text))
    page = fetch_page(tx, query, Alphabetical(Tenant.id), after, limit)
    counts = (
        select(Endpoint.tenant, func.count(), func.count().filter(in_state(*NEEDING_ATTENTION)))
        .where(NAMES.contains(Endpoint.tenant), Endpoint.deleted_at.is_(None))
        .group_by(Endpoint.tenant)
    )
    rows = tx.execute(counts, NAMES.of(tenant.id for tenant in page.items)).all()
    stuck = Counter(endpoint.tenant for endpoint in stuck_endpoints(tx, [tenant.id for tenant in page.items]))
    found = {name: (endpoints, troubled + stuck[name]) for name, endpoints, troubled in rows}
    erased = being_erased(tx, (tenant.id for tenant in page.items))
    summaries = [TenantSummary(tenant, *found.get(tenant.id, (0, 0)), tenant.id in erased) for tenant in page.items]
    return Page(summaries, page.next_cursor)
