"""The pages that add and edit an endpoint."""

from pyramid.response import Response
from pyramid.view import view_config

from ....access import pull_tokens
from ....db.lookup import find_endpoint
from ....db.models import Endpoint
from ....db.store import Transaction
from ....endpoints import creating, editing
from ....presentation import wording
from ....publishing import alerts
from ....values.names import SYSTEM_TENANT
from ....values.statuses import EndpointKind
from ...request import Request
from ..event_types.visibility import offered_types
from ..forms import EditForm, Form, Stored, Values
from ..layout.answers import Answer, redirect
from ..layout.markdown import summary
from .form_preview import FormPreview
from .pull_tokens import token_is_live, token_page
from .schema import EndpointSchema, masked_values, to_fields, to_values

_FORM = {
    "request_method": ("GET", "POST"),
    "permission": "change",
    "renderer": "endpoint_form.jinja2",
    "previews": True,
    "secret_is_live": token_is_live,
}


@view_config(route_name="endpoint_new", **_FORM)
def add(request: Request) -> Answer:
    return _add(request, request.tenant, "Add an endpoint", request.path_to("endpoints"))


@view_config(route_name="alert_new", **_FORM)
def add_alert(request: Request) -> Answer:
    return _add(request, SYSTEM_TENANT, "Add an alert endpoint", request.path_to("alerts"))


@view_config(route_name="endpoint_edit", **_FORM)
def edit(request: Request) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        offered = _offered(request, tx, endpoint.tenant)
    back = request.path_to("endpoint", endpoint.id)

    def load(tx: Transaction, lock: bool) -> Stored:
        current = find_endpoint(tx, request.tenant, endpoint.id, lock=lock)
        secrets = tx.vault.unseal(current.id, current.sealed)
        return Stored(to_values(current, offered), hidden=secrets.key, masked=masked_values(secrets))

    def save(tx: Transaction, values: Values) -> Endpoint:
        saved = editing.update_endpoint(tx, request.tenant, endpoint.id, **to_fields(values, endpoint))
        _remember_url_for_alerts(request, tx, saved)
        return saved

    form = EditForm(
        EndpointSchema(), request, load, endpoint=endpoint, kind=endpoint.kind, tenant=endpoint.tenant, offered=offered
    )
    form_preview = FormPreview(form, endpoint.tenant, endpoint)
    if not form_preview.is_requested and form.save(save) is not None:
        return redirect(request, back, "The endpoint is saved.")
    return form.page("Edit the endpoint", "Save endpoint", back) | form_preview.values() | {"new_kind": None}


def _add(request: Request, tenant: str | None, title: str, back: str) -> Answer:
    with request.store.read() as tx:
        offered = _offered(request, tx, tenant)
    suggested = {"tenant": request.query("tenant")}
    kind = EndpointKind.PULL if request.query("kind").lower() == EndpointKind.PULL else EndpointKind.PUSH
    form = Form(EndpointSchema(), request, suggested, endpoint=None, kind=kind, tenant=tenant, offered=offered)

    def create(values: Values) -> Response:
        with request.write() as tx:
            fields = to_fields({**values, "kind": kind}, None)
            endpoint = creating.create_endpoint(tx, tenant or values["tenant"], **fields)
            _remember_url_for_alerts(request, tx, endpoint)
            token = pull_tokens.issue(endpoint) if endpoint.is_pull else None
        if token:
            return token_page(request, endpoint, token)
        notice = "The endpoint is added. Give its signing secret to the receiver, then send a test."
        return redirect(request, request.path_to("endpoint", endpoint.id), notice)

    form_preview = FormPreview(form, tenant)
    if not form_preview.is_requested and (added := form.submit(create)):
        return added
    return form.page(title, "Add endpoint", back) | form_preview.values() | {"new_kind": kind}


def _offered(request: Request, tx: Transaction, tenant: str | None) -> dict[str, str]:
    if tenant == SYSTEM_TENANT:
        return {alert.value: meaning for alert, meaning in wording.ALERTS.items()}
    return {event_type.name: summary(event_type.description) for event_type in offered_types(request, tx)}


def _remember_url_for_alerts(request: Request, tx: Transaction, endpoint: Endpoint) -> None:
    if endpoint.tenant == SYSTEM_TENANT:
        alerts.remember_console_url(tx, request.application_url)
