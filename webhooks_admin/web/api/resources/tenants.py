"""The API's routes for tenants and their portal links."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, to_builtins

from ....access import portal_links
from ....db import models
from ....db.store import Transaction
from ....plans import editing
from ....plans.validation import MAX_CONTACTS, MAX_NAME_LENGTH
from ....retention import tenant_erasure
from ....tenants import registry
from ..operations import TENANT, Call, Resource
from ..reading import Input
from ..shapes import Moment, NextCursor, Paging

resource = Resource("Tenants", "A tenant is one of your customers. It is created when its id is first used.")

Lifetime = Annotated[
    int, Meta(ge=1, le=int(portal_links.MAX_LIFETIME.total_seconds()), description="The link's lifetime, in seconds.")
]
Name = Annotated[
    str | None, Meta(description=f"One line of up to {MAX_NAME_LENGTH} characters.", examples=["Acme Corporation"])
]
Contacts = Annotated[
    list[str], Meta(description=f"Up to {MAX_CONTACTS} mail addresses.", examples=[["ops@acme.example"]])
]
PublishLimit = Annotated[
    int | None,
    Meta(description="How many messages may be published a minute. 0 is no limit, and null means the setting."),
]
RateLimit = Annotated[
    int | None,
    Meta(
        description="The attempts a minute for each endpoint without a limit of its own, and the most that the "
        "customer can set. 0 is no limit, and null means the setting."
    ),
]
MaxEndpoints = Annotated[
    int | None,
    Meta(description="How many endpoints the customer can have. Null means the setting `max_endpoints_per_tenant`."),
]
Retention = Annotated[
    int | None,
    Meta(
        description="For how many seconds payloads are kept, from an hour to `history_retention`. Null means the "
        "setting.",
        examples=[604800],
    ),
]


class TenantChanges(Input):
    name: Name | UnsetType = UNSET
    contact_emails: Contacts | UnsetType | None = UNSET
    publish_limit_per_minute: PublishLimit | UnsetType = UNSET
    rate_limit_per_minute: RateLimit | UnsetType = UNSET
    max_endpoints: MaxEndpoints | UnsetType = UNSET
    payload_retention: Retention | UnsetType = UNSET


class NewPortalLink(Input):
    expires_in: Lifetime = int(portal_links.DEFAULT_LIFETIME.total_seconds())
    read_only: bool = False
    user: Annotated[str | None, Meta(description="The name of the link's user, for the audit log.")] = None
    return_url: Annotated[
        str | None,
        Meta(
            description="A page in your application that the portal links back to.",
            examples=["https://app.example.com/"],
        ),
    ] = None


class PortalLink(Struct):
    id: str
    url: Annotated[str, Meta(description="Anyone with this URL can enter, so give it only to the customer.")]
    expires_at: Moment


class Tenant(Struct):
    id: str
    created_at: Moment
    being_erased: Annotated[bool, Meta(description="True while the tenant's data is being removed. Nothing is sent.")]
    name: Name
    contact_emails: Contacts
    publish_limit_per_minute: PublishLimit
    rate_limit_per_minute: RateLimit
    max_endpoints: MaxEndpoints
    payload_retention: Retention


class TenantPage(Struct):
    data: list[Tenant]
    next_cursor: NextCursor


@resource.operation("GET", "/tenants")
def list_tenants(call: Call, query: Paging) -> TenantPage:
    """List tenants

    A key that is tied to a tenant sees only that tenant.
    """
    with call.read() as tx:
        page = registry.list_tenants(tx, call.caller.tenant, query.cursor, query.limit)
        return TenantPage(_show(tx, page.items), page.next_cursor)


@resource.operation("GET", TENANT)
def get_tenant(call: Call) -> Tenant:
    """Get a tenant

    The answer is 404 before the tenant's id is first used, and after the tenant has been erased.
    """
    with call.read() as tx:
        return _show(tx, [registry.find_tenant(tx, call.tenant)])[0]


@resource.operation("PUT", TENANT, permission="api_all_tenants", conflicts=["tenant_being_erased"])
def update_tenant(call: Call, body: TenantChanges) -> Tenant:
    """Set a tenant's name, contacts and limits

    The tenant is created if it is new. A field that is left out keeps its value, and null clears a field. After
    `payload_retention` is shortened, the next pruning permanently removes the payloads that are older.
    """
    with call.write() as tx:
        return _show(tx, [editing.update_tenant(tx, call.tenant, **to_builtins(body))])[0]


@resource.operation("DELETE", TENANT, 202, permission="api_all_tenants")
def erase_tenant(call: Call) -> Tenant:
    """Erase a tenant

    Sending for the tenant stops at once, and its API keys and portal links stop working. A worker then permanently
    removes all the tenant's data.
    """
    with call.write() as tx:
        tenant_erasure.start(tx, call.tenant)
        return _show(tx, [registry.find_tenant(tx, call.tenant)])[0]


def _show(tx: Transaction, rows: Sequence[models.Tenant]) -> list[Tenant]:
    erased = registry.being_erased(tx, (row.id for row in rows))
    own = TenantChanges.__struct_fields__
    return [
        Tenant(row.id, row.created_at, row.id in erased, **{name: getattr(row, name) for name in own}) for row in rows
    ]


@resource.operation("POST", TENANT + "/portal-links", 201, once=True, conflicts=["tenant_being_erased"])
def create_portal_link(call: Call, body: NewPortalLink) -> PortalLink:
    """Create a portal link

    The link lets a customer manage their own endpoints and see their own deliveries.
    """
    with call.write() as tx:
        lifetime = timedelta(seconds=body.expires_in)
        link, token = portal_links.create_link(
            tx, call.tenant, lifetime, read_only=body.read_only, user=body.user, return_url=body.return_url
        )
    site = tx.settings.public_url or call.request.application_url
    return PortalLink(link.id, f"{site}/portal/enter?token={token}", link.expires_at)


@resource.operation("DELETE", TENANT + "/portal-links", 204)
def end_portal_links(call: Call) -> None:
    """End all portal links

    Everyone who is using the tenant's portal loses access at once. Revoking an API key likewise ends the links that
    were created with that key.
    """
    with call.write() as tx:
        portal_links.end_links(tx, call.tenant)


@resource.operation("DELETE", TENANT + "/portal-links/{id}", 204)
def end_portal_link(call: Call) -> None:
    """End a portal link"""
    with call.write() as tx:
        portal_links.end_link(tx, call.tenant, call.id)
