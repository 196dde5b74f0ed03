"""The API's route for the audit log."""

from typing import Annotated

from msgspec import Meta, Struct

from ....access import audit_log
from ....db import models
from ....values.names import clean_name, clean_text
from ..operations import Call, Resource
from ..shapes import Moment, NextCursor, Paging, Since, TenantId, Until

resource = Resource("Audit log", "Who logged in, and who changed, saw or redelivered what.", all_tenants=True)


class AuditQuery(Paging):
    since: Since | None = None
    until: Until | None = None
    tenant: TenantId | None = None
    action: (
        Annotated[str, Meta(description="An action such as `payload.viewed`, or a part such as `login`.")] | None
    ) = None


class AuditEntry(Struct):
    id: str
    at: Moment
    who: Annotated[str, Meta(description="The name of the operator, API key or system user, or a portal link's id.")]
    channel: Annotated[str, Meta(description="`console`, `portal`, `api`, `cli` or `system`.")]
    action: Annotated[str, Meta(examples=["secret.revealed"])]
    tenant: str | None
    subject: Annotated[str | None, Meta(description="The id of the endpoint that it concerns, or else the `detail`.")]
    detail: Annotated[str, Meta(description="More about the action, for people to read. It may be empty.")]
    key_id: Annotated[str | None, Meta(description="The id of the API key that acted.")]
    link_user: Annotated[str | None, Meta(description="The `user` of the portal link that acted.")]


class AuditPage(Struct):
    data: list[AuditEntry]
    next_cursor: NextCursor


@resource.operation("GET", "/audit")
def list_audit_entries(call: Call, query: AuditQuery) -> AuditPage:
    """List the audit log

    With several filters a page can be short or empty. Go on until `next_cursor` is null.
    """
    tenant = clean_name(query.tenant, "tenant") if query.tenant else None
    action = clean_text(query.action or "", "action", 200)
    since, until = call.instant(query.since, "since"), call.instant(query.until, "until")
    with call.read() as tx:
        page = audit_log.list_entries(
            tx, tenant, cursor=query.cursor, limit=query.limit, action=action, since=since, until=until
        )
    return AuditPage([_shown(entry) for entry in page.items], page.next_cursor)


def _shown(entry: models.AuditEntry) -> AuditEntry:
    return AuditEntry(
        id=entry.id,
        at=entry.created_at,
        who=entry.actor,
        channel=entry.channel,
        action=entry.action,
        tenant=entry.tenant,
        subject=entry.subject,
        detail=entry.detail,
        key_id=entry.key_id,
        link_user=entry.link_user,
    )
