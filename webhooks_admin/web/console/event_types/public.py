"""Serves the customers' view of the event type catalogue at `/catalogue`, without a login.

This module is included only if the `public_catalogue` setting is on.
"""

from pyramid.config import Configurator
from pyramid.security import NO_PERMISSION_REQUIRED

from . import reading


def includeme(config: Configurator) -> None:
    for name, pattern, view in (
        ("event_types", "/catalogue", reading.list_event_types),
        ("event_type", "/catalogue/show", reading.show),
        ("verifying", "/catalogue/verifying", reading.verifying),
    ):
        config.add_route(route := f"public_{name}", pattern)
        renderer = f"{name}.jinja2"
        config.add_view(
            view, route_name=route, request_method="GET", permission=NO_PERMISSION_REQUIRED, renderer=renderer
        )
