"""Portal links: an operator makes one, and a customer enters by it."""

from datetime import timedelta

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED, remember
from pyramid.view import view_config

from ....rules.times import parse_duration
from ....services.access import portal_links
from ...request import Request
from ..forms import Form, Values, nodes
from ..layout.answers import Answer, shown_once
from ..layout.error_pages import bad_link
from .tenant_choice import ForATenant


class NewLink(ForATenant):
    tenant = nodes.Text(
        missing=nodes.REQUIRED,
        validator=lambda node, tenant: portal_links.clean_portal_tenant(tenant),
        insert_before="new_tenant",
    )
    expires_in = nodes.Choice(title="Valid for", options={"1h": "1 hour", "1d": "1 day", "7d": "7 days"}, missing="1h")
    read_only = nodes.Checkbox(
        title="Read-only", description="The customer can look, but not change things or see secrets."
    )


@view_config(route_name="portal_link", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def add_link(request: Request) -> Answer:
    form = Form(NewLink(), request, {"tenant": request.query("tenant")})

    def create(values: Values) -> Response:
        lifetime = parse_duration(values["expires_in"], "expires_in")
        with request.write() as tx:
            link, token = portal_links.create_link(tx, values["tenant"], lifetime, read_only=values["read_only"])
        return shown_once(
            request,
            f"Portal link for {link.tenant}",
            request.route_url("portal_enter", _query={"token": token}),
            "Whoever has this link can open the tenant's portal until it expires.",
            request.path_to("endpoints", tenant=link.tenant),
        )

    lead = "In the portal a customer manages their own endpoints, reads their attempts and redelivers."
    return form.submit(create) or form.page("Create a portal link", "Create link", request.path_to("tenants"), lead)


@view_config(
    route_name="portal_enter", request_method="GET", permission=NO_PERMISSION_REQUIRED, renderer="error.jinja2"
)
def enter(request: Request) -> Answer:
    """Moves the token into a cookie, so that it stands in no page's address."""
    token = request.query("token")
    with request.store.read() as tx:
        link = portal_links.link_for(tx, token)
    if link is None or link.expires_at <= tx.now:
        return bad_link(request, expired=link is not None)
    # It outlives the link, so that the next click can say that the link has expired.
    cookie = remember(request, link.id, token=token, lifetime=link.expires_at - tx.now + timedelta(days=1))
    return HTTPSeeOther(request.route_path("endpoints", area=f"portal/{link.id}/"), headers=cookie)


@view_config(route_name="portal_home", request_method="GET", permission="view")
def home(request: Request) -> Response:
    return HTTPSeeOther(request.path_to("endpoints"))
