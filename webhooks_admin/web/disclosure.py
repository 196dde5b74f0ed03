"""Decides, for every view, whether it may read secrets, payloads, and the content of retracted messages."""

from functools import partial
from typing import Any

from pyramid.config import Configurator
from pyramid.response import Response
from pyramid.viewderivers import INGRESS

from ..db.disclosure import Reader, reading_as
from .request import Request, Visitor
from .view_wrapping import View, wrap_streamed_body


def includeme(config: Configurator) -> None:
    config.add_view_deriver(hiding_secrets, under=INGRESS, over="secured_view")


def may_see_secrets(context: object, request: Request) -> bool:
    """Whoever may change endpoints may see their secrets. That is the permission `change`, or `api` for an API key."""
    return bool(request.has_permission("change", context) or request.has_permission("api", context))


def _may_see_payloads(request: Request) -> bool:
    return not (isinstance(request.identity, Visitor) and request.identity.is_support)


def _acts_for_all_tenants(request: Request) -> bool:
    return request.identity is not None and request.identity.tenant is None


def hiding_secrets(view: View, info: Any) -> View:
    """A view deriver that hides from the view, and from its template, whatever the caller may not see."""

    def hiding(context: object, request: Request) -> Response:
        reader = Reader(
            partial(may_see_secrets, context, request),
            partial(_acts_for_all_tenants, request),
            partial(_may_see_payloads, request),
        )
        visibility = partial(reading_as, reader)
        with visibility():
            response = view(context, request)
        wrap_streamed_body(response, visibility)
        return response

    return hiding
