"""The audit log."""

from pyramid.view import view_config

from ....services.access import audit
from ....services.endpoints import listing
from ....services.reports.history import Filters
from ...request import Request
from ..forms import Form
from ..history.filters import filtered
from ..layout.answers import Context


@view_config(route_name="audit", request_method="GET", permission="view", renderer="audit.jinja2")
def log(request: Request) -> Context:
    def show(form: Form, filters: Filters) -> Context:
        with request.store.read() as tx:
            page = audit.list_entries(tx, filters.tenant, filters.endpoint_id, request.query("cursor"))
            endpoints = listing.endpoints_by_id(tx, [entry.endpoint_id for entry in page.items if entry.endpoint_id])
        return {"form": form, "page": page, "endpoints": endpoints}

    return filtered(request, "tenant endpoint_id", show)
