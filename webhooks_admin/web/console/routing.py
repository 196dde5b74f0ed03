"""Declares pages. Every page passes through `Page.answer`, so none can forget a check."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyramid.config import Configurator
from pyramid.request import Request
from pyramid.response import Response

from ...errors import Refused
from ...services.access import portal_links, sessions
from . import failures
from .visit import LOGIN_COOKIE, PORTAL_COOKIE, SESSION_COOKIE, Visit

View = Callable[[Visit], Response]

_LARGEST_PUBLIC_BODY = 64 * 1024
_FORM = re.compile(r"application/x-www-form-urlencoded(;\s*charset=utf-8)?", re.IGNORECASE)


@dataclass(frozen=True)
class Page:
    name: str
    path: str
    view: View
    methods: tuple[str, ...]
    changes: bool  # so a read-only visitor is refused, even its form
    console: bool = True
    portal: bool = False
    public: bool = False

    def answer(self, request: Request) -> Response:
        visit = Visit(request, portal=request.matched_route.name.startswith("portal."))
        try:
            response = self._turn_away(visit) or self.view(visit)
        except Refused as refusal:
            response = failures.refused(visit, refusal)
        return failures.protect(response)

    def _turn_away(self, visit: Visit) -> Response | None:
        if self.public:
            visit.token = visit.cookie(LOGIN_COOKIE)
        elif stranger := (_admit_customer if visit.portal else _admit_operator)(visit):
            return stranger
        if visit.request.method not in self.methods:
            return failures.wrong_method(visit, self.methods)
        if visit.posted and (visit.request.content_length or 0) > (limit := self._largest_body(visit)):
            return failures.too_large(visit, limit)
        if visit.posted and not _has_csrf_token(visit):
            return failures.stale_form(visit)
        if self.changes and visit.read_only:
            return failures.read_only(visit)
        return None

    def _largest_body(self, visit: Visit) -> int:
        # A form can hold a payload and a schema, and percent-encoding triples their size.
        return _LARGEST_PUBLIC_BODY if self.public else 3 * (visit.store.settings.max_payload_bytes + (1 << 20))


class Pages:
    """One module's pages. Their routes are named `console.NAME` and, with `portal=True`, `portal.NAME`."""

    def __init__(self) -> None:
        self._pages: list[Page] = []

    def show(self, name: str, path: str, **options: Any) -> Callable[[View], View]:
        return self._declare(name, path, methods=("GET", "HEAD"), **{"changes": False, **options})

    def form(self, name: str, path: str, **options: Any) -> Callable[[View], View]:
        """GET asks, and POST does it."""
        return self._declare(name, path, methods=("GET", "HEAD", "POST"), **{"changes": True, **options})

    def button(self, name: str, path: str, **options: Any) -> Callable[[View], View]:
        return self._declare(name, path, methods=("POST",), **{"changes": True, **options})

    def add_to(self, config: Configurator) -> None:
        for page in self._pages:
            for area, prefix in (("console", ""), ("portal", "/portal")):
                if getattr(page, area):
                    config.add_route(f"{area}.{page.name}", prefix + page.path)
                    config.add_view(page.answer, route_name=f"{area}.{page.name}")

    def _declare(self, name: str, path: str, **options: Any) -> Callable[[View], View]:
        def declare(view: View) -> View:
            self._pages.append(Page(name, path, view, **options))
            return view

        return declare


def _admit_operator(visit: Visit) -> Response | None:
    token = visit.cookie(SESSION_COOKIE)
    with visit.read() as tx:
        operator = sessions.operator_for(tx, token)
    if operator is None:
        wanted = None if visit.posted or visit.request.path_info == "/" else visit.request.path_qs
        return visit.redirect(visit.url("login", next=wanted))
    visit.name, visit.read_only, visit.token = operator.name, operator.read_only, token
    return None


def _admit_customer(visit: Visit) -> Response | None:
    token = visit.cookie(PORTAL_COOKIE)
    with visit.read() as tx:
        link = portal_links.link_for(tx, token)
    if link is None or link.expires_at <= tx.now:
        return failures.bad_link(visit, expired=link is not None)
    visit.name, visit.tenant, visit.read_only = link.id, link.tenant, link.read_only
    visit.token, visit.expires_at = token, link.expires_at
    return None


def _has_csrf_token(visit: Visit) -> bool:
    # Only what our own forms send is parsed at all.
    if not (visit.request.content_length and _FORM.fullmatch(visit.request.headers.get("Content-Type", ""))):
        return False
    given = visit.request.POST.get("csrf_token", "")
    return bool(visit.token) and hmac.compare_digest(given.encode(), visit.csrf_token.encode())
