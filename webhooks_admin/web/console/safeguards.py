"""Protections that apply to every console view automatically.

They are the CSRF check, a limit on the size of forms, protection against double submission, and security headers.
"""

import hmac
from collections.abc import Callable
from secrets import token_hex
from typing import Any

from pyramid.config import Configurator
from pyramid.exceptions import BadCSRFToken
from pyramid.response import Response
from pyramid.viewderivers import INGRESS

from ...errors import Unavailable
from ..request import Request
from ..security import cookie_headers
from .forms.posted import posted_fields
from .forms.repeats import act_once

View = Callable[[object, Request], Response]

LOGIN_COOKIE = "webhooks_login"

_MAX_ANONYMOUS_FORM_BYTES = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def includeme(config: Configurator) -> None:
    config.set_csrf_storage_policy(CookieBoundCsrf())
    # The Origin header is not checked: with `Referrer-Policy: no-referrer`, browsers send `Origin: null` even for the
    # console's own forms.
    config.set_default_csrf_options(require_csrf=True, header=None, check_origin=False)
    config.add_view_deriver(strict_headers, under=INGRESS, over="secured_view")
    config.add_view_deriver(database_outage_page, under="strict_headers", over="secured_view")
    config.add_view_deriver(bounded_form, under="secured_view", over="csrf_view")
    config.add_view_deriver(acting_once, under="csrf_view", over="owrapped_view")


class CookieBoundCsrf:
    """A Pyramid CSRF storage policy that stores nothing, because the CSRF token is an HMAC of the visitor's cookie.

    A form from another session or another portal link is therefore refused. There is no session before a login, so the
    login form uses a separate random cookie.
    """

    def get_csrf_token(self, request: Request) -> str:
        cookie = _cookie_of(request)
        return _token_for(request, cookie) if cookie else self.new_csrf_token(request)

    def new_csrf_token(self, request: Request) -> str:
        if request.visitor:
            return _token_for(request, request.visitor.token)
        request.cookies[LOGIN_COOKIE] = cookie = token_hex(24)
        request.add_headers(cookie_headers(request, LOGIN_COOKIE, cookie))
        return _token_for(request, cookie)

    def check_csrf_token(self, request: Request, supplied_token: str) -> bool:
        cookie = _cookie_of(request)
        return bool(cookie) and hmac.compare_digest(supplied_token.encode(), _token_for(request, cookie).encode())


def _cookie_of(request: Request) -> str:
    return request.visitor.token if request.visitor else request.cookies.get(LOGIN_COOKIE, "")


def _token_for(request: Request, cookie: str) -> str:
    return hmac.new(request.store.vault.derive("csrf").encode(), cookie.encode(), "sha256").hexdigest()


def is_console_view(info: Any) -> bool:
    """Return whether a view is part of the console. Pyramid applies view derivers to API and plugin views too."""
    return getattr(info.original_view, "__module__", "").startswith(f"{__package__}.")


def strict_headers(view: View, info: Any) -> View:
    def with_headers(context: object, request: Request) -> Response:
        response = view(context, request)
        response.headers.update(_HEADERS)
        return response

    return with_headers if is_console_view(info) else view


def database_outage_page(view: View, info: Any) -> View:
    """Wrap an exception view so that it shows the "database cannot be reached" page if its own query fails.

    Some error pages query the database, and Pyramid does not handle an exception that an exception view raises.
    """

    def or_unavailable(context: object, request: Request) -> Response:
        try:
            return view(context, request)
        except Unavailable:
            return request.invoke_exception_view()

    return or_unavailable if is_console_view(info) and info.exception_only else view


def bounded_form(view: View, info: Any) -> View:
    """Wrap a view so that it refuses a POST that is too large or is not a URL-encoded form.

    This wrapper runs before the CSRF check, which would otherwise parse a body of any size or type.
    """

    def checked(context: object, request: Request) -> Response:
        limit = None if request.visitor else _MAX_ANONYMOUS_FORM_BYTES
        if request.method == "POST" and not posted_fields(request, limit):
            raise BadCSRFToken
        return view(context, request)

    return checked if is_console_view(info) and not info.exception_only else view


def acting_once(view: View, info: Any) -> View:
    """Wrap a view so that a form that is submitted twice takes effect only once.

    A view that is declared with `previews=True` promises to change nothing when the pressed button is named `preview`.
    Such a request skips the protection, and its response is not stored.

    A view whose page shows a secret sets `request.shown_secret`, and is declared with a function
    `secret_is_live(request, secret)`. A repeat gets that page again only while the secret is still in force.
    """

    def once(context: object, request: Request) -> Response:
        if request.method == "POST" and request.visitor and not (previews and "preview" in request.POST):
            return act_once(request, lambda: view(context, request), secret_is_live)
        return view(context, request)

    previews, secret_is_live = info.options.get("previews"), info.options.get("secret_is_live")
    return once if is_console_view(info) and not info.exception_only else view


acting_once.options = ("previews", "secret_is_live")  # type: ignore[attr-defined]
