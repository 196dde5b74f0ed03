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
from webob.cookies import parse_cookie

from ..db.store import Actor, Store, Transaction

CALLER_GONE = "webhooks_admin.caller_gone"  # a key of the WSGI environ
PORTAL = "/portal"
# A portal page's path has the link's id, so that each browser tab keeps its own link. The id alone grants no access.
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
    is_support: bool = False  # whether payloads and replies are hidden from this operator

    @property
    def name(self) -> str:
        return self.actor.name


class Request(pyramid.request.Request):
    """Pyramid's request, plus access to the database and to the area that it is for: the API, console or portal."""

    # Set once the security policy has found a session or a link. Unlike `identity`, reading it makes no query.
    visitor: Visitor | None = None
    shown_secret = ""  # set by a view whose page shows a secret; see `safeguards.acting_once`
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
        # The path is read from the environ, because `path_info` raises if the path is not UTF-8.
        return self.environ.get("PATH_INFO", "").lstrip("/").partition("/")[0]

    @reify
    def in_api(self) -> bool:
        return self._first_segment in ("api", "metrics", "pull")

    @property
    def in_pull_api(self) -> bool:
        return self._first_segment == "pull"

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
        """The prefix of the visitor's pages: `/portal/<link id>` in the portal, and empty in the console."""
        if not self.in_portal:
            return ""
        return f"{PORTAL}/{self.link_id}" if self.link_id else PORTAL

    @property
    def path_in_area(self) -> str:
        """The request's path without `area_prefix` and without the path of `public_url`."""
        prefix = _PORTAL_PREFIX.match(self.path_info)
        return quote(self.path_info[prefix.end() if prefix else 0 :])

    @property
    def tenant(self) -> str | None:
        """The only tenant that the caller may see, or None if the caller may see every tenant."""
        return self.identity.tenant

    @reify
    def cookies(self) -> dict[str, str]:
        """The cookies by name. Of two cookies with the same name, the one with the longer path wins.

        Browsers send that cookie first. WebOb's version takes the last, and raises if any cookie is not UTF-8.
        """
        return dict(reversed(self.all_cookies()))

    def all_cookies(self) -> list[tuple[str, str]]:
        pairs = parse_cookie(self.headers.get("Cookie", ""))
        return [(name.decode(), value.decode(errors="replace")) for name, value in pairs]

    def write(self) -> AbstractContextManager[Transaction]:
        """Open a write transaction whose changes the audit log attributes to the caller."""
        return self.store.write(self.identity.actor)

    def add_headers(self, headers: list[tuple[str, str]]) -> None:
        """Add the headers to this request's response, even if that turns out to be an error page."""
        self.add_response_callback(lambda request, response: response.headerlist.extend(headers))

    def query(self, name: str) -> str:
        return self.GET.get(name, "").strip()

    def path_to(self, route: str, id: str | None = None, /, **query: object) -> str:
        """Return the route's path with a query string, leaving out query values that are blank."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self.route_path(route, id=id, _query=given)

    def allowed_methods(self) -> list[str]:
        """Return the HTTP methods for which the matched route has a view."""
        route = self.registry.introspector.get("routes", self.matched_route.name)
        views = self.registry.introspector.related(route)
        given = (view["request_methods"] or () for view in views)
        return [method for methods in given for method in ([methods] if isinstance(methods, str) else sorted(methods))]
