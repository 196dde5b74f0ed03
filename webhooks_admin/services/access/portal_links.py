"""Short-lived links that let a customer into one tenant's portal."""

from datetime import timedelta
from secrets import token_hex

from sqlalchemy import select

from ...errors import Invalid
from ...rules.ids import new_id
from ...rules.names import SYSTEM_TENANT, clean_name
from ...storage.models import PortalLink
from ...storage.store import Transaction
from ..endpoints.tenants import ensure_tenants
from . import audit
from .api_keys import hash_token

DEFAULT_LIFETIME = timedelta(hours=1)
MAX_LIFETIME = timedelta(days=7)


def clean_portal_tenant(tenant: str) -> str:
    tenant = clean_name(tenant, "tenant")
    if tenant == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} has no portal, since its alerts tell of other tenants.")
    return tenant


def create_link(
    tx: Transaction, tenant: str, lifetime: timedelta = DEFAULT_LIFETIME, *, read_only: bool = False
) -> tuple[PortalLink, str]:
    """The row, and the link's token, which cannot be had again."""
    tenant = clean_portal_tenant(tenant)
    if not timedelta(seconds=1) <= lifetime <= MAX_LIFETIME:
        raise Invalid("expires_in", f"must be from 1 to {MAX_LIFETIME.total_seconds():,.0f} seconds.")
    ensure_tenants(tx, [tenant])
    token = token_hex(24)
    link = PortalLink(
        id=new_id("lnk", tx.now),
        token_hash=hash_token(token),
        tenant=tenant,
        read_only=read_only,
        expires_at=tx.now + lifetime,
    )
    tx.session.add(link)
    audit.record(tx, "portal_link.created", f"{link.id}{' (read-only)' if read_only else ''}", tenant=tenant)
    return link, token


def link_for(tx: Transaction, token: str) -> PortalLink | None:
    """Expired or not."""
    return tx.session.scalar(select(PortalLink).where(PortalLink.token_hash == hash_token(token.strip())))
