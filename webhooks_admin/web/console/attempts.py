"""The list of attempts."""

from pyramid.response import Response

from ...services.endpoints import listing
from ...services.reports import history
from ...services.reports.history import Filters
from ...storage.models import Attempt
from ...storage.store import Transaction
from . import wording
from .exports import export
from .filters import filtered
from .forms import Form, Values
from .routing import Pages
from .visit import Visit

pages = Pages()

_FILTERS = "tenant endpoint_id delivery_id outcome error_code status_code event_type since until"
_COLUMNS = (
    *("id", "started_at", "tenant", "endpoint_id", "url", "delivery_id", "event_type", "series", "number"),
    *("duration_ms", "status_code", "error_code", "error_message", "address", "retry_after", "response_excerpt"),
)


@pages.show("attempts", "/attempts", portal=True)
def list_attempts(visit: Visit) -> Response:
    def show(form: Form, filters: Filters) -> Response:
        with visit.read() as tx:
            page = history.scan(tx, Attempt, filters, visit.query("cursor"))
            endpoints = listing.endpoints_by_id(tx, [attempt.endpoint_id for attempt in page.items])
        return visit.render("attempts", form=form, page=page, endpoints=endpoints)

    return filtered(visit, "attempts", _FILTERS, show)


@pages.show("attempts_csv", "/attempts.csv", portal=True)
def export_attempts(visit: Visit) -> Response:
    def rows(tx: Transaction, attempts: list[Attempt]) -> list[Values]:
        endpoints = listing.endpoints_by_id(tx, [attempt.endpoint_id for attempt in attempts])
        return [
            {**vars(attempt), "url": endpoints[attempt.endpoint_id].url, **wording.particulars(attempt, visit.portal)}
            for attempt in attempts
        ]

    return filtered(visit, "attempts", _FILTERS, lambda _, filters: export(visit, Attempt, filters, _COLUMNS, rows))
