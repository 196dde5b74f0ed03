"""The page that lists tenants, and the page that shows one tenant. A customer sees their own in the portal."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.view import view_config

from ....access import portal_links
from ....endpoints.tenant_limits import count_by_tenant
from ....plans.limits import limits_of
from ....reports.tenants import find_tenants
from ....tenants.registry import find_tenant
from ....usage.reading import recent_usage
from ....values.names import SYSTEM_TENANT, clean_name
from ...request import Request
from ..endpoints.tenant_erasure import erasure_page
from ..history.search import name_cursor, search_text
from ..layout.answers import Answer, Context


@view_config(route_name="tenants", request_method="GET", permission="view", renderer="tenants.jinja2")
def list_tenants(request: Request) -> Context:
    with request.store.read() as tx:
        return {"page": find_tenants(tx, search_text(request), name_cursor(request))}


@view_config(route_name="tenant", request_method="GET", permission="view", renderer="tenant.jinja2")
def show_tenant(request: Request) -> Answer:
    if not (tenant_id := request.tenant or request.query("tenant")):
        return HTTPSeeOther(request.path_to("tenants"))
    if tenant_id == SYSTEM_TENANT:
        return HTTPSeeOther(request.path_to("alerts"))
    if erasure := erasure_page(request):
        return erasure
    with request.store.read() as tx:
        tenant = find_tenant(tx, clean_name(tenant_id, "tenant"))
        return {
            "tenant": tenant,
            "usage": recent_usage(tx, tenant.id),
            "limits": limits_of(tenant, tx.settings),
            "links": None if request.in_portal else portal_links.list_live_links(tx, tenant.id, limit=5),
            "endpoint_count": count_by_tenant(tx, [tenant.id])[tenant.id],
        }
