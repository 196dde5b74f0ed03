"""Operators, and one's own password."""

from pyramid.response import Response

from ...errors import Invalid, NotFound, quoted
from ...services.access import operators, sessions
from ...storage.models import Operator
from .forms import Form, Values, choice, password, text
from .login import too_many
from .routing import Pages
from .visit import SESSION_COOKIE, Visit

pages = Pages()

_ROLES = {"admin": "Admin: may change everything", "read-only": "Read-only: sees no secret and changes nothing"}
_LENGTH = f"At least {operators.MIN_PASSWORD} characters."


@pages.show("operators", "/operators")
def list_operators(visit: Visit) -> Response:
    with visit.read() as tx:
        everyone = operators.list_operators(tx)
    return visit.render("operators", operators=everyone)


@pages.form("operator_new", "/operators/new")
def add(visit: Visit) -> Response:
    form = Form(
        text("name", "Name", required=True), password("password", "Password", _LENGTH), choice("role", "Role", _ROLES)
    )

    def create(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with visit.write() as tx:
            operator = operators.create_operator(tx, values["name"], hashed, read_only=values["role"] != "admin")
        return visit.redirect(visit.url("operators"), f"{operator.name} can now log in.")

    return form.submit(visit, create) or _page(visit, form, "Add an operator", "", "Add operator")


@pages.form("operator_password", "/operators/{id}/password")
def set_password(visit: Visit) -> Response:
    operator = _operator(visit)
    if operator.name == visit.name:
        return visit.redirect(visit.url("password"))
    form = Form(password("password", "New password", _LENGTH))

    def save(values: Values) -> Response:
        hashed = operators.hash_password(values["password"])
        with visit.write() as tx:
            operators.set_password(tx, operator.name, hashed)
        return visit.redirect(visit.url("operators"), f"{operator.name} has a new password.")

    title = f"Set the password of {operator.name}"
    return form.submit(visit, save) or _page(visit, form, title, "This logs them out everywhere.", "Set password")


@pages.form("operator_remove", "/operators/{id}/remove")
def remove(visit: Visit) -> Response:
    operator, back = _operator(visit), visit.url("operators")
    if operator.name == visit.name:
        raise Invalid("operator", "you cannot remove yourself; another admin can.")
    if not visit.posted:
        return visit.confirm(f"Remove {operator.name}?", "They are logged out at once.", "Remove operator", back)
    with visit.write() as tx:
        operators.remove_operator(tx, operator.name)
    return visit.redirect(back, f"{operator.name} was removed.")


@pages.form("password", "/password", changes=False)
def change_own_password(visit: Visit) -> Response:
    form = Form(
        password("current", "Current password", autocomplete="current-password"),
        password("password", "New password", _LENGTH),
    )

    def save(values: Values) -> Response:
        try:
            sessions.verify(visit.store, visit.name, values["current"], visit.request.remote_addr or "")
        except sessions.WrongPassword:
            raise Invalid("current", "is wrong.") from None
        except sessions.TooManyFailures as refusal:
            raise Invalid("current", too_many(refusal)) from None
        hashed = operators.hash_password(values["password"])
        with visit.write() as tx:
            token = sessions.start(tx, operators.set_password(tx, visit.name, hashed))
        response = visit.redirect(visit.url("operators"), "Your password is changed.")
        visit.set_cookie(response, SESSION_COOKIE, token, sessions.LIFETIME)
        return response

    lead = "This logs you out everywhere else."
    return form.submit(visit, save) or _page(visit, form, "Change your password", lead, "Change password")


def _operator(visit: Visit) -> Operator:
    with visit.read() as tx:
        for operator in operators.list_operators(tx):
            if operator.id == visit.id:
                return operator
    raise NotFound(f"There is no operator {quoted(visit.id)}.")


def _page(visit: Visit, form: Form, title: str, lead: str, button: str) -> Response:
    return form.render_page(visit, title, lead, button, visit.url("operators"))
