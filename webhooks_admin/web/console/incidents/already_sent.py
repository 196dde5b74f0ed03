"""The list and the CSV export of a retraction's deliveries that had already had an attempt."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....db.models import Delivery, Retraction
from ....db.paging import Page
from ....db.store import Transaction
from ....endpoints import listing
from ....errors import Conflict
from ....incidents import retractions
from ....incidents.scanning import Scope, read_stretch
from ....reports import history
from ....values.names import clean_name
from ....values.statuses import RetractionStatus
from ...request import Request
from ..forms import Values
from ..history.deliveries import related_rows
from ..history.exports import CHUNK, csv_response
from ..layout.answers import Answer

_COLUMNS = (
    *("tenant", "message_id", "event_type", "created_at", "id", "endpoint_id", "url"),
    *("status", "status_code", "error_code"),
)


@view_config(route_name="retraction_sent", request_method="GET", permission="view", renderer="already_sent.jinja2")
def list_already_sent(request: Request) -> Answer:
    retraction, tenant, cursor = _retraction_in_force(request), _tenant(request), request.query("cursor")
    if tenant is None:
        return HTTPSeeOther(request.path_to("retraction", retraction.id))
    with request.store.read() as tx:
        sent = retractions.sent_to(tx, retraction, tenant, cursor)
        page = Page(history.rows_by_id(tx, Delivery, [each.id for each in sent.items]), sent.next_cursor)
        return {"retraction": retraction, "tenant": tenant, "page": page, **related_rows(tx, page.items)}


@view_config(route_name="retraction_sent_csv", request_method="GET", permission="view")
def export_already_sent(request: Request) -> Response:
    retraction, tenant = _retraction_in_force(request), _tenant(request)

    def read_page(tx: Transaction, cursor: str | None) -> Page[Values]:
        if tenant:
            sent = retractions.sent_to(tx, retraction, tenant, cursor or "", CHUNK)
        else:
            stretch = read_stretch(tx, Scope.of(retraction), cursor or "", CHUNK)
            sent = Page([each for each in stretch.deliveries if each.was_sent], stretch.cursor)
        deliveries = history.rows_by_id(tx, Delivery, [each.id for each in sent.items])
        endpoints = listing.endpoints_by_id(tx, [each.endpoint_id for each in deliveries])
        return Page([{**vars(each), "url": endpoints[each.endpoint_id].url} for each in deliveries], sent.next_cursor)

    return csv_response(request, "already-sent.csv", _COLUMNS, read_page)


def _retraction_in_force(request: Request) -> Retraction:
    with request.store.read() as tx:
        retraction = retractions.find_retraction(tx, request.matchdict["id"])
    if retraction.status == RetractionStatus.UNDONE:
        cause = "This retraction was undone, so what had gone out before it cannot be told from what was sent later."
        raise Conflict("retraction_undone", cause)
    return retraction


def _tenant(request: Request) -> str | None:
    return clean_name(request.query("tenant"), "tenant") if request.query("tenant") else None
