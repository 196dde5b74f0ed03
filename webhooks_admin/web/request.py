"""The request that every view gets."""

import re
import sys
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import pyramid.request
from pyramid.decorator import reify
from pyramid.util import as_sorted_tuple
from webob.cookies import parse_cookie

from ..db.store import Actor, Store, Transaction

CALLER_GONE = "webhooks_admin.caller_gone"  # a key of the WSGI environ
PORTAL = "/portal"
# A link's pages are under its id, so that each tab keeps its own link. The id opens nothing without the cookie.
LINK_ID = r"lnk_[0-9a-f]+"

_PORTAL_PREFIX = re.compile(f"{PORTAL}(?:/({LINK_ID}))?(?=/|$)")


@dataclass(frozen=True)
class Visitor:
    """A person in a browser: an operator with a session, or a customer with a portal link."""

    actor: Actor
    tenant: str | None
    read_only: bool
    token: str  # the cookie's value
    expires_at: datetime | None = None  # of a link
    return_url: str | None = None
    has_password: bool = False

    @property
    def name(self) -> str:
        return self.actor.name


class Request(pyramid.request.Request):
    """Pyramid's request, with the way to the database and the area that it is for: the API, console or portal."""

    # Set once the security policy has found a session or a link. Unlike `identity`, reading it makes no query.
    visitor: Visitor | None = None
    has_slot = False  # whether a view is running in a request slot
    # WebOb would copy a form to a temporary file, which needs a writable folder. A form is read into memory anyway.
    request_body_tempfile_limit = sys.maxsize

    @property
    def caller_gone(self) -> threading.Event | None:
        """An event that is set when the client disconnects. It is None under any WSGI server but this project's."""
        return self.environ.get(CALLER_GONE)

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
    def in_public_catalogue(self) -> bool:
        return self._first_segment == "catalogue" and self.store.settings.public_catalogue

    @property
    def link_id(self) -> str | None:
        """The id of the portal link in the request's path, or None if the path has none."""
        prefix = _PORTAL_PREFIX.match(self.environ.get("PATH_INFO", ""))
        return prefix[1] if prefix else None

    @property
    def area_prefix(self) -> str:
        """What the paths of the visitor's pages start with."""
        if not self.in_portal:
            return ""
        return f"{PORTAL}/{self.link_id}" if self.link_id else PORTAL

    @property
    def path_in_area(self) -> str:
        """The path without that prefix, or the installation's."""
        prefix = _PORTAL_PREFIX.match(self.path_info)
        return quote(self.path_info[prefix.end() if prefix else 0 :])

    @property
    def tenant(self) -> str | None:
        """The only tenant that the visitor may see; None for an operator. Services find nothing outside it."""
        return self.identity.tenant

    @reify
    def cookies(self) -> dict[str, str]:
        """Of two with one name, the one with the longer path, which browsers send first.

        WebOb's own takes the last, and raises if any cookie of this host is not UTF-8.
        """
        return dict(reversed(self.all_cookies()))

    def all_cookies(self) -> list[tuple[str, str]]:
        pairs = parse_cookie(self.headers.get("Cookie", ""))
        return [(name.decode(), value.decode(errors="replace")) for name, value in pairs]

    def write(self) -> AbstractContextManager[Transaction]:
        """A transaction that the audit log credits to the sender of the request."""
        return self.store.write(self.identity.actor)

    def add_headers(self, headers: list[tuple[str, str]]) -> None:
        """To whichever response this request ends in."""
        self.add_response_callback(lambda request, response: response.headerlist.extend(headers))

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
