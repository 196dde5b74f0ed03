"""The views that redirect the browser to the OpenID provider and handle the provider's callback."""

import logging
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED, remember
from pyramid.view import exception_view_config, view_config
from webob.cookies import SignedSerializer

from ....access import form_records, login_records, provider_logins
from ....errors import Refused, quoted
from ....settings.admission import Person
from ...request import Request
from ...security import cookie_headers
from ..layout.answers import Context, next_page
from .provider import PendingLogin, ProviderDown, ProviderRefused, refusal_in_words

log = logging.getLogger(__name__)

_TIME_TO_LOG_IN = timedelta(minutes=15)
_COOKIE_PATH = "/login/oidc"
_LONGEST_NEXT = 1000  # the longest `next` URL that is remembered, since it has to fit into a cookie


class StaleLogin(Refused):
    code = "stale_login"

    def __init__(self) -> None:
        super().__init__("It has been used already, took too long, or was begun in another browser.")


_PAGES = {
    ProviderDown: (502, "The login provider cannot be reached"),
    ProviderRefused: (403, "The login provider refused"),
    StaleLogin: (403, "This login is out of date"),
    provider_logins.NotAdmitted: (403, "You have no access here"),
    provider_logins.RoleUnknown: (403, "The login provider did not say enough"),
}


@view_config(route_name="oidc_start", request_method="GET", permission=NO_PERMISSION_REQUIRED)
def start(request: Request) -> Response:
    """Redirect the browser to the provider's login page.

    This is a GET from a link, because the Content Security Policy does not let a form lead to another site.
    """
    afresh = bool(request.query("afresh"))
    location, pending = request.registry.openid_provider.begin(request.route_url("oidc_callback"), afresh=afresh)
    wanted = next_page(request, "overview")
    wanted = wanted if len(wanted) <= _LONGEST_NEXT else request.path_to("overview")
    value = _signer(request).dumps([pending, wanted, (request.store.clock() + _TIME_TO_LOG_IN).timestamp()]).decode()
    cookie = cookie_headers(request, _cookie_name(pending.state), value, _TIME_TO_LOG_IN, _COOKIE_PATH)
    return HTTPSeeOther(location, headers=cookie)


@view_config(route_name="oidc_callback", request_method="GET", permission=NO_PERMISSION_REQUIRED)
def callback(request: Request) -> Response:
    address = request.remote_addr or ""
    try:
        person, wanted = _identify(request)
    except (ProviderRefused, StaleLogin) as refusal:
        with request.store.write() as tx:
            login_records.record_refusal(tx, None, refusal, address)
        raise
    operator, token = provider_logins.log_in(request.store, person, address)
    cookie = remember(request, operator.name, token=token, lifetime=provider_logins.LIFETIME)
    return HTTPSeeOther(wanted, headers=cookie)


def _identify(request: Request) -> tuple[Person, str]:
    """Return the person whom the provider vouches for, and the page that they wanted to open."""
    if error := request.query("error"):
        log.warning(
            "The OpenID provider refused: %s %s", quoted(error), quoted(request.query("error_description"), 300)
        )
        with suppress(StaleLogin):
            _, request.wanted_page = _take_pending(request)
        raise ProviderRefused(refusal_in_words(error))
    pending, wanted = _take_pending(request)
    request.wanted_page = wanted  # if this login fails, "Try again" leads to the same page
    person = request.registry.openid_provider.finish(request.route_url("oidc_callback"), request.query("code"), pending)
    with request.store.write() as tx:
        # Accept each callback only once, even if somebody copied the cookie and the provider accepts its code twice.
        if not form_records.reserve(tx, f"oidc {pending.nonce}".encode(), b"", tx.now + _TIME_TO_LOG_IN):
            raise StaleLogin
    return person, wanted


@exception_view_config(ProviderDown, renderer="login_failed.jinja2")
@exception_view_config(ProviderRefused, renderer="login_failed.jinja2")
@exception_view_config(StaleLogin, renderer="login_failed.jinja2")
@exception_view_config(provider_logins.NotAdmitted, renderer="login_failed.jinja2")
@exception_view_config(provider_logins.RoleUnknown, renderer="login_failed.jinja2")
def failed(refusal: Refused, request: Request) -> Context:
    request.response.status_code, title = _PAGES[type(refusal)]
    wanted = getattr(request, "wanted_page", request.query("next"))
    unlisted = isinstance(refusal, provider_logins.NotAdmitted)
    return {"title": title, "advice": refusal.detail, "wanted": wanted, "unlisted": unlisted}


def _take_pending(request: Request) -> tuple[PendingLogin, str]:
    """Return the pending login for the `state` query parameter, and the page to open afterwards.

    Both come from a cookie, which is then deleted. Raise `StaleLogin` if the cookie is missing, invalid or expired.
    """
    name = _cookie_name(state := request.query("state"))
    request.add_headers(cookie_headers(request, name, None, path=_COOKIE_PATH))
    try:
        values, wanted, ends = _signer(request).loads(request.cookies.get(name, "").encode())
    except ValueError:
        raise StaleLogin from None
    if (pending := PendingLogin(*values)).state != state or request.store.clock().timestamp() >= ends:
        raise StaleLogin
    return pending, wanted


def _cookie_name(state: str) -> str:
    """Return a cookie name that is unique to this login, so that logins in two tabs do not overwrite each other."""
    return f"webhooks_oidc_{sha256(state.encode()).hexdigest()[:16]}"


def _signer(request: Request) -> SignedSerializer:
    return SignedSerializer(request.store.vault.derive("oidc"), "pending login", "sha256")
