"""The console's exception views, which render pages that say what went wrong and what to do next."""

import logging

from pyramid.exceptions import BadCSRFToken, PredicateMismatch
from pyramid.httpexceptions import HTTPBadRequest, HTTPException, HTTPForbidden, HTTPNotFound, HTTPSeeOther
from pyramid.security import NO_PERMISSION_REQUIRED
from pyramid.view import exception_view_config

from ....db.models import PortalLink
from ....errors import Conflict, Forbidden, NotFound, Refused, TooLarge, Unavailable
from ...request import Request
from ...scheduling import Busy
from ...security import presented_link, presented_token
from ..forms.drafts import keep_draft
from ..forms.form_ids import owner, posted_owner
from ..forms.repeats import earlier_redirect
from .answers import Answer, Context

log = logging.getLogger(__name__)

_PAGE = "error.jinja2"


@exception_view_config(HTTPForbidden, renderer=_PAGE)
def forbidden(error: Exception, request: Request) -> Answer:
    if request.visitor and request.visitor.is_support:
        advice = "You can look, but not change things or see secrets, payloads or replies. Ask an admin to do this."
        return _page(request, 403, "You have support access", advice)
    if request.visitor and request.visitor.read_only:
        ask = "Ask for a link that allows changes." if request.in_portal else "Ask an admin to do this."
        advice = f"You can look, but not change things or see secrets. {ask}"
        return _page(request, 403, "You have read-only access", advice)
    if request.visitor:
        return _page(request, 403, "This page is not open to you", "It asks for a permission that you do not have.")
    if posted_owner(request):
        return _posted_after_access_ended(request)
    if request.in_portal:
        return bad_link(request, presented_link(request))
    wanted = None if request.method == "POST" or request.path_info == "/" else request.path_qs
    return HTTPSeeOther(request.path_to("login", next=wanted))


def _posted_after_access_ended(request: Request) -> Answer:
    """Respond to a form that was posted after its session or portal link had ended, and keep its values as a draft."""
    if earlier := earlier_redirect(request):
        return earlier
    has_page = "GET" in request.allowed_methods()
    kept = has_page and keep_draft(request)
    if request.in_portal:
        page = bad_link(request, presented_link(request))
        again = " What you typed is kept for a day: open the same form with the new link, in this browser."
        return {**page, "advice": f"Nothing was changed. {page['advice']}{again if kept else ''}"}
    again = "Log in to get back to what you typed." if kept else "Log in and try again."
    request.session.flash(f"Your session had ended, so nothing was changed. {again}", "warnings", allow_duplicate=False)
    return HTTPSeeOther(request.path_to("login", next=request.path_qs if has_page else None))


def bad_link(request: Request, link: PortalLink | None) -> Context:
    """Return the error page for a portal link that does not work. `link` is None if the link token is unknown."""
    advice = "Go back to where you found the link and ask for a new one."
    if link is None and request.link_id and not presented_token(request):
        return _page(request, 403, *_why_no_cookie(request))
    if link is None:
        return _page(request, 403, "This link is not valid", advice)
    expired = not link.ended and link.expires_at <= request.store.clock()
    title = "This link has expired" if expired else "This link has been ended"
    return {**_page(request, 403, title, advice), "return_url": link.return_url}


@exception_view_config(PredicateMismatch, renderer=_PAGE)
def wrong_method(error: Exception, request: Request) -> Answer:
    if not request.matched_route:
        return no_such_page(error, request)
    if not _is_public(request) and request.identity is None:
        return forbidden(error, request)
    request.response.allow = request.allowed_methods()
    return _page(request, 405, "Nothing was done", "This address is not used that way. Go back and use its button.")


@exception_view_config(BadCSRFToken, renderer=_PAGE)
def stale_form(error: Exception, request: Request) -> Answer:
    # This happens, for example, when the user has logged in again in another tab, which changes the CSRF token.
    own = request.visitor and posted_owner(request) == owner(request)
    if own and "GET" in request.allowed_methods() and keep_draft(request):
        return HTTPSeeOther(request.path_qs)
    advice = "Nothing was changed. Go back, reload the page and try again. Cookies must be allowed."
    return _page(request, 403, "This form is out of date", advice)


