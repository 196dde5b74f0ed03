"""Operators, and one's own password."""

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.security import remember
from pyramid.view import view_config

from ....errors import Invalid, NotFound, quoted
from ....services.access import operators, sessions
from ....storage.models import Operator
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer, Context, question, redirect
from .login import too_many

_ROLES = {"admin": "Admin: may change everything", "read-only": "Read-only: sees no secret and changes nothing"}


class NewPassword(nodes.Password):
    description = f"At least {operators.MIN_PASSWORD} characters."

    def validator(self, node: nodes.Node, password: str) -> None:
        operators.check_password(password)


def _check_new_name(node: nodes.Text, name: str) -> None:
    with node.bindings["request"].store.read() as tx:
        operators.clean_new_name(tx, name)


def _check_current_password(node: nodes.Password, password: str) -> None:
    request = node.bindings["request"]
    try:
        sessions.verify(request.store, request.identity.name, password, request.remote_addr or "")
    except sessions.WrongPassword:
        raise Invalid(node.name, "is wrong.") from None
    except sessions.TooManyFailures as refusal:
        raise Invalid(node.name, too_many(refusal)) from None


class NewOperator(Schema):
    name = nodes.Text(missing=nodes.REQUIRED, validator=_check_new_name)
    password = NewPassword()
    role = nodes.Choice(options=_ROLES)


class AnothersPassword(Schema):
    password = NewPassword(title="New password")


class OwnPassword(Schema):
    current = nodes.Password(
        title="Current password", validator=_check_current_password, attributes={"autocomplete": "current-password"}
    )
    password = NewPassword(title="New password")


@view_config(route_name="operators", request_method="GET", permission="view", renderer="operators.jinja2")
def list_operators(request: Request) -> Context:
    with request.store.read() as tx:
        return {"operators": operators.list_operators(tx)}


@view_config(route_name="operator_new", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def add(request: Request) -> Answer:
    form, back = Form(NewOperator(), request), request.path_to("operators")

    def create(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            operator = operators.create_operator(tx, values["name"], hashed, read_only=values["role"] != "admin")
        return redirect(request, back, f"{operator.name} can now log in.")

    return form.submit(create) or form.page("Add an operator", "Add operator", back)


@view_config(
    route_name="operator_password", request_method=("GET", "POST"), permission="change", renderer="form.jinja2"
)
def set_password(request: Request) -> Answer:
    operator = _operator(request)
    if operator.name == request.identity.name:
        return HTTPSeeOther(request.path_to("password"))
    form, back = Form(AnothersPassword(), request), request.path_to("operators")

    def save(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            operators.set_password(tx, operator.name, hashed)
        return redirect(request, back, f"{operator.name} has a new password.")

    title = f"Set the password of {operator.name}"
    return form.submit(save) or form.page(title, "Set password", back, "This logs them out everywhere.")


@view_config(route_name="operator_remove", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_remove(request: Request) -> Context:
    title = f"Remove {_another_operator(request).name}?"
    return question(title, "They are logged out at once.", "Remove operator", request.path_to("operators"))


@view_config(route_name="operator_remove", request_method="POST", permission="change")
def remove(request: Request) -> Response:
    operator = _another_operator(request)
    with request.write() as tx:
        operators.remove_operator(tx, operator.name)
    return redirect(request, request.path_to("operators"), f"{operator.name} was removed.")


@view_config(route_name="password", request_method=("GET", "POST"), permission="own_account", renderer="form.jinja2")
def change_own_password(request: Request) -> Answer:
    form, back, name = Form(OwnPassword(), request), request.path_to("operators"), request.identity.name

    def save(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            token = sessions.start(tx, operators.set_password(tx, name, hashed))
        response = redirect(request, back, "Your password is changed.")
        response.headerlist.extend(remember(request, name, token=token, lifetime=sessions.LIFETIME))
        return response

    lead = "This logs you out everywhere else."
    return form.submit(save) or form.page("Change your password", "Change password", back, lead)


def _operator(request: Request) -> Operator:
    with request.store.read() as tx:
        for operator in operators.list_operators(tx):
            if operator.id == request.matchdict["id"]:
                return operator
    raise NotFound(f"There is no operator {quoted(request.matchdict['id'])}.")


def _another_operator(request: Request) -> Operator:
    if (operator := _operator(request)).name == request.identity.name:
        raise Invalid("operator", "you cannot remove yourself; another admin can.")
    return operator
