"""The list of deliveries, and one delivery's story."""

from pyramid.response import Response

from ...rules.statuses import Status
from ...scheduling.gate import Gate
from ...services.endpoints import listing
from ...services.lookup import find
from ...services.recovery import redelivery
from ...services.reports import diagnosis, history, workers
from ...services.reports.history import Filters
from ...storage.models import Delivery, Endpoint, Message
from ...storage.store import Transaction
from .exports import export
from .filters import filtered
from .forms import Form, Values
from .routing import Pages
from .visit import Visit

pages = Pages()

_FILTERS = "tenant endpoint_id message_id status error_code status_code event_type since until"
_COLUMNS = (
    *("id", "created_at", "tenant", "endpoint_id", "url", "message_id", "event_type", "status", "series", "attempts"),
    *("next_attempt_at", "status_code", "error_code", "cancel_reason", "response_excerpt"),
)
_MOST_ATTEMPTS = 50


@pages.show("deliveries", "/deliveries", portal=True)
def list_deliveries(visit: Visit) -> Response:
    def show(form: Form, filters: Filters) -> Response:
        with visit.read() as tx:
            page = history.scan(tx, Delivery, filters, visit.query("cursor"))
            return visit.render("deliveries", 200, form=form, page=page, **beside(tx, page.items))

    return filtered(visit, "deliveries", _FILTERS, show)


@pages.show("deliveries_csv", "/deliveries.csv", portal=True)
def export_deliveries(visit: Visit) -> Response:
    return filtered(visit, "deliveries", _FILTERS, lambda _, filters: export(visit, Delivery, filters, _COLUMNS, _rows))


@pages.show("delivery", "/deliveries/{id}", portal=True)
def show_delivery(visit: Visit) -> Response:
    with visit.read() as tx:
        delivery = find(tx, Delivery, visit.tenant, visit.id)
        endpoint = find(tx, Endpoint, visit.tenant, delivery.endpoint_id)
        message = find(tx, Message, visit.tenant, delivery.message_id)
        attempts = diagnosis.latest_attempts(tx, delivery.id, _MOST_ATTEMPTS + 1)
        values = {
            "payload": message.payload,
            "attempts": attempts[:_MOST_ATTEMPTS],
            "more_attempts": len(attempts) > _MOST_ATTEMPTS,
            "ahead": diagnosis.ahead_of(tx, delivery),
            "throttle": Gate(endpoint, tx.settings).throttle,
            "hold": diagnosis.why_waiting(tx, endpoint),
            "no_worker": not visit.portal and not workers.live_workers(tx),
        }
    return visit.render("delivery", 200, delivery=delivery, endpoint=endpoint, message=message, **values)


@pages.button("delivery_redeliver", "/deliveries/{id}/redeliver", portal=True)
def redeliver(visit: Visit) -> Response:
    with visit.write() as tx:
        delivery = redelivery.redeliver(tx, visit.tenant, visit.id)
    return visit.redirect(visit.url("delivery", delivery.id), "The delivery is queued again.")


@pages.form("delivery_cancel", "/deliveries/{id}/cancel", portal=True)
def cancel(visit: Visit) -> Response:
    if not visit.posted:
        with visit.read() as tx:
            delivery = find(tx, Delivery, visit.tenant, visit.id)
        consequence = "No further attempt is made. It can be redelivered later, while its payload is kept."
        back = visit.url("delivery", delivery.id)
        return visit.confirm("Cancel this delivery?", consequence, "Cancel delivery", back, delivery.id)
    with visit.write() as tx:
        delivery = redelivery.cancel(tx, visit.tenant, visit.id)
    cancelled = delivery.status == Status.CANCELLED
    notice = "The delivery is cancelled." if cancelled else f"The delivery had already {delivery.status}."
    return visit.redirect(visit.url("delivery", delivery.id), notice)


def beside(tx: Transaction, deliveries: list[Delivery]) -> Values:
    """What a table of deliveries shows beside their own columns."""
    return {
        "endpoints": listing.endpoints_by_id(tx, [delivery.endpoint_id for delivery in deliveries]),
        "last_attempts": diagnosis.last_attempts(tx, deliveries),
    }


def _rows(tx: Transaction, deliveries: list[Delivery]) -> list[Values]:
    related = beside(tx, deliveries)
    excerpts = {delivery_id: attempt.response_excerpt for delivery_id, attempt in related["last_attempts"].items()}
    return [
        {
            **vars(delivery),
            "url": related["endpoints"][delivery.endpoint_id].url,
            "next_attempt_at": delivery.due_at,
            "response_excerpt": excerpts.get(delivery.id),
        }
        for delivery in deliveries
    ]
