"""Decides, for every view, whether it reads whole URLs and templates or only their forms without secrets."""

from functools import partial
from typing import Any

from pyramid.config import Configurator
from pyramid.response import Response
from pyramid.viewderivers import INGRESS

from ..db.disclosure import secrets_visible_if
from .request import Request
from .view_wrapping import View, wrap_streamed_body


def includeme(config: Configurator) -> None:
    config.add_view_deriver(hiding_secrets, under=INGRESS, over="secured_view")


def may_see_secrets(context: object, request: Request) -> bool:
    """Whoever may change endpoints may see their secrets. That is the permission `change`, or `api` for an API key."""
    return bool(request.has_permission("change", context) or request.has_permission("api", context))


def hiding_secrets(view: View, info: Any) -> View:
    """A view deriver that hides secret columns from the view and its template, unless the caller may see secrets."""

    def hiding(context: object, request: Request) -> Response:
        visibility = partial(secrets_visible_if, partial(may_see_secrets, context, request))
        with visibility():
            response = view(context, request)
        wrap_streamed_body(response, visibility)
        return response

    return hiding
