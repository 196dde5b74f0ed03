"""The page that edits a tenant's name, contacts and limits."""

from datetime import timedelta
from typing import NamedTuple

import colander
from pyramid.httpexceptions import HTTPSeeOther
from pyramid.view import view_config

from ....db.models import Tenant
from ....db.store import Transaction
from ....plans import editing
from ....plans.limits import limits_of, payload_retention
from ....plans.validation import MAX_CONTACTS, Fields, clean_value
from ....retention.tenant_retention import Expiring, count_expiring
from ....settings.values import retention
from ....tenants.registry import find_tenant, refuse_if_being_erased
from ....values.names import clean_name
from ....values.times import format_duration
from ...request import Request
from ..forms import EditForm, Group, Schema, Stored, Values, nodes
from ..layout.answers import Answer, redirect

_LIMITS = Group("Limits")
_VALID = nodes.checked_by(clean_value)


class Retention(nodes.Text):
    """A field for a retention period, whose value is in seconds. As in the settings, an unclear unit is refused."""

    missing = None

    def parse(self, text: str) -> int:
        return round(retention(text, self.name).total_seconds())

    def format(self, value: int) -> str:
        return format_duration(timedelta(seconds=value))


def _described(meaning: str, setting: str) -> colander.deferred:
    """Return a field's description, which ends by saying what the setting makes of a blank field."""

    def describe(node: nodes.Node, bindings: Values) -> str:
        value = getattr(bindings["request"].store.settings, setting)
        default = format_duration(value) if isinstance(value, timedelta) else f"{value:,}" if value else "no limit"
        return f"{meaning} Blank means the default, which is {default}."

    return colander.deferred(describe)


class TenantSchema(Schema):
    name = nodes.Text(description="It is shown beside the id, and in the portal.", validator=_VALID)
    contact_emails = nodes.Words(
        title="Contacts", description=f"Up to {MAX_CONTACTS} mail addresses, separated by commas.", validator=_VALID
    )
    publish_limit_per_minute = nodes.WholeNumber(
        group=_LIMITS,
        title="Publish limit",
        description=_described("Messages a minute; more are refused. 0 is no limit.", "publish_limit_per_minute"),
        validator=_VALID,
    )
    rate_limit_per_minute = nodes.WholeNumber(
        group=_LIMITS,
        title="Rate limit",
        description=_described(
            "Attempts a minute for each endpoint. The customer cannot set more. 0 is no limit.", "rate_limit_per_minute"
        ),
        validator=_VALID,
    )
    max_endpoints = nodes.WholeNumber(
        group=_LIMITS,
        title="Endpoints",
        description=_described("The most that the customer can have.", "max_endpoints_per_tenant"),
        validator=_VALID,
    )
    payload_retention = Retention(
        group=_LIMITS,
        title="Payload retention",
        description=_described("How long payloads are kept, such as 12h or 7d.", "payload_retention"),
        validator=_VALID,
    )


class Shortening(NamedTuple):
    """A retention that is shorter than the tenant's present one, and the payloads that it would remove."""

    retention: timedelta
    expiring: Expiring


@view_config(
    route_name="tenant_edit", request_method=("GET", "POST"), permission="change", renderer="tenant_form.jinja2"
)
def edit(request: Request) -> Answer:
    if not request.query("tenant"):
        return HTTPSeeOther(request.path_to("tenants"))
    tenant_id = clean_name(request.query("tenant"), "tenant")
    editing.check_has_plan(tenant_id)
    back = request.path_to("tenant", tenant=tenant_id)
    unconfirmed: Shortening | None = None

    def load(tx: Transaction, lock: bool) -> Stored:
        refuse_if_being_erased(tx, [tenant_id])
        tenant = find_tenant(tx, tenant_id, lock=lock)
        return Stored({field: getattr(tenant, field) for field in Fields.__annotations__})

    def look_ahead(values: Values) -> Values:
        nonlocal unconfirmed
        unconfirmed = _unconfirmed_shortening(request, tenant_id, values["payload_retention"])
        return values

    def save(tx: Transaction, values: Values) -> Tenant | None:
        return None if unconfirmed else editing.update_tenant(tx, tenant_id, **values)

    form = EditForm(TenantSchema(), request, load)
    if form.save(save, look_ahead):
        return redirect(request, back, "The tenant is saved.")
    if unconfirmed:
        request.response.status_code = 409
    button = "Shorten retention and save" if unconfirmed else "Save tenant"
    return form.page(f"Edit the tenant {tenant_id}", button, back) | {"shortening": unconfirmed}


def _unconfirmed_shortening(request: Request, tenant_id: str, seconds: int | None) -> Shortening | None:
    """Return what a posted retention would remove, unless it is no shorter or the operator has been told already."""
    with request.store.read() as tx:
        tenant, new = find_tenant(tx, tenant_id), payload_retention(seconds, tx.settings)
        if new >= limits_of(tenant, tx.settings).payload_retention or request.POST.get("confirmed") == str(new):
            return None
        return Shortening(new, count_expiring(tx, tenant, new))
