"""The security policy, which finds who sent a request and what they may do. docs/security.md has the permissions."""

from datetime import timedelta

from pyramid.config import Configurator
from pyramid.response import Response
from pyramid.security import Allowed, Denied

from ..access import api_keys, portal_links, pull_tokens, roles, sessions
from ..access.api_keys import KeyScope
from ..access.audit import LinkActor, OperatorActor
from ..db.models import PortalLink
from ..settings.admission import Role
from .request import PORTAL, Request, Visitor

SESSION_COOKIE = "webhooks_session"
PORTAL_COOKIE = "webhooks_portal"

Headers = list[tuple[str, str]]

_ALLOWED = Allowed("The sender holds the permission.")
_DENIED = Denied("The sender does not hold the permission.")


def includeme(config: Configurator) -> None:
    config.set_security_policy(SecurityPolicy())
    config.set_default_permission("nobody")


class SecurityPolicy:
    """The path decides which credential counts. So a cookie never opens the API, nor a portal link the console."""

    def identity(self, request: Request) -> api_keys.Caller | pull_tokens.Consumer | Visitor | None:
        # Pyramid's RequestLocalCache is not used, because its weak references and callbacks would slow every publish.
        if "_identity" not in (known := request.__dict__):
            find = _caller if request.in_api else _customer if request.in_portal else _operator
            known["_identity"] = find(request)
        return known["_identity"]

    def authenticated_userid(self, request: Request) -> str | None:
        identity = self.identity(request)
        return identity.name if identity else None

    def permits(self, request: Request, context: object, permission: str) -> Allowed | Denied:
        match self.identity(request):
            case api_keys.Caller() as caller:
                held = _held_by_key(caller)
            case pull_tokens.Consumer():
                held = {"pull": True}
            case Visitor() as visitor:
                held = {
                    "view": True,
                    "view_payloads": not visitor.is_support,
                    "change": not visitor.read_only,
                    "own_account": visitor.tenant is None,
                }
            case _:
                held = {}
        return _ALLOWED if held.get(permission) else _DENIED

    def remember(self, request: Request, userid: str, *, token: str, lifetime: timedelta) -> Headers:
        if request.in_portal:
            return cookie_headers(request, PORTAL_COOKIE, token, lifetime, f"{PORTAL}/{userid}")
        return cookie_headers(request, SESSION_COOKIE, token, lifetime)

    def forget(self, request: Request) -> Headers:
        return cookie_headers(request, SESSION_COOKIE, None)


def _held_by_key(caller: api_keys.Caller) -> dict[str, bool]:
    scope, all_tenants = caller.scope, caller.tenant is None
    if caller.restricted:
        return {"api_publish": scope in (None, KeyScope.PUBLISH)}
    return {
        "api": scope is None,
        "api_all_tenants": scope is None and all_tenants,
        "api_publish": scope in (None, KeyScope.PUBLISH),
        "api_read": scope in (None, KeyScope.READ),
        "metrics": scope in (None, KeyScope.READ, KeyScope.METRICS) and all_tenants,
    }


def cookie_headers(
    request: Request, name: str, value: str | None, lifetime: timedelta | None = None, path: str = ""
) -> Headers:
    """Return the headers that set the cookie, or that remove it if `value` is None."""
    response = Response(headerlist=[])
    response.set_cookie(name, value, max_age=lifetime, **cookie_options(request, path))
    return [("Set-Cookie", response.headers["Set-Cookie"])]


def cookie_options(request: Request, path: str) -> dict[str, object]:
    secure = request.scheme == "https"
    return {"path": request.script_name + path or "/", "secure": secure, "httponly": True, "samesite": "lax"}


def bearer_token(request: Request) -> str:
    scheme, _, token = request.environ.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def presented_token(request: Request) -> str:
    """Return the session token or link token from the request's cookie, whether or not it is valid."""
    return request.cookies.get(PORTAL_COOKIE if request.in_portal else SESSION_COOKIE, "")


def _caller(request: Request) -> api_keys.Caller | pull_tokens.Consumer | None:
    token = bearer_token(request)
    if request.in_pull_api:
        return pull_tokens.authenticate(request.store, token)
    return api_keys.authenticate(request.store, token) if token else None


def _operator(request: Request) -> Visitor | None:
    token = presented_token(request)
    with request.store.read() as tx:
        if operator := sessions.operator_for(tx, token):
            actor = OperatorActor("console", operator.name, operator.id)
            role = roles.present_role(tx, operator)
            request.visitor = Visitor(
                actor,
                None,
                role is not Role.ADMIN,
                token,
                has_password=bool(operator.password_hash),
                is_support=role is Role.SUPPORT,
            )
    return request.visitor


def _customer(request: Request) -> Visitor | None:
    if link := presented_link(request, only_live=True):
        actor, token = LinkActor("portal", link.id, link.link_user), presented_token(request)
        request.visitor = Visitor(actor, link.tenant, link.read_only, token, link.expires_at, link.return_url)
    return request.visitor


def presented_link(request: Request, *, only_live: bool = False) -> PortalLink | None:
    """Return the portal link whose token is in the request's cookie, but only if the path names the same link."""
    with request.store.read() as tx:
        link = (portal_links.live_link_for if only_live else portal_links.link_for)(tx, presented_token(request))
    return link if link and link.id == request.link_id else None
