"""Adds the routes that exist in both the console and the portal."""

from typing import Any

from pyramid.config import Configurator

from ..request import LINK_ID, Request

_AREA = "/{area:(?:portal/" + LINK_ID + "/)?}"


def add_shared_route(config: Configurator, name: str, pattern: str) -> None:
    """Add a route that matches `pattern` in the console, and also under `/portal/<link id>` in the portal.

    URLs that are generated for the route have the same prefix as the current request.
    """
    config.add_route(name, _AREA + pattern.removeprefix("/"), pregenerator=_in_own_area)


def _in_own_area(request: Request, elements: tuple[str, ...], values: dict[str, Any]) -> tuple[Any, Any]:
    return elements, {"area": f"{request.area_prefix}/".removeprefix("/"), **values}
