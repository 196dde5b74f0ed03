"""Creates and edits endpoints."""

import re
from math import inf

from pyramid.response import Response

from ...errors import Invalid
from ...rules.names import SYSTEM_TENANT
from ...rules.signing import schemes
from ...rules.urls import MASK, check_destination, parse_url
from ...services.endpoints import editing
from ...services.lookup import find_endpoint
from ...services.publishing import alerts
from ...settings import Settings
from ...storage.models import Endpoint
from ...storage.store import Transaction
from . import event_types, wording
from .forms import Form, Values, choice, lines, text, ticks, whole_number
from .routing import Pages
from .visit import Visit

pages = Pages()

_SCHEMES = {
    "standard": "Standard Webhooks (shared secret)",
    "ed25519": "Standard Webhooks, Ed25519 (public key)",
    "rfc9421": "HTTP Message Signatures, RFC 9421",
}


@pages.form("endpoint_new", "/endpoints/new", portal=True)
def add(visit: Visit) -> Response:
    return _add(visit, visit.tenant, "Add an endpoint", visit.url("endpoints"))


@pages.form("alert_new", "/alerts/new")
def add_alert(visit: Visit) -> Response:
    return _add(visit, SYSTEM_TENANT, "Add an alert endpoint", visit.url("alerts"))


@pages.form("endpoint_edit", "/endpoints/{id}/edit", portal=True)
def edit(visit: Visit) -> Response:
    with visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
        form = _form(visit, tx, endpoint.tenant, endpoint)
    back = visit.url("endpoint", endpoint.id)

    def save(values: Values) -> Response:
        with visit.write() as tx:
            current = find_endpoint(tx, visit.tenant, endpoint.id, lock=True)
            fields = _fields(visit, values, current)
            _keep_alert_links(visit, tx, editing.update_endpoint(tx, visit.tenant, endpoint.id, **fields))
        return visit.redirect(back, "The endpoint is saved.")

    return form.submit(visit, save) or visit.render(
        "endpoint_form", form.status, form=form, title="Edit the endpoint", button="Save endpoint", back=back
    )


def _add(visit: Visit, tenant: str | None, title: str, back: str) -> Response:
    with visit.read() as tx:
        form = _form(visit, tx, tenant, None)

    def create(values: Values) -> Response:
        with visit.write() as tx:
            endpoint = editing.create_endpoint(tx, tenant or values["tenant"], **_fields(visit, values, None))
            _keep_alert_links(visit, tx, endpoint)
        notice = "The endpoint is added. Give its signing secret to the receiver, then send a test."
        return visit.redirect(visit.url("endpoint", endpoint.id), notice)

    return form.submit(visit, create) or visit.render(
        "endpoint_form", form.status, form=form, title=title, button="Add endpoint", back=back
    )


def _form(visit: Visit, tx: Transaction, tenant: str | None, endpoint: Endpoint | None) -> Form:
    if tenant == SYSTEM_TENANT:
        offered = {alert.value: meaning for alert, meaning in wording.ALERTS.items()}
    else:
        offered = {event_type.name: event_type.description for event_type in event_types.offered(visit, tx)}
    default = tx.settings.rate_limit_per_minute or "no limit"
    limits = "You can lower it, but not raise it again." if visit.portal else f"0 is no limit. Blank means {default}."
    signing = {name: _SCHEMES.get(name, name) for name in (*schemes(), *([endpoint.signing] if endpoint else []))}
    new_key = "Changing it replaces the key at once." if endpoint else ""
    return Form(
        *([] if tenant else [text("tenant", "Tenant", "Your own id for the customer.", required=True)]),
        text("url", "URL", required=True, placeholder="https://example.com/webhooks", inputmode="url"),
        lines("description", "Description", rows="2"),
        ticks("listed_types", "Event types", offered.items()),
        text(
            "event_types",
            "Other event types" if offered else "Event types",
            "Names or patterns such as invoice.*, separated by commas. With none chosen, the endpoint gets every type.",
        ),
        lines("headers", "Headers", f"One Name: value a line. {MASK} keeps a stored value.", spellcheck="false"),
        text("rate_limit_per_minute", "Rate limit", f"Attempts a minute. {limits}", inputmode="numeric"),
        choice("signing", "Signing scheme", signing, new_key),
        text("key_id", "Key id", "Needed for RFC 9421 only."),
        *([] if endpoint else [text("secret", "Secret", "Leave blank to have one made.", placeholder="whsec_…")]),
        values=_typed(endpoint, offered) if endpoint else {"tenant": visit.query("tenant")},
    )


def _typed(endpoint: Endpoint, offered: dict[str, str]) -> Values:
    limit = endpoint.rate_limit_per_minute
    return {
        "url": endpoint.url,
        "description": endpoint.description,
        "listed_types": {name for name in endpoint.event_types if name in offered},
        "event_types": ", ".join(name for name in endpoint.event_types if name not in offered),
        "headers": "\n".join(f"{name}: {MASK}" for name in endpoint.header_names),
        "rate_limit_per_minute": "" if limit is None else str(limit),
        "signing": endpoint.signing,
        "key_id": endpoint.key_id or "",
    }


def _fields(visit: Visit, values: Values, current: Endpoint | None) -> editing.Fields:
    patterns = [*sorted(values["listed_types"]), *re.findall(r"[^\s,;]+", values["event_types"])]
    fields = editing.Fields(
        url=values["url"],
        description=values["description"],
        # In their stored order if they are the same, so that the audit log reports no change.
        event_types=current.event_types if current and set(patterns) == set(current.event_types) else patterns,
        headers=_headers(values["headers"]),
        rate_limit_per_minute=whole_number(values["rate_limit_per_minute"], "rate_limit_per_minute"),
        key_id=values["key_id"],
        secret=values.get("secret"),
    )
    if values["signing"]:
        fields["signing"] = values["signing"]
    if visit.portal:
        _check_for_customer(visit.store.settings, fields, current)
    return fields


def _headers(typed: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for number, line in enumerate(typed.split("\n"), 1):
        name, colon, value = line.strip().partition(":")
        if name and not colon:
            raise Invalid("headers", f"line {number} has no colon; write Name: value.")
        if name in headers:
            raise Invalid("headers", f"line {number} repeats a name.")
        if colon:
            headers[name] = value
    return headers


def _check_for_customer(settings: Settings, fields: editing.Fields, current: Endpoint | None) -> None:
    ceiling = settings.rate_limit(current.rate_limit_per_minute if current else None) or inf
    if (settings.rate_limit(fields["rate_limit_per_minute"]) or inf) > ceiling:
        raise Invalid("rate_limit_per_minute", f"must be from 1 to {ceiling:,}; it cannot be raised here.")
    url = parse_url(fields["url"])
    try:
        if current is None or url.masked != current.url:
            check_destination(url, settings.address_policy, settings.allow_http)
    except Invalid:
        # Its own words tell how this installation is set up.
        raise Invalid("url", "must be a public address that starts with https://.") from None


def _keep_alert_links(visit: Visit, tx: Transaction, endpoint: Endpoint) -> None:
    if endpoint.tenant == SYSTEM_TENANT:
        alerts.remember_console_url(tx, visit.request.application_url)
