"""Error pages that say what to do next, and the headers that every page carries."""

import logging
from collections.abc import Sequence

from pyramid.config import Configurator
from pyramid.httpexceptions import HTTPBadRequest, HTTPException, HTTPNotFound
from pyramid.request import Request
from pyramid.response import Response

from ...errors import Conflict, NotFound, Refused, Unavailable
from .visit import Visit

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NOT_OURS = {"api", "metrics", "healthz", "readyz"}


def includeme(config: Configurator) -> None:
    for kind in (Exception, HTTPException):
        config.add_exception_view(_uncaught, context=kind, console_path=True)
    config.add_view_predicate("console_path", _ConsolePath)


def protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def refused(visit: Visit, refusal: Refused) -> Response:
    match refusal:
        case NotFound():
            hint = "Check the id; finished history is also removed after a while."
            return _page(visit, 404, "Not found", f"{refusal.cause} {hint}")
        case Conflict():
            return _page(visit, 409, "That cannot be done now", refusal.cause if visit.portal else refusal.detail)
        case Unavailable():
            log.warning("%s", refusal.detail)
            response = _page(visit, 503, "The database cannot be reached", "Reload this page in a moment.")
            response.retry_after = 5
            return response
    return _page(visit, 422, "That was not accepted", refusal.detail)


def wrong_method(visit: Visit, allowed: Sequence[str]) -> Response:
    response = _page(visit, 405, "Nothing was done", "This address is not used that way. Go back and use its button.")
    response.allow = allowed
    return response


def stale_form(visit: Visit) -> Response:
    advice = "Nothing was changed. Go back, reload the page and try again. Cookies must be allowed."
    return _page(visit, 403, "This form is out of date", advice)


def too_large(visit: Visit, limit: int) -> Response:
    advice = f"Nothing was changed. It may hold {limit:,} bytes at most; go back and shorten it."
    return _page(visit, 413, "This form is too large", advice)


def read_only(visit: Visit) -> Response:
    ask = "Ask for a link that allows changes." if visit.portal else "Ask an admin to do this."
    return _page(visit, 403, "You have read-only access", f"You can look, but not change things or see secrets. {ask}")


def bad_link(visit: Visit, *, expired: bool) -> Response:
    title = "This link has expired" if expired else "This link is not valid"
    return _page(visit, 403, title, "Go back to where you found the link and ask for a new one.")


def _page(visit: Visit, status: int, title: str, advice: str) -> Response:
    return visit.render("error", status, title=title, advice=advice, code=status)


def _uncaught(error: Exception, request: Request) -> Response:
    visit = Visit(request, portal=_first_segment(request) == "portal")
    match error:
        case HTTPException() if error.status_code < 400:
            return error
        case HTTPNotFound():
            return protect(_page(visit, 404, "There is no such page", "Check the address, or start from the top."))
        case UnicodeDecodeError() | HTTPBadRequest():
            return protect(_page(visit, 400, "The request cannot be read", "Its address or its form is not UTF-8."))
    log.error("A console page failed.", exc_info=error)
    return protect(
        _page(visit, 500, "Something went wrong", "The fault is ours, and the server's log has the details.")
    )


def _first_segment(request: Request) -> str:
    # From the environ, because `request.path_info` raises if the path is not UTF-8.
    return request.environ.get("PATH_INFO", "").lstrip("/").partition("/")[0]


class _ConsolePath:
    def __init__(self, value: bool, config: Configurator) -> None:
        pass

    def text(self) -> str:
        return "console_path"

    phash = text

    def __call__(self, context: object, request: Request) -> bool:
        return _first_segment(request) not in _NOT_OURS
