"""The log of who changed, revealed or redelivered what."""

from sqlalchemy import insert, select

from ...rules.ids import new_id
from ...storage.models import AuditEntry, Endpoint
from ...storage.store import Actor, Transaction
from ..paging import PAGE_SIZE, NewestId, Page, fetch_page


def record(
    tx: Transaction,
    action: str,
    detail: str = "",
    *,
    endpoint: Endpoint | None = None,
    tenant: str | None = None,
    actor: Actor | None = None,
) -> None:
    """`detail` names what changed. It never holds a value that could be secret, such as a URL's path."""
    actor = actor or tx.actor
    tx.execute(
        insert(AuditEntry),
        {
            "id": new_id("aud", tx.now),
            "created_at": tx.now,
            "channel": actor.channel,
            "actor": actor.name,
            "action": action,
            "tenant": endpoint.tenant if endpoint else tenant,
            "endpoint_id": endpoint.id if endpoint else None,
            "detail": detail,
        },
    )


def list_entries(
    tx: Transaction,
    tenant: str | None,
    endpoint_id: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[AuditEntry]:
    query = select(AuditEntry)
    if tenant is not None:
        query = query.where(AuditEntry.tenant == tenant)
    if endpoint_id is not None:
        query = query.where(AuditEntry.endpoint_id == endpoint_id)
    return fetch_page(tx, query, NewestId(AuditEntry.id), cursor, limit)
