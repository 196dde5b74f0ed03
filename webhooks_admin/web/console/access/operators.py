"""The pages that list, add and remove operators, and set their roles and passwords."""

from collections.abc import Iterator

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....access import operators, roles, withdrawal
from ....access.withdrawal import KeyChoice
from ....db.models import ApiKey, Operator
from ....db.store import Transaction
from ....errors import Invalid
from ....settings.admission import Role
from ...request import Request
from ..forms import EditForm, Form, Schema, Stored, Values, nodes
from ..layout.answers import Answer, Context, redirect

_ROLES = {
    Role.READ_ONLY: "Read-only: sees no secret and changes nothing",
    Role.SUPPORT: "Support: read-only, and sees no payload or reply",
    Role.ADMIN: "Admin: may change everything",
}
_KEY_CHOICES = {
    "": "Choose…",
    KeyChoice.REVOKE: "Revoke them: whatever uses them is refused",
    KeyChoice.KEEP: "Keep them: they go on working as before",
}


def _check_new_name(node: nodes.Text, name: str) -> None:
    with node.bindings["request"].store.read() as tx:
        operators.clean_new_name(tx, name)


class NewPassword(Schema):
    password = nodes.Password(
        title="New password",
        description=f"At least {operators.MIN_PASSWORD} characters.",
        validator=lambda node, password: operators.check_password(password),
    )
    password_again = nodes.Password(title="The same again")

    def refusals(self, values: Values) -> Iterator[Invalid]:
        if len({values.get(name) for name in ("password", "password_again")} - {None}) == 2:
            yield Invalid("password_again", "the two passwords differ; type both once more.")


class RoleChoice(Schema):
    role = nodes.Choice(options=_ROLES, missing=Role.READ_ONLY)


class NewOperator(RoleChoice, NewPassword):
    name = nodes.Text(missing=nodes.REQUIRED, validator=_check_new_name, insert_before="password")


@view_config(route_name="operators", request_method="GET", permission="view", renderer="operators.jinja2")
def list_operators(request: Request) -> Context:
    with request.store.read() as tx:
        found = operators.list_operators(tx)
        return {"operators": found, "roles": {operator.id: roles.present_role(tx, operator) for operator in found}}


@view_config(route_name="operator_new", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def add(request: Request) -> Answer:
    form, back = Form(NewOperator(), request), request.path_to("operators")

    def create(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            operator = operators.create_operator(tx, values["name"], hashed, values["role"])
        return redirect(request, back, f"{operator.name} can now log in.")

    return form.submit(create) or form.page("Add an operator", "Add operator", back)


@view_config(
    route_name="operator_password", request_method=("GET", "POST"), permission="change", renderer="form.jinja2"
)
def set_password(request: Request) -> Answer:
    operator = _operator(request)
    operators.check_is_local(operator)
    if operator.name == request.identity.name:
        return HTTPSeeOther(request.path_to("password"))
    form, back = Form(NewPassword(), request), request.path_to("operators")

    def save(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            operators.set_password(tx, operator.name, hashed)
        return redirect(request, back, f"{operator.name} has a new password.")

    title = f"Set the password of {operator.name}"
    return form.submit(save) or form.page(title, "Set password", back, "This logs them out everywhere.")


@view_config(
    route_name="operator_role", request_method=("GET", "POST"), permission="change", renderer="operator_change.jinja2"
)
def change_role(request: Request) -> Answer:
    operator, back = _another_operator(request, "change your own role"), request.path_to("operators")
    operators.check_is_local(operator)
    keys = [] if operator.read_only else _live_keys(request, operator)

    def load(tx: Transaction, lock: bool) -> Stored:
        return Stored({"role": roles.stored_role(operators.find_operator(tx, operator.id, lock=lock)).value})

    def save(tx: Transaction, values: Values) -> Operator:
        role = Role(values["role"])
        is_demotion = role is not Role.ADMIN and not operator.read_only
        choice = _key_choice(request, tx, operator, values) if is_demotion else None
        return operators.set_role(tx, operator.name, role, keys=choice)

    form = EditForm(_with_key_choice(keys, RoleChoice(), "If they are no longer an admin"), request, load)
    if saved := form.save(save):
        return redirect(request, back, f"{saved.name} is {roles.stored_role(saved).in_words}.")
    lead = "The change applies from their next request. Demoting an admin ends the portal links that they made."
    page = form.page(f"Change the role of {operator.name}", "Change role", back, lead)
    return page | {"keys": keys, "tone": "primary"}


@view_config(
    route_name="operator_remove", request_method=("GET", "POST"), permission="change", renderer="operator_change.jinja2"
)
def remove(request: Request) -> Answer:
    operator, back = _another_operator(request, "remove yourself"), request.path_to("operators")
    keys = _live_keys(request, operator)
    form = Form(_with_key_choice(keys, Schema(), "What becomes of these keys"), request)

    def act(values: Values) -> Response:
        with request.write() as tx:
            operators.remove_operator(tx, operator.name, _key_choice(request, tx, operator, values))
        return redirect(request, back, f"{operator.name} was removed.")

    lead = "They are logged out at once, and the portal links that they made end."
    if operator.oidc_issuer:
        lead += " They can log in again for as long as the provider and the settings let them in."
    page = form.page(f"Remove {operator.name}?", "Remove operator", back, lead)
    return form.submit(act) or page | {"keys": keys, "tone": "danger"}


def _live_keys(request: Request, operator: Operator) -> list[ApiKey]:
    with request.store.read() as tx:
        return withdrawal.live_keys_of(tx, operator)


def _with_key_choice(keys: list[ApiKey], schema: Schema, title: str) -> Schema:
    if keys:
        description = "They saw each key when they made it, and can still use one that is kept."
        schema.add(nodes.Choice(name="keys", title=title, description=description, options=_KEY_CHOICES, missing=None))
    return schema


def _key_choice(request: Request, tx: Transaction, operator: Operator, values: Values) -> KeyChoice | None:
    """Return the form's choice to revoke or keep the operator's API keys.

    Raise `Invalid` if no choice was made, or if the operator has made a key that the page did not list.
    """
    live = {key.id for key in withdrawal.live_keys_of(tx, operator)}
    if not live <= set(request.POST.get("listed_keys", "").split()):
        raise Invalid("keys", "they made a key while this page was open. Check the list, and send the form again.")
    if live and not values.get("keys"):
        raise Invalid("keys", "choose whether to revoke or keep the keys that they made.")
    return values.get("keys")


def _operator(request: Request) -> Operator:
    with request.store.read() as tx:
        return operators.find_operator(tx, request.matchdict["id"])


def _another_operator(request: Request, what: str) -> Operator:
    """Return the operator that the URL names, but refuse the visitor's own account so that one admin always remains."""
    if (operator := _operator(request)).name == request.identity.name:
        raise Invalid("operator", f"you cannot {what}; another admin can.")
    return operator
