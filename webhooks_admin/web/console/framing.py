"""Lets the sites in the `portal_frame_origins` setting embed the portal in an iframe.

This module is included only if that setting is given. Inside another site's iframe, a browser does not send
`SameSite=Lax` cookies, and a browser that blocks third-party cookies accepts only `Partitioned` ones. The portal's
cookies are therefore changed to `SameSite=None; Partitioned`. Forged form posts are still refused, because each post
needs a CSRF token that is derived from the cookie.
"""

from pyramid.config import Configurator
from pyramid.events import NewResponse

from ..request import Request


def includeme(config: Configurator) -> None:
    # Edit the finished response's headers, because neither WebOb nor Pyramid's session can set `Partitioned`.
    config.add_subscriber(_allow_frames, NewResponse)


def _allow_frames(event: NewResponse) -> None:
    if (request := event.request).in_portal:
        headers = event.response.headerlist
        event.response.headerlist = [(name, _for_a_frame(request, name, value)) for name, value in headers]


def _for_a_frame(request: Request, header: str, value: str) -> str:
    if header == "Content-Security-Policy":
        origins = " ".join(request.store.settings.portal_frame_origins)
        return value.replace("frame-ancestors 'none'", f"frame-ancestors {origins}")
    # Browsers refuse a `SameSite=None` cookie over plain HTTP.
    if header == "Set-Cookie" and request.scheme == "https":
        return value.replace("; SameSite=lax", "; SameSite=None; Partitioned")
    return value
