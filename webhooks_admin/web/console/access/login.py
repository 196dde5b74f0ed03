"""The views that log an operator in with a password, and log an operator out."""

from math import ceil

from pyramid.exceptions import BadCSRFToken
from pyramid.httpexceptions import HTTPForbidden, HTTPSeeOther
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED, forget, remember
from pyramid.view import exception_view_config, view_config

from ....access import login_records, operators, password_logins, sessions
from ....errors import Refused
from ....presentation.quantities import duration
from ...request import Request
from ...security import SESSION_COOKIE
from ..forms import Form, Schema, Values, nodes
from ..forms.form_ids import posted_owner
from ..layout.answers import Answer, next_page, redirect
from ..layout.error_pages import forbidden, stale_form


class Credentials(Schema):
    name = nodes.Text(missing=nodes.REQUIRED, attributes={"autocomplete": "username", "autofocus": "autofocus"})
    password = nodes.Password(attributes={"autocomplete": "current-password"})


@view_config(
    route_name="login", request_method=("GET", "POST"), permission=NO_PERMISSION_REQUIRED, renderer="login.jinja2"
)
def log_in(request: Request) -> Answer:
    form = Form(Credentials(), request)

    def enter(values: Values) -> Response:
        address = request.remote_addr or ""
        try:
            operator = password_logins.verify(request.store, values["name"], values["password"], address)
            with request.store.write() as tx:
                token = sessions.start(tx, operator)
                login_records.record_login(tx, operator, address)
        except (password_logins.WrongPassword, password_logins.TooManyFailures) as refusal:
            _record_refusal(request, values["name"], refusal)
            raise
        cookie = remember(request, operator.name, token=token, lifetime=sessions.LIFETIME)
        return HTTPSeeOther(next_page(request, "overview"), headers=cookie)

    try:
        if entered := form.submit(enter):
            return entered
    except password_logins.WrongPassword as refusal:
        form.refuse(refusal.detail)
    except password_logins.TooManyFailures as refusal:
        form.refuse(too_many(refusal), 429)
        request.response.retry_after = ceil(refusal.wait.total_seconds())
    return {"form": form}


def _record_refusal(request: Request, typed_name: str, refusal: Refused) -> None:
    with request.store.write() as tx:
        named = operators.operator_named(tx, typed_name)
        login_records.record_refusal(tx, named.name if named else None, refusal, request.remote_addr or "")


@view_config(route_name="logout", request_method="POST", permission="own_account")
def log_out(request: Request) -> Response:
    with request.store.write() as tx:
        # A browser has two session cookies if a path was added to `public_url`. End both sessions, or the older cookie
        # would log the browser in again.
        for name, token in request.all_cookies():
            if name == SESSION_COOKIE:
                sessions.end(tx, token)
    request.add_headers(forget(request))
    return redirect(request, request.path_to("login"), "You are logged out.")


@exception_view_config(BadCSRFToken, route_name="logout", renderer="error.jinja2")
@exception_view_config(HTTPForbidden, route_name="logout", renderer="error.jinja2")
def log_out_from_an_old_page(error: Exception, request: Request) -> Answer:
    """Handle "Log out" pressed on a page whose session has ended.

    The browser may have logged in again since then, so its current session is ended, provided that this service
    rendered the posted form.
    """
    if posted_owner(request):
        return log_out(request)
    return stale_form(error, request) if request.visitor else forbidden(error, request)


def too_many(refusal: password_logins.TooManyFailures) -> str:
    return f"{refusal.detail} Try again in {duration(refusal.wait)}."
