"""The pages that confirm the erasure of a tenant and show its progress."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.renderers import render_to_response
from pyramid.response import Response
from pyramid.view import view_config

from ....errors import Invalid, quoted
from ....retention import tenant_erasure
from ....values.names import clean_name, is_name
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer


def _check_typed(node: nodes.Node, typed: str) -> None:
    if typed != node.bindings["tenant"]:
        raise Invalid(node.name, f"{quoted(typed)} is not this tenant's id, so nothing was erased.")


class Confirmation(Schema):
    typed = nodes.Text(
        title="The tenant's id",
        description="Type it to confirm.",
        missing=nodes.REQUIRED,
        validator=_check_typed,
        attributes={"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"},
    )


@view_config(route_name="tenant_erase", request_method=("GET", "POST"), permission="change", renderer="erase.jinja2")
def erase(request: Request) -> Answer:
    if not (tenant := request.query("tenant")):
        return HTTPSeeOther(request.path_to("tenants"))
    back = request.path_to("endpoints", tenant=tenant)
    with request.store.read() as tx:
        tenant = clean_name(tenant, "tenant")
        if tenant_erasure.progress(tx, tenant) or tenant_erasure.erased_at(tx, tenant):
            return HTTPSeeOther(back)
        tenant_erasure.check_erasable(tx, tenant)
    form = Form(Confirmation(), request, tenant=tenant)

    def start(values: Values) -> Response:
        with request.write() as tx:
            tenant_erasure.start(tx, tenant)
        return HTTPSeeOther(back)

    return form.submit(start) or {"form": form, "tenant": tenant, "back": back}


def erasure_page(request: Request) -> Response | None:
    """Return the page to show instead of a tenant's endpoints during and after its erasure, or otherwise None."""
    if request.in_portal or not is_name(tenant := request.query("tenant")):
        return None
    with request.store.read() as tx:
        values = {"progress": tenant_erasure.progress(tx, tenant), "erased_at": tenant_erasure.erased_at(tx, tenant)}
    return render_to_response("erasure.jinja2", {"tenant": tenant, **values}, request) if any(values.values()) else None
