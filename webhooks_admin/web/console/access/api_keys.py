"""The pages that list, create, revoke and keep API keys."""

from collections.abc import Iterator

from pyramid.response import Response
from pyramid.view import view_config

from ....access import api_keys, withdrawal
from ....access.api_keys import KeyScope
from ....db.models import ApiKey
from ....errors import Invalid, NotFound, quoted
from ....values.names import clean_name
from ....values.times import parse_duration
from ...request import Request
from ..forms import Form, Values, nodes
from ..layout.answers import Answer, Context, question, redirect, shown_once
from .tenant_choice import ForATenant

SCOPES = {
    "": "Everything",
    KeyScope.PUBLISH: "Publish only",
    KeyScope.READ: "Read, without secrets",
    KeyScope.METRICS: "Metrics only",
}
_LIFETIMES = {"": "Never", "1d": "After a day", **{f"{days}d": f"After {days} days" for days in (7, 30, 90, 180, 365)}}


class NewKey(ForATenant):
    name = nodes.Text(
        description="Who will use it, such as billing-service.",
        missing=nodes.REQUIRED,
        validator=lambda node, name: api_keys.clean_key_name(name),
        insert_before="new_tenant",
    )
    scope = nodes.Choice(
        description="What the key may do. Give it no more than it needs.",
        options=SCOPES,
        missing=None,
        insert_before="new_tenant",
    )
    expires_in = nodes.Choice(
        title="Expires",
        description=f"The console and an alert warn of it {api_keys.EXPIRY_WARNING.days} days before.",
        options=_LIFETIMES,
        missing=None,
        insert_before="new_tenant",
    )
    tenant = nodes.Text(
        description="The key will see no other tenant. Leave blank for all.",
        missing=None,
        validator=nodes.checked_by(clean_name),
        insert_before="new_tenant",
    )

    def refusals(self, values: Values) -> Iterator[Invalid]:
        yield from super().refusals(values)
        try:
            api_keys.check_scope(values.get("scope"), values.get("tenant"))
        except Invalid as refusal:
            yield refusal


@view_config(route_name="api_keys", request_method="GET", permission="view", renderer="api_keys.jinja2")
def list_keys(request: Request) -> Context:
    with request.store.read() as tx:
        return {
            "keys": api_keys.list_keys(tx),
            "restricted_keys": api_keys.restricted_keys(tx),
            "expiring_keys": api_keys.expiring_keys(tx),
            "scopes": SCOPES,
        }


def _is_live(request: Request, token: str) -> bool:
    with request.store.read() as tx:
        return api_keys.is_live(tx, token)


@view_config(
    route_name="api_key_new",
    request_method=("GET", "POST"),
    permission="change",
    renderer="form.jinja2",
    secret_is_live=_is_live,
)
def add(request: Request) -> Answer:
    form, back = Form(NewKey(), request), request.path_to("api_keys")

    def create(values: Values) -> Response:
        lifetime = parse_duration(values["expires_in"], "expires_in") if values["expires_in"] else None
        with request.write() as tx:
            key, token = api_keys.create_key(tx, values["name"], values["tenant"], values["scope"], lifetime)
        advice = "Send it in the header Authorization: Bearer KEY."
        return shown_once(request, f"API key {key.name}", token, advice, back)

    return form.submit(create) or form.page("Create an API key", "Create key", back)


@view_config(route_name="api_key_revoke", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_revoke(request: Request) -> Context:
    key = _live_key(request)
    consequence = "Whatever uses it is refused from now on, and its portal links end. This cannot be undone."
    return question(f"Revoke {key.name}?", consequence, "Revoke key", request.path_to("api_keys"), f"{key.hint}…")


@view_config(route_name="api_key_revoke", request_method="POST", permission="change")
def revoke(request: Request) -> Response:
    key = _live_key(request)
    with request.write() as tx:
        api_keys.revoke_key(tx, key.id)
    return redirect(request, request.path_to("api_keys"), f"{key.name} is revoked.")


@view_config(route_name="api_key_keep", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_keep(request: Request) -> Context:
    key = _live_key(request)
    with request.store.read() as tx:
        withdrawal.check_is_restricted(tx, key)
    consequence = (
        f"It can again do all that it could before. It was made by {key.created_by}, who may still know it. "
        "If they are not to use it, give its users a new key and revoke this one instead."
    )
    return question(f"Keep {key.name}?", consequence, "Keep key", request.path_to("api_keys"), f"{key.hint}…")


@view_config(route_name="api_key_keep", request_method="POST", permission="change")
def keep(request: Request) -> Response:
    key = _live_key(request)
    with request.write() as tx:
        withdrawal.keep_key(tx, key.id)
    return redirect(request, request.path_to("api_keys"), f"{key.name} is kept.")


def _live_key(request: Request) -> ApiKey:
    with request.store.read() as tx:
        for key in api_keys.list_keys(tx):
            if key.id == request.matchdict["id"] and key.is_live(tx.now):
                return key
    raise NotFound(f"There is no live API key {quoted(request.matchdict['id'])}.")
