"""Helpers that build what console views return: redirects, confirmation pages and pages that show a secret once."""

import re
from typing import Any

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.renderers import render_to_response
from pyramid.response import Response

from ...request import Request

Context = dict[str, Any]  # the variables that a view passes to its template
Answer = Context | Response

# This matches only a path on this site. Browsers treat //host and /\host as URLs of another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


def next_page(request: Request, route: str, id: str | None = None) -> str:
    """Return the `next` query parameter if it is a path on this site, and otherwise the path of `route`."""
    wanted = request.query("next")
    return wanted if _OWN_PATH.fullmatch(wanted) else request.path_to(route, id)


def redirect(request: Request, location: str, notice: str) -> Response:
    """Redirect to `location`, and show `notice` there as a flash message."""
    request.session.flash(notice, allow_duplicate=False)
    return HTTPSeeOther(location)


def question(title: str, consequence: str, button: str, back: str, subject: str = "") -> Context:
    """Return the template variables for `confirm.jinja2`, a confirmation page that posts back to its own URL."""
    return {"title": title, "consequence": consequence, "button": button, "back": back, "subject": subject}


def shown_once(request: Request, title: str, secret: str, advice: str, back: str) -> Response:
    """Render the page that displays a new API key or portal link, which cannot be looked up later."""
    request.shown_secret = secret
    values = {"title": title, "value": secret, "advice": advice, "back": back}
    return render_to_response("shown_once.jinja2", values, request)
