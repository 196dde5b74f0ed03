"""The filters of the history lists, which live in the URL."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from pyramid.response import Response

from ...errors import Invalid, quoted
from ...rules.ids import clean_id
from ...rules.names import clean_name, clean_text
from ...rules.outcomes import ErrorCode
from ...rules.statuses import Status
from ...rules.times import check_range, parse_instant
from ...services.publishing.publisher import MAX_IDEMPOTENCY_KEY
from ...services.reports.history import Filters
from .forms import Form, Values, choice, text, whole_number
from .visit import Visit

_FIELDS = {
    node.name: node
    for node in (
        text("tenant", "Tenant"),
        text("endpoint_id", "Endpoint", placeholder="ep_…"),
        text("message_id", "Message", placeholder="msg_…"),
        text("delivery_id", "Delivery", placeholder="dlv_…"),
        choice("status", "Status", {"": "Any", **{status.value: status.title() for status in Status}}),
        choice("outcome", "Outcome", {"": "Any", "succeeded": "Succeeded", "failed": "Failed"}),
        choice("error_code", "Error code", {"": "Any", **{code.value: code.value for code in ErrorCode}}),
        text("status_code", "Status code", inputmode="numeric"),
        text("event_type", "Event type"),
        text("idempotency_key", "Idempotency key"),
        text("since", "Since (UTC)", placeholder="24h or date"),
        text("until", "Until (UTC)", placeholder="now"),
    )
}
# Only links set these, so they take up room only then.
_ON_DEMAND = {"message_id", "delivery_id"}


def filtered(visit: Visit, template: str, names: str, answer: Callable[[Form, Filters], Response]) -> Response:
    """`answer`'s page, or `template` with the bad filter marked."""
    shown = [name for name in names.split() if name not in _ON_DEMAND or visit.query(name)]
    form = Form(*(_FIELDS[name] for name in shown if not (visit.portal and name == "tenant")))
    page = form.take(visit, visit.request.GET, lambda values: answer(form, _filters(visit, values)))
    return page or visit.render(template, 422, form=form, page=None)


def _filters(visit: Visit, values: Values) -> Filters:
    now = visit.store.clock()
    given = {
        "status" if name == "outcome" else name: _clean(name, typed, now) for name, typed in values.items() if typed
    }
    if visit.portal:
        given["tenant"] = visit.tenant
    filters = Filters(**given)
    check_range(filters.since, filters.until)
    return filters


def _clean(name: str, typed: str, now: datetime) -> Any:
    match name:
        case "tenant" | "event_type":
            return clean_name(typed, name)
        case "status" | "outcome":
            return Status(typed)
        case "status_code":
            return whole_number(typed, name)
        case "since" | "until":
            return parse_instant(typed, name, now)
        case "idempotency_key":
            return clean_text(typed, name, MAX_IDEMPOTENCY_KEY)
        case "endpoint_id" | "message_id" | "delivery_id":
            if not clean_id(typed):
                raise Invalid(name, f"{quoted(typed)} is not an id; the search box finds things by other text.")
            return clean_id(typed)
    return typed
