"""The page that lists and filters the audit log, and its CSV export."""

from pyramid.response import Response
from pyramid.view import view_config

from ....access import audit_log
from ....db.models import AuditEntry
from ....db.paging import Page
from ....db.store import Transaction
from ....endpoints import listing
from ....values.names import clean_text
from ...request import Request
from ..forms import Form, Values, nodes
from ..history.exports import CHUNK, as_text, csv_response
from ..history.filters import HistoryFilters
from ..layout.answers import Answer, Context

_FILTERS = ("who", "actor", "channel", "action", "tenant", "endpoint_id", "since", "until")
_COLUMNS = ("id", "at", "who", "channel", "action", "tenant", "subject", "detail", "key_id", "link_user")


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
        with request.store.read() as tx:
            page = audit_log.list_entries(tx, cursor=request.query("cursor"), **_given(values))
            endpoints = listing.endpoints_by_id(tx, [entry.endpoint_id for entry in page.items if entry.endpoint_id])
        return {"form": form, "page": page, "endpoints": endpoints}

    return form.read(request.GET.items(), show) or {"form": form, "page": None}


@view_config(route_name="audit_csv", request_method="GET", permission="view", renderer="audit.jinja2")
def export_log(request: Request) -> Answer:
    form = Form(AuditFilters(), request, names=_FILTERS)

    def export(values: Values) -> Response:
        def read_page(tx: Transaction, cursor: str | None) -> Page[Values]:
            page = audit_log.list_entries(tx, cursor=cursor, limit=CHUNK, **_given(values))
            return Page([_row(entry) for entry in page.items], page.next_cursor)

        return csv_response(request, "audit.csv", _COLUMNS, read_page)

    return form.read(request.GET.items(), export) or {"form": form, "page": None}


def _given(values: Values) -> Values:
    return {"tenant": None, **{name: value for name, value in values.items() if value}}


def _row(entry: AuditEntry) -> Values:
    names = {"who": entry.actor, "tenant": entry.tenant, "link_user": entry.link_user}
    as_texts = {column: as_text(name or "") for column, name in names.items()}
    return {**vars(entry), **as_texts, "at": entry.created_at, "subject": entry.subject}
