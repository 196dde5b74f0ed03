"""The audit log."""

from pyramid.response import Response

from ...rules.names import clean_name
from ...services import audit, directory
from ...services.lookup import find
from ...storage.models import Endpoint
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("audit", "/audit")
def log(visit: Visit) -> Response:
    tenant = clean_name(visit.query("tenant"), "tenant") if visit.query("tenant") else None
    with visit.read() as tx:
        endpoint = find(tx, Endpoint, None, visit.query("endpoint_id")) if visit.query("endpoint_id") else None
        page = audit.list_entries(tx, tenant, endpoint.id if endpoint else None, visit.query("cursor"))
        endpoints = directory.endpoints_by_id(tx, [entry.endpoint_id for entry in page.items if entry.endpoint_id])
    return visit.render("audit", page=page, endpoint=endpoint, endpoints=endpoints)
