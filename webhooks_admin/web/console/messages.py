"""The list of messages, and where one message went."""

from pyramid.response import Response

from ...services.lookup import find
from ...services.publishing.messages import payload_of
from ...services.recovery import redelivery
from ...services.reports import diagnosis, history
from ...services.reports.history import Filters
from ...storage.models import Delivery, Message
from .deliveries import beside
from .filters import filtered
from .forms import Form
from .routing import Pages
from .templates import counted
from .visit import Visit

pages = Pages()

_SHOWN = 100


@pages.show("messages", "/messages", portal=True)
def list_messages(visit: Visit) -> Response:
    def show(form: Form, filters: Filters) -> Response:
        with visit.read() as tx:
            page = history.scan(tx, Message, filters, visit.query("cursor"))
            statuses = diagnosis.statuses_of(tx, page.items)
        return visit.render("messages", form=form, page=page, statuses=statuses)

    return filtered(visit, "messages", "tenant event_type idempotency_key since until", show)


@pages.show("message", "/messages/{id}", portal=True)
def show_message(visit: Visit) -> Response:
    with visit.read() as tx:
        message = find(tx, Message, visit.tenant, visit.id)
        page = history.scan(tx, Delivery, Filters(message_id=message.id), limit=_SHOWN)
        others = diagnosis.passed_over(tx, message, _SHOWN + 1)
        values = {"payload": message.payload, "others": others[:_SHOWN], **beside(tx, page.items)}
    return visit.render("message", 200, message=message, page=page, more_others=len(others) > _SHOWN, **values)


@pages.show("message_payload", "/messages/{id}/payload", portal=True)
def download_payload(visit: Visit) -> Response:
    with visit.read() as tx:
        message = find(tx, Message, visit.tenant, visit.id)
        payload = payload_of(tx, visit.tenant, message.id)
    disposition = f'attachment; filename="{message.id}.json"'
    return Response(payload, content_type="application/json", content_disposition=disposition)


@pages.form("message_redeliver", "/messages/{id}/redeliver", portal=True)
def redeliver(visit: Visit) -> Response:
    with visit.read() as tx:
        message = find(tx, Message, visit.tenant, visit.id)
    back = visit.url("message", message.id)
    if not visit.posted:
        consequence = "Every finished delivery is sent again, also to the endpoints that got it already."
        return visit.confirm("Redeliver this message?", consequence, "Redeliver to all", back, message.id)
    with visit.write() as tx:
        result = redelivery.redeliver_message(tx, visit.tenant, message.id)
    notice = f"{counted(len(result.queued), 'delivery is', 'deliveries are')} queued again."
    if result.refused:
        notice += f" {len(result.refused):,} could not be: still under way, or the endpoint is disabled or deleted."
    return visit.redirect(back, notice)
