"""What views return."""

import re
from typing import Any

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.renderers import render_to_response
from pyramid.response import Response

from ...request import Request

Context = dict[str, Any]  # for the view's renderer
Answer = Context | Response

# A path on this site: browsers take //host and /\host for another.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


def next_page(request: Request, route: str, id: str | None = None) -> str:
    """The page that the query's `next` names, if it is one of ours, and otherwise that of the route."""
    wanted = request.query("next")
    return wanted if _OWN_PATH.fullmatch(wanted) else request.path_to(route, id)


def redirect(request: Request, location: str, notice: str) -> Response:
    """After a change, with a flash message that tells of it."""
    request.session.flash(notice, allow_duplicate=False)
    return HTTPSeeOther(location)


def question(title: str, consequence: str, button: str, back: str, subject: str = "") -> Context:
    """For `confirm.jinja2`, which posts the answer to the same address."""
    return {"title": title, "consequence": consequence, "button": button, "back": back, "subject": subject}


def shown_once(request: Request, title: str, secret: str, advice: str, back: str) -> Response:
    values = {"title": title, "value": secret, "advice": advice, "back": back}
    return render_to_response("shown_once.jinja2", values, request)
