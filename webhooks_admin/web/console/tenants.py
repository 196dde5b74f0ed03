"""The list of tenants, and links to their portals."""

from pyramid.response import Response

from ...rules.times import parse_duration
from ...services.access import portal_links
from ...services.endpoints.tenants import find_tenants
from .forms import Form, Values, choice, text, tick
from .routing import Pages
from .search import name_cursor, search_text
from .visit import Visit

pages = Pages()

_LIFETIMES = {"1h": "1 hour", "1d": "1 day", "7d": "7 days"}


@pages.show("tenants", "/tenants")
def tenants(visit: Visit) -> Response:
    with visit.read() as tx:
        page = find_tenants(tx, search_text(visit), name_cursor(visit))
    return visit.render("tenants", page=page)


@pages.form("portal_link", "/tenants/portal-link")
def portal_link(visit: Visit) -> Response:
    form = Form(
        text("tenant", "Tenant", required=True),
        choice("expires_in", "Valid for", _LIFETIMES),
        tick("read_only", "Read-only", "The customer can look, but not change things or see secrets."),
        values={"tenant": visit.query("tenant")},
    )

    def create(values: Values) -> Response:
        lifetime = parse_duration(values["expires_in"] or "1h", "expires_in")
        with visit.write() as tx:
            link, token = portal_links.create_link(tx, values["tenant"], lifetime, read_only=values["read_only"])
        return visit.render(
            "shown_once",
            title=f"Portal link for {link.tenant}",
            value=visit.request.route_url("portal.enter", _query={"token": token}),
            advice="Whoever has this link can open the tenant's portal until it expires.",
            back=visit.url("endpoints", tenant=link.tenant),
        )

    lead = "In the portal a customer manages their own endpoints, reads their attempts and redelivers."
    return form.submit(visit, create) or form.render_page(
        visit, "Create a portal link", lead, "Create link", visit.url("tenants")
    )
