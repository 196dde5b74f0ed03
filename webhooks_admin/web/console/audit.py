"""The audit log."""

from pyramid.response import Response

from ...services.access import audit
from ...services.endpoints import listing
from ...services.reports.history import Filters
from .filters import filtered
from .forms import Form
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("audit", "/audit")
def log(visit: Visit) -> Response:
    def show(form: Form, filters: Filters) -> Response:
        with visit.read() as tx:
            page = audit.list_entries(tx, filters.tenant, filters.endpoint_id, visit.query("cursor"))
            endpoints = listing.endpoints_by_id(tx, [entry.endpoint_id for entry in page.items if entry.endpoint_id])
        return visit.render("audit", form=form, page=page, endpoints=endpoints)

    return filtered(visit, "audit", "tenant endpoint_id", show)
