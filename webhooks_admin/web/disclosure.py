"""Decides, for every view, whether it reads whole URLs and templates or only their safe forms."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pyramid.config import Configurator
from pyramid.response import FileResponse, Response
from pyramid.viewderivers import INGRESS

from ..db.disclosure import secrets_visible_if
from .request import Request

View = Callable[[object, Request], Response]


def includeme(config: Configurator) -> None:
    config.add_view_deriver(hiding_secrets, under=INGRESS, over="secured_view")


def may_see_secrets(context: object, request: Request) -> bool:
    """Whoever may change an endpoint may see all of it: in a browser by `change`, and with a key by `api`."""
    return bool(request.has_permission("change", context) or request.has_permission("api", context))


def hiding_secrets(view: View, info: Any) -> View:
    """It wraps the views of included modules too, and the rendering of a view's template."""

    def hiding(context: object, request: Request) -> Response:
        may_see = partial(may_see_secrets, context, request)
        with secrets_visible_if(may_see):
            response = view(context, request)
        if not (isinstance(response.app_iter, list) or isinstance(response, FileResponse)):
            response.app_iter = _streamed(response.app_iter, may_see)
        return response

    return hiding


def _streamed(body: Iterable[bytes], may_see: Callable[[], bool]) -> Iterator[bytes]:
    """An export reads its rows after the view has returned."""
    chunks = iter(body)
    try:
        while True:
            with secrets_visible_if(may_see):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        if hasattr(body, "close"):  # as WSGI asks
            body.close()
