"""Logging in and out."""

import re
from math import ceil

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED, forget, remember
from pyramid.view import view_config

from ....services.access import sessions
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer, redirect
from ..layout.formatting import duration

# A path on this site: browsers take //host and /\host for another.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


class Credentials(Schema):
    name = nodes.Text(missing=nodes.REQUIRED, attributes={"autocomplete": "username", "autofocus": "autofocus"})
    password = nodes.Password(attributes={"autocomplete": "current-password"})


@view_config(
    route_name="login", request_method=("GET", "POST"), permission=NO_PERMISSION_REQUIRED, renderer="login.jinja2"
)
def log_in(request: Request) -> Answer:
    form = Form(Credentials(), request)

    def enter(values: Values) -> Response:
        operator = sessions.verify(request.store, values["name"], values["password"], request.remote_addr or "")
        with request.store.write() as tx:
            token = sessions.start(tx, operator)
        wanted = request.query("next")
        cookie = remember(request, operator.name, token=token, lifetime=sessions.LIFETIME)
        return HTTPSeeOther(wanted if _OWN_PATH.fullmatch(wanted) else request.path_to("overview"), headers=cookie)

    try:
        if entered := form.submit(enter):
            return entered
    except sessions.WrongPassword as refusal:
        form.refuse(refusal.detail)
    except sessions.TooManyFailures as refusal:
        form.refuse(too_many(refusal), 429)
        request.response.retry_after = ceil(refusal.wait.total_seconds())
    return {"form": form}


@view_config(route_name="logout", request_method="POST", permission="own_account")
def log_out(request: Request) -> Response:
    with request.write() as tx:
        sessions.end(tx, request.identity.token)
    response = redirect(request, request.path_to("login"), "You are logged out.")
    response.headerlist.extend(forget(request))
    return response


def too_many(refusal: sessions.TooManyFailures) -> str:
    return f"{refusal.detail} Try again in {duration(refusal.wait)}."
