"""The pages on which operators create, list and end portal links."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....access import portal_links
from ....presentation.quantities import counted
from ....values.names import clean_name
from ....values.times import parse_duration
from ...request import Request
from ..forms import Form, Values, nodes
from ..layout.answers import Answer, next_page, question, redirect, shown_once
from .tenant_choice import ForATenant


class NewLink(ForATenant):
    tenant = nodes.Text(
        missing=nodes.REQUIRED,
        validator=lambda node, tenant: portal_links.clean_portal_tenant(tenant),
        insert_before="new_tenant",
    )
    user = nodes.Text(
        title="For",
        description="Who will use it. The audit log names them.",
        validator=lambda node, user: portal_links.clean_user(user),
    )
    expires_in = nodes.Choice(title="Valid for", options={"1h": "1 hour", "1d": "1 day", "7d": "7 days"}, missing="1h")
    read_only = nodes.Checkbox(
        title="Read-only", description="The customer can look, but not change things or see secrets."
    )


def _is_live(request: Request, url: str) -> bool:
    with request.store.read() as tx:
        return portal_links.live_link_for(tx, url.rpartition("token=")[2]) is not None


@view_config(
    route_name="portal_link",
    request_method=("GET", "POST"),
    permission="change",
    renderer="form.jinja2",
    secret_is_live=_is_live,
)
def add(request: Request) -> Answer:
    form = Form(NewLink(), request, {"tenant": request.query("tenant")})

    def create(values: Values) -> Response:
        lifetime = parse_duration(values["expires_in"], "expires_in")
        with request.write() as tx:
            link, token = portal_links.create_link(
                tx, values["tenant"], lifetime, read_only=values["read_only"], user=values["user"]
            )
        return shown_once(
            request,
            f"Portal link for {link.tenant}",
            request.route_url("portal_enter", _query={"token": token}),
            "Whoever has this link can open the tenant's portal until it expires or you end it.",
            _tenants_page(request, link.tenant),
        )

    lead = "In the portal a customer manages their own endpoints, reads their attempts and redelivers."
    return form.submit(create) or form.page("Create a portal link", "Create link", request.path_to("tenants"), lead)


@view_config(route_name="portal_links", request_method="GET", permission="view", renderer="portal_links.jinja2")
def list_links(request: Request) -> Answer:
    if not request.query("tenant"):
        return HTTPSeeOther(request.path_to("tenants"))
    tenant = clean_name(request.query("tenant"), "tenant")
    with request.store.read() as tx:
        return {"tenant": tenant, "links": portal_links.list_live_links(tx, tenant, request.query("cursor"))}


@view_config(route_name="portal_link_end", request_method="POST", permission="change")
def end(request: Request) -> Response:
    with request.write() as tx:
        link = portal_links.end_link(tx, None, request.query("link"))
    back = next_page(request, "tenants") if request.query("next") else _tenants_page(request, link.tenant)
    return redirect(request, back, "The link is ended.")


@view_config(route_name="portal_links_end", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_end_all(request: Request) -> Answer:
    if not request.query("tenant"):
        return HTTPSeeOther(request.path_to("tenants"))
    tenant = clean_name(request.query("tenant"), "tenant")
    consequence = "Everybody who is in its portal is shut out at their next click. New links can still be made."
    return question(f"End all portal links of {tenant}?", consequence, "End all links", _tenants_page(request, tenant))


@view_config(route_name="portal_links_end", request_method="POST", permission="change")
def end_all(request: Request) -> Response:
    tenant = clean_name(request.query("tenant"), "tenant")
    with request.write() as tx:
        ended = portal_links.end_links(tx, tenant)
    notice = f"Ended {counted(ended, 'link')}." if ended else "No link was live."
    return redirect(request, _tenants_page(request, tenant), notice)


def _tenants_page(request: Request, tenant: str) -> str:
    return request.path_to("endpoints", tenant=tenant)
