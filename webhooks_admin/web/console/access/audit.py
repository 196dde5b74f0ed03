"""The page that lists and filters the audit log."""

from pyramid.view import view_config

from ....access import audit
from ....endpoints import listing
from ....values.names import clean_text
from ...request import Request
from ..forms import Form, Values, nodes
from ..history.filters import HistoryFilters
from ..layout.answers import Context

_FILTERS = ("who", "actor", "channel", "action", "tenant", "endpoint_id", "since", "until")


class AuditFilters(HistoryFilters):
    who = nodes.Text(
        validator=nodes.checked_by(clean_text, 200), attributes={"placeholder": "name or id"}, insert_before="tenant"
    )
    actor = nodes.Text(title="Exactly who", validator=nodes.checked_by(clean_text, 1000), insert_before="tenant")
    channel = nodes.Text(validator=nodes.checked_by(clean_text, 200), insert_before="tenant")
    action = nodes.Text(
        validator=nodes.checked_by(clean_text, 200), attributes={"placeholder": "revealed"}, insert_before="tenant"
    )


@view_config(route_name="audit", request_method="GET", permission="view", renderer="audit.jinja2")
def log(request: Request) -> Context:
    form = Form(AuditFilters(), request, names=_FILTERS)

    def show(values: Values) -> Context:
        given: Values = {"tenant": None, **{name: value for name, value in values.items() if value}}
        with request.store.read() as tx:
            page = audit.list_entries(tx, cursor=request.query("cursor"), **given)
            endpoints = listing.endpoints_by_id(tx, [entry.endpoint_id for entry in page.items if entry.endpoint_id])
        return {"form": form, "page": page, "endpoints": endpoints}

    return form.read(request.GET.items(), show) or {"form": form, "page": None}
