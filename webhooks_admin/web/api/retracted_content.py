"""Hides the payloads and replies of retracted messages from customers, in the API and in the portal alike."""

from functools import partial
from typing import Any

from pyramid.response import Response

from ...publishing.messages import retracted_hidden_if
from ..request import Request
from ..view_wrapping import View, wrap_streamed_body


def hiding_retracted(view: View, info: Any) -> View:
    """A view deriver that hides the content of retracted messages from a tenant's key or a portal link."""
    if info.options.get("permission") == "api_publish":  # Publishing reads neither a payload nor a reply.
        return view

    def hiding(context: object, request: Request) -> Response:
        hidden = partial(retracted_hidden_if, partial(_is_customer, request))
        with hidden():
            response = view(context, request)
        wrap_streamed_body(response, hidden)
        return response

    return hiding


def _is_customer(request: Request) -> bool:
    return request.identity is None or request.identity.tenant is not None
