"""Routes that the console and the portal share."""

from typing import Any

from pyramid.config import Configurator

from ..request import LINK_ID, Request

_AREA = "/{area:(?:portal/" + LINK_ID + "/)?}"


def add_shared_route(config: Configurator, name: str, pattern: str) -> None:
    """A page that customers have too, under the portal's prefix. A link to it stays in the visitor's own area."""
    config.add_route(name, _AREA + pattern.removeprefix("/"), pregenerator=_in_own_area)


def _in_own_area(request: Request, elements: tuple[str, ...], values: dict[str, Any]) -> tuple[Any, Any]:
    return elements, {"area": f"{request.area_prefix}/".removeprefix("/"), **values}
