"""Logging in and out."""

import re
from math import ceil
from secrets import token_hex

from pyramid.response import Response

from ...services.access import sessions
from .forms import Form, Values, password, text
from .routing import Pages
from .templates import duration
from .visit import LOGIN_COOKIE, SESSION_COOKIE, Visit

pages = Pages()

# A path on this site: browsers take //host and /\host for another.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


@pages.form("login", "/login", public=True, changes=False)
def log_in(visit: Visit) -> Response:
    form = Form(
        text("name", "Name", required=True, autocomplete="username", autofocus="autofocus"),
        password("password", "Password", autocomplete="current-password"),
    )

    def enter(values: Values) -> Response:
        operator = sessions.verify(visit.store, values["name"], values["password"], visit.request.remote_addr or "")
        with visit.write() as tx:
            token = sessions.start(tx, operator)
        wanted = visit.query("next")
        response = visit.redirect(wanted if _OWN_PATH.fullmatch(wanted) else visit.url("overview"))
        visit.set_cookie(response, SESSION_COOKIE, token, sessions.LIFETIME)
        return response

    wait = None
    try:
        if entered := form.submit(visit, enter):
            return entered
    except sessions.WrongPassword as refusal:
        form.problem = refusal.detail
    except sessions.TooManyFailures as refusal:
        form.problem = too_many(refusal)
        wait = ceil(refusal.wait.total_seconds())
    if not (visit.token.isascii() and visit.token.isalnum()):
        visit.token = token_hex(24)
    response = visit.render("login", 429 if wait else form.status, form=form)
    response.retry_after = wait
    visit.set_cookie(response, LOGIN_COOKIE, visit.token)
    return response


@pages.button("logout", "/logout", changes=False)
def log_out(visit: Visit) -> Response:
    with visit.write() as tx:
        sessions.end(tx, visit.token)
    response = visit.redirect(visit.url("login"), "You are logged out.")
    visit.set_cookie(response, SESSION_COOKIE, None)
    return response


def too_many(refusal: sessions.TooManyFailures) -> str:
    return f"{refusal.detail} Try again in {duration(refusal.wait)}."