@exception_view_config(Refused, renderer=_PAGE)
def refused(refusal: Refused, request: Request) -> Context:
    told = refusal.cause if request.in_portal or request.in_public_catalogue else refusal.detail
    match refusal:
        case NotFound() if request.in_public_catalogue:
            return _page(request, 404, "Not found", refusal.cause)
        case NotFound():
            advice = f"{refusal.cause} Check the id; finished history is also removed after a while."
            return _page(request, 404, "Not found", advice)
        case Forbidden():
            return _page(request, 403, "Nothing was changed", told)
        case Conflict():
            return _page(request, 409, "That cannot be done now", told)
        case TooLarge():
            return _page(
                request, 413, "This form is too large", f"Nothing was changed. The {refusal.field} {refusal.problem}"
            )
        case Busy():
            request.response.retry_after = 5
            return _page(request, 503, "This service is busy", refusal.cause)
        case Unavailable():
            log.warning("%s", refusal.detail)
            request.response.retry_after = 5
            return _page(request, 503, "The database cannot be reached", "Reload this page in a moment.")
    return _page(request, 422, "That was not accepted", told)


@exception_view_config(HTTPNotFound, renderer=_PAGE)
def no_such_page(error: Exception, request: Request) -> Context:
    if request.in_portal and not request.link_id:
        return _page(request, 404, "There is no such page", "Open the portal with the link that you were given.")
    return _page(request, 404, "There is no such page", "Check the address, or start from the top.")


@exception_view_config(HTTPBadRequest, renderer=_PAGE)
@exception_view_config(UnicodeDecodeError, renderer=_PAGE)
def unreadable(error: Exception, request: Request) -> Context:
    return _page(request, 400, "The request cannot be read", "Its address or its form is not UTF-8.")


@exception_view_config(HTTPException, renderer=_PAGE)
@exception_view_config(Exception, renderer=_PAGE)
def failed(error: Exception, request: Request) -> Answer:
    if isinstance(error, HTTPException) and error.status_code < 400:
        return error
    log.error("A console page failed.", exc_info=error)
    return _page(
        request, 500, "Something went wrong", "This service had an internal error. The server's log has the details."
    )


def _why_no_cookie(request: Request) -> tuple[str, str]:
    """Return the title and the advice for a portal page that was requested without the cookie that holds its link."""
    # Browsers send this header only to https and to localhost. Elsewhere, a frame cannot be told from a tab.
    shown_in = request.headers.get("Sec-Fetch-Dest")
    over_http = "Over plain http, a browser keeps no cookie for the portal inside another site's page."
    if shown_in == "iframe" and request.scheme != "https":
        advice = f"{over_http} Ask for the portal over https, or in a tab of its own."
        return "The portal needs https to work inside another page", advice
    if shown_in == "iframe":
        advice = "Ask for the portal in a tab of its own, or use a browser that accepts partitioned cookies."
        return "This browser keeps no cookie for the portal inside another page", advice
    causes = ["The portal keeps your link in a cookie, which an address alone does not carry."]
    if request.store.settings.portal_frame_origins:
        causes.append("A portal that is shown inside another page works only there, and not in a new tab.")
        if shown_in is None and request.scheme != "https":
            causes.append(over_http)
    return "The portal's cookie is missing", " ".join(
        [*causes, "Go back to where you found the link, and open it again."]
    )


def _is_public(request: Request) -> bool:
    introspector = request.registry.introspector
    public = introspector.related(introspector.get("permissions", NO_PERMISSION_REQUIRED))
    # Exception views need no permission either. They are excluded here because they declare no request method.
    return any(view["route_name"] == request.matched_route.name and view["request_methods"] for view in public)


def _page(request: Request, status: int, title: str, advice: str) -> Context:
    request.response.status_code = status
    return {"code": status, "title": title, "advice": advice}
