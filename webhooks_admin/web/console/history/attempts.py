"""The page that lists attempts, and its CSV export."""

from pyramid.view import view_config

from ....db.models import Attempt
from ....db.store import Transaction
from ....endpoints import listing, revisions
from ....presentation import wording
from ....reports import history
from ....reports.history import Filters
from ...request import Request
from ..forms import Form, Values
from ..layout.answers import Answer, Context
from .exports import export
from .filters import filtered

_FILTERS = "tenant endpoint_id delivery_id outcome error_code status_code event_type since until"
_COLUMNS = (
    *("id", "started_at", "tenant", "endpoint_id", "url", "delivery_id", "event_type", "series", "number"),
    *("duration_ms", "status_code", "error_code", "error_message", "address", "retry_after", "response_excerpt"),
)


@view_config(route_name="attempts", request_method="GET", permission="view", renderer="attempts.jinja2")
def list_attempts(request: Request) -> Context:
    def show(form: Form, filters: Filters) -> Context:
        with request.store.read() as tx:
            page = history.scan(tx, Attempt, filters, request.query("cursor"))
            endpoints = listing.endpoints_by_id(tx, [attempt.endpoint_id for attempt in page.items])
            outlines = revisions.outlines(tx, page.items)
        return {"form": form, "page": page, "endpoints": endpoints, "outlines": outlines}

    return filtered(request, _FILTERS, show)


@view_config(route_name="attempts_csv", request_method="GET", permission="view", renderer="attempts.jinja2")
def export_attempts(request: Request) -> Answer:
    def rows(tx: Transaction, attempts: list[Attempt]) -> list[Values]:
        outlines = revisions.outlines(tx, attempts)
        return [
            {
                **vars(attempt),
                "url": outlines[attempt.id].url,
                **wording.attempt_details(attempt, request.in_portal),
            }
            for attempt in attempts
        ]

    return filtered(request, _FILTERS, lambda _, filters: export(request, Attempt, filters, _COLUMNS, rows))
