"""The request that every view gets."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pyramid.request
from pyramid.decorator import reify
from pyramid.util import as_sorted_tuple
from webob.cookies import parse_cookie

from ..storage.store import Store, Transaction

if TYPE_CHECKING:
    from .security import Visitor

PORTAL = "/portal"


class Request(pyramid.request.Request):
    """Pyramid's request, with the way to the database and the area that it is for: the API, console or portal."""

    # Set once the security policy has found a session or a link. Unlike `identity`, reading it makes no query.
    visitor: "Visitor | None" = None

    @property
    def store(self) -> Store:
        return self.registry.runtime.store

    @reify
    def _first_segment(self) -> str:
        # From the environ, because `path_info` raises if the path is not UTF-8.
        return self.environ.get("PATH_INFO", "").lstrip("/").partition("/")[0]

    @property
    def in_api(self) -> bool:
        return self._first_segment in ("api", "metrics")

    @property
    def in_portal(self) -> bool:
        return self._first_segment == "portal"

    @property
    def area_prefix(self) -> str:
        """What the paths of the visitor's pages start with."""
        return PORTAL if self.in_portal else ""

    @property
    def tenant(self) -> str | None:
        """The only tenant that the visitor may see; None for an operator. Services find nothing outside it."""
        return self.identity.tenant

    @reify
    def cookies(self) -> dict[str, str]:
        """Of two with one name, the one with the longer path, which browsers send first.

        WebOb's own takes the last, and raises if any cookie of this host is not UTF-8.
        """
        pairs = list(parse_cookie(self.headers.get("Cookie", "")))
        return {name.decode(): value.decode(errors="replace") for name, value in reversed(pairs)}

    def write(self) -> AbstractContextManager[Transaction]:
        """A transaction that the audit log credits to the sender of the request."""
        return self.store.write(self.identity.actor)

    def query(self, name: str) -> str:
        return self.GET.get(name, "").strip()

    def path_to(self, route: str, id: str | None = None, /, **query: object) -> str:
        """`route_path`, leaving blank query values out."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self.route_path(route, id=id, _query=given)

    def allowed_methods(self) -> list[str]:
        """Those that the matched route has views for."""
        route = self.registry.introspector.get("routes", self.matched_route.name)
        views = self.registry.introspector.related(route)
        return [method for view in views for method in as_sorted_tuple(view["request_methods"] or ())]
