"""Serves the settings `logo` and `accent_color` as files under /static, because pages forbid inline styles."""

from zlib import crc32

from pyramid.config import Configurator
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED

from ..presentation.colours import DARK, LIGHT, Shades, shades
from ..settings.values import IMAGE_TYPES

_HEADERS = {
    "Cache-Control": "max-age=86400",
    "X-Content-Type-Options": "nosniff",
    # An SVG that is opened by itself is a document of this site, and could run a script.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox",
}


def includeme(config: Configurator) -> None:
    """Include this module before the static view, whose route would otherwise match these paths."""
    settings = config.registry.runtime.store.settings
    if logo := settings.logo:
        _serve(config, "logo", logo.read_bytes(), IMAGE_TYPES[logo.suffix.lower()])
    if settings.accent_color:
        _serve(config, "accent", _stylesheet(settings.accent_color).encode(), "text/css")


def _stylesheet(colour: str) -> str:
    both = zip(Shades._fields, shades(colour, LIGHT), shades(colour, DARK), strict=True)
    lines = (f"  --{name.replace('_', '-')}: light-dark({light}, {dark});\n" for name, light, dark in both)
    return ":root {\n" + "".join(lines) + "}\n"


def _serve(config: Configurator, route: str, content: bytes, content_type: str) -> None:
    def view(request: object) -> Response:
        return Response(content, headerlist=[("Content-Type", content_type), *_HEADERS.items()])

    # The query changes with the content, so that no browser shows an earlier version from its cache.
    version = {"_query": f"{crc32(content):x}"}
    config.add_route(
        route, f"/static/branding/{route}", pregenerator=lambda request, elements, values: (elements, values | version)
    )
    config.add_view(view, route_name=route, request_method="GET", permission=NO_PERMISSION_REQUIRED)
