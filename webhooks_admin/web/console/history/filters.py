"""The filter form of the history lists. Its values are read from the query string."""

import re
from collections.abc import Callable
from typing import TypeVar

from ....errors import Invalid, quoted
from ....plans.validation import MAX_NAME_LENGTH
from ....protocol.outcomes import ErrorCode
from ....publishing.labels import clean_tag
from ....publishing.publisher import MAX_IDEMPOTENCY_KEY, MAX_ORDERING_KEY
from ....reports.history import Filters
from ....tenants import registry
from ....values.ids import clean_id
from ....values.names import check_pattern, clean_text, is_name
from ....values.statuses import Status
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..forms.period import Period
from ..layout.answers import Context

T = TypeVar("T")

# These filters are only ever set by links, so their fields are displayed only when they have a value.
_ON_DEMAND = {"message_id", "delivery_id", "ordering_key", "actor", "channel"}


class Id(nodes.Text):
    def parse(self, text: str) -> str:
        if not clean_id(text):
            raise Invalid(self.name, f"{quoted(text)} is not an id; the search box finds things by other text.")
        return clean_id(text)


class TenantFilter(nodes.Text):
    """A field that takes a tenant's id or its whole name. Its value is the id."""

    def parse(self, text: str) -> str:
        text = clean_text(text, self.name, MAX_NAME_LENGTH)
        with self.bindings["request"].store.read() as tx:
            ids = [text] if registry.names_of(tx, [text]) else registry.ids_by_name(tx, text, limit=3)
        if len(ids) > 1:
            raise Invalid(self.name, f"several tenants have this name. Type an id, such as {' or '.join(ids)}.")
        if not (ids or is_name(text)):
            raise Invalid(self.name, f"{quoted(text)} is neither the id nor the whole name of a tenant.")
        return ids[0] if ids else text


class StatusCode(nodes.Text):
    """A field for one HTTP status code, such as 503, or a class of codes, such as 5xx."""

    def parse(self, text: str) -> int | range:
        if not (match := re.fullmatch(r"([0-9])(?:([0-9]{2})|xx|\*\*?)", text.lower())):
            raise Invalid(self.name, f"{quoted(text)} is not a status such as 503, or a class such as 5xx.")
        return int(text) if match[2] else range(int(match[1]) * 100, int(match[1]) * 100 + 100)


class HistoryFilters(Period):
    """All of the filters that history lists use. Bind the schema with `names`, the filters that one list offers."""

    tenant = TenantFilter()
    endpoint_id = Id(title="Endpoint", attributes={"placeholder": "ep_…"})
    message_id = Id(title="Message", attributes={"placeholder": "msg_…"})
    delivery_id = Id(title="Delivery", attributes={"placeholder": "dlv_…"})
    status = nodes.Choice(options={"": "Any", **{status: status.title() for status in Status}})
    outcome = nodes.Choice(options={"": "Any", Status.SUCCEEDED: "Succeeded", Status.FAILED: "Failed"})
    error_code = nodes.Choice(title="Error code", options={"": "Any", **{code.value: code.value for code in ErrorCode}})
    status_code = StatusCode(title="Status code", attributes={"placeholder": "503 or 5xx"})
    event_type = nodes.Text(
        title="Event type",
        validator=lambda node, pattern: check_pattern(pattern, node.name),
        attributes={"placeholder": "invoice.*"},
    )
    tag = nodes.Text(validator=nodes.checked_by(clean_tag))
    idempotency_key = nodes.Text(title="Idempotency key", validator=nodes.checked_by(clean_text, MAX_IDEMPOTENCY_KEY))
    ordering_key = nodes.Text(title="Ordering key", validator=nodes.checked_by(clean_text, MAX_ORDERING_KEY))

    def after_bind(self, schema: Schema, bindings: Values) -> None:
        shown = [name for name in bindings["names"] if name not in _ON_DEMAND or self.request.query(name)]
        self.children = [self[name] for name in shown if not (name == "tenant" and self.request.in_portal)]


def filtered(request: Request, names: str, answer: Callable[[Form, Filters], T]) -> T | Context:
    """Parse the filters in the query string and return `answer(form, filters)`.

    `names` is a space-separated list of the filters to offer. If a filter is invalid, return the template variables for
    a page that shows the error and no rows.
    """
    form = Form(HistoryFilters(), request, names=names.split())
    found = form.read(request.GET.items(), lambda values: answer(form, _filters(request, values)))
    return found or {"form": form, "page": None}


def _filters(request: Request, values: Values) -> Filters:
    given = {
        "status" if name == "outcome" else name: value for name, value in values.items() if value not in ("", None)
    }
    if request.in_portal:
        given["tenant"] = request.tenant
    return Filters(**given)
