"""The page on which an operator changes their own password."""

from pyramid.response import Response
from pyramid.security import remember
from pyramid.view import view_config

from ....access import operators, password_logins, sessions
from ....errors import Invalid
from ...request import Request
from ..forms import Form, Values, nodes
from ..layout.answers import Answer, redirect
from .login import too_many
from .operators import NewPassword


def _check_current_password(node: nodes.Password, password: str) -> None:
    request = node.bindings["request"]
    try:
        password_logins.verify(request.store, request.identity.name, password, request.remote_addr or "")
    except password_logins.WrongPassword:
        raise Invalid(node.name, "is wrong.") from None
    except password_logins.TooManyFailures as refusal:
        raise Invalid(node.name, too_many(refusal)) from None


class OwnPassword(NewPassword):
    current = nodes.Password(
        title="Current password",
        validator=_check_current_password,
        attributes={"autocomplete": "current-password"},
        insert_before="password",
    )


@view_config(route_name="password", request_method=("GET", "POST"), permission="own_account", renderer="form.jinja2")
def change_own_password(request: Request) -> Answer:
    form, back, name = Form(OwnPassword(), request), request.path_to("operators"), request.identity.name
    with request.store.read() as tx:
        if operator := operators.operator_named(tx, name):
            operators.check_is_local(operator)

    def save(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with request.write() as tx:
            token = sessions.start(tx, operators.set_password(tx, name, hashed))
        response = redirect(request, back, "Your password is changed.")
        response.headerlist.extend(remember(request, name, token=token, lifetime=sessions.LIFETIME))
        return response

    lead = "This logs you out everywhere else."
    return form.submit(save) or form.page("Change your password", "Change password", back, lead)
