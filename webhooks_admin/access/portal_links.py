"""Creates, looks up and ends portal links, the short-lived URLs that let a customer into one tenant's portal.

The portal has no sessions: the browser sends the link token in a cookie with every request. Ending a link therefore
shuts out every browser that opened it. A link is "live" if it has not expired or been ended, and the operator or API
key that made it still has the right to make links.
"""

from datetime import timedelta
from secrets import token_hex

from sqlalchemy import ColumnElement, func, select, update

from ..db.models import ApiKey, Operator, PortalLink
from ..db.paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..db.store import Transaction
from ..errors import Invalid, NotFound, quoted
from ..protocol.urls import parse_url
from ..tenants.registry import ensure_tenants
from ..values.ids import clean_id, new_id
from ..values.names import SYSTEM_TENANT, clean_name, clean_text
from . import audit, roles
from .api_keys import hash_token, is_restricted

DEFAULT_LIFETIME = timedelta(hours=1)
MAX_LIFETIME = timedelta(days=7)
MAX_USER = 200


def clean_portal_tenant(tenant: str) -> str:
    tenant = clean_name(tenant, "tenant")
    if tenant == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} has no portal, since its alerts tell of other tenants.")
    return tenant


def clean_user(user: str | None) -> str | None:
    return " ".join(clean_text(user or "", "user", MAX_USER).split()) or None


def clean_return_url(text: str | None) -> str | None:
    """Validate a link's return URL. Any host is allowed, since only the customer's browser requests the URL."""
    if not text or not text.strip():
        return None
    try:
        url = parse_url(text)
    except Invalid as refusal:
        raise Invalid("return_url", refusal.problem.replace("/webhooks", "/settings")) from None
    if url.userinfo:
        raise Invalid("return_url", "must hold no credentials, since the customer sees it.")
    return url.masked


def create_link(
    tx: Transaction,
    tenant: str,
    lifetime: timedelta = DEFAULT_LIFETIME,
    *,
    read_only: bool = False,
    user: str | None = None,
    return_url: str | None = None,
) -> tuple[PortalLink, str]:
    """Create a portal link and return its row and its link token. Only the token's hash is stored.

    A link that an API key makes expires no later than that key.
    """
    tenant = clean_portal_tenant(tenant)
    if not timedelta(seconds=1) <= lifetime <= MAX_LIFETIME:
        raise Invalid("expires_in", f"must be from 1 to {MAX_LIFETIME.total_seconds():,.0f} seconds.")
    key_id = tx.actor.key_id if isinstance(tx.actor, audit.KeyActor) else None
    if key_id and (key_expires_at := tx.execute(select(ApiKey.expires_at).where(ApiKey.id == key_id)).scalar()):
        lifetime = min(lifetime, key_expires_at - tx.now)
    token = token_hex(24)
    link = PortalLink(
        id=new_id("lnk", tx.now),
        token_hash=hash_token(token),
        tenant=tenant,
        read_only=read_only,
        expires_at=tx.now + lifetime,
        link_user=clean_user(user),
        return_url=clean_return_url(return_url),
        created_by=audit.actor_label(tx.actor),
        maker_id=audit.operator_id_of(tx.actor),
        key_id=key_id,
    )
    ensure_tenants(tx, [tenant])
    tx.session.add(link)
    audit.record(tx, "portal_link.created", _described(link), tenant=tenant)
    return link, token


def link_for(tx: Transaction, token: str) -> PortalLink | None:
    """Return the link that has this link token, even if the link has expired or been ended."""
    return tx.session.scalar(select(PortalLink).where(_has_token(token)))


def live_link_for(tx: Transaction, token: str) -> PortalLink | None:
    return tx.session.scalar(select(PortalLink).where(_live_among(tx, _has_token(token))))


def list_live_links(
    tx: Transaction, tenant: str, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[PortalLink]:
    query = select(PortalLink).where(_live_among(tx, PortalLink.tenant == tenant))
    return fetch_page(tx, query, NewestId(PortalLink.id), cursor, limit)


def end_link(tx: Transaction, tenant: str | None, link_id: str) -> PortalLink:
    """End a link before it expires. Ending a link that has expired or been ended already changes nothing."""
    link = tx.session.get(PortalLink, clean_id(link_id))
    if link is None or tenant not in (None, link.tenant):
        raise NotFound(f"There is no portal link {quoted(link_id)}.")
    if _end(tx, PortalLink.id == link.id):
        audit.record(tx, "portal_link.ended", _described(link), tenant=link.tenant)
    return link


def end_links(tx: Transaction, tenant: str) -> int:
    """End all of the tenant's links, and return how many of them were live."""
    if ended := _end(tx, PortalLink.tenant == tenant):
        audit.record(tx, "portal_link.ended", f"all ({ended:,})", tenant=tenant)
    return ended


def end_links_made_by(tx: Transaction, maker: Operator | ApiKey) -> None:
    made = PortalLink.key_id == maker.id if isinstance(maker, ApiKey) else PortalLink.maker_id == maker.id
    tenants = select(PortalLink.tenant).where(made, _is_unexpired(tx)).distinct().order_by(PortalLink.tenant)
    for tenant in tx.execute(tenants).scalars().all():
        _end(tx, made & (PortalLink.tenant == tenant))
        audit.record(tx, "portal_link.ended", f"all made by {maker.name}", tenant=tenant)


def _end(tx: Transaction, which: ColumnElement[bool]) -> int:
    """End the matching unexpired links, and return how many of them were live.

    A link that is unusable only because its maker lost their rights is ended too, so that it cannot work again later.
    """
    live = tx.execute(select(func.count()).where(_live_among(tx, which))).scalar_one()
    tx.execute(update(PortalLink).where(which, _is_unexpired(tx)).values(ended=True))
    return live


def _has_token(token: str) -> ColumnElement[bool]:
    return PortalLink.token_hash == hash_token(token.strip())


def _is_unexpired(tx: Transaction) -> ColumnElement[bool]:
    return (PortalLink.expires_at > tx.now) & ~PortalLink.ended


def _live_among(tx: Transaction, which: ColumnElement[bool]) -> ColumnElement[bool]:
    """Narrow the SQL condition `which` to live links.

    The maker's rights are checked every time that a link is used, for two reasons. A single sign-on operator's role
    depends on the current settings. And API keys are cached, so a key can still make a link for up to a second after
    the key was revoked or restricted.
    """
    unexpired, maker_id = which & _is_unexpired(tx), func.coalesce(PortalLink.key_id, PortalLink.maker_id)
    makers = tx.execute(select(PortalLink.key_id, PortalLink.maker_id).where(unexpired).distinct()).all()
    entitled = [key_id for key_id, _ in makers if key_id and _key_is_entitled(tx, key_id)]
    entitled += [operator_id for _, operator_id in makers if operator_id and roles.is_admin(tx, operator_id)]
    return unexpired & (maker_id.is_(None) | maker_id.in_(entitled))


def _key_is_entitled(tx: Transaction, key_id: str) -> bool:
    key = tx.session.get(ApiKey, key_id)
    return key is not None and key.revoked_at is None and not is_restricted(tx, key)


def _described(link: PortalLink) -> str:
    return link.id + (f" for {link.link_user}" if link.link_user else "") + (" (read-only)" if link.read_only else "")
