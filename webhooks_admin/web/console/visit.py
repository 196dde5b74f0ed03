"""One request by one person: who they are, what they may see, and the ways to answer them."""

import hmac
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.request import Request
from pyramid.response import Response
from webob.cookies import Cookie, SignedSerializer

from ...storage.store import Actor, Store, Transaction
from .templates import environment

SESSION_COOKIE = "webhooks_session"
PORTAL_COOKIE = "webhooks_portal"
LOGIN_COOKIE = "webhooks_login"
_NOTICE_COOKIE = "webhooks_notice"


@dataclass
class Visit:
    request: Request
    portal: bool = False
    name: str = ""  # blank until someone has logged in or followed a link
    tenant: str | None = None  # a customer's; services find nothing outside it
    read_only: bool = True
    token: str = ""
    expires_at: datetime | None = None

    @property
    def store(self) -> Store:
        return self.request.store

    @property
    def id(self) -> str:
        """The id in the path."""
        return self.request.matchdict["id"]

    @property
    def posted(self) -> bool:
        return self.request.method == "POST"

    @cached_property
    def csrf_token(self) -> str:
        # Bound to the cookie, so a form from another session or another tenant's link is refused too.
        return hmac.new(self.store.vault.derive("csrf").encode(), self.token.encode(), "sha256").hexdigest()

    def query(self, name: str) -> str:
        return self.request.GET.get(name, "").strip()

    def cookie(self, name: str) -> str:
        # Not `request.cookies`, which raises if any cookie of this host is not UTF-8.
        morsel = Cookie(self.request.headers.get("Cookie")).get(name.encode())
        return morsel.value.decode(errors="replace") if morsel is not None else ""

    def read(self) -> AbstractContextManager[Transaction]:
        return self.store.read()

    def write(self) -> AbstractContextManager[Transaction]:
        return self.store.write(Actor("portal" if self.portal else "console", self.name))

    def url(self, page: str, id: str | None = None, /, **query: object) -> str:
        """The path of a page in this visitor's area. Blank query values are left out."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self.request.route_path(f"{'portal' if self.portal else 'console'}.{page}", id=id, _query=given)

    def here(self, path: str | None = None, /, **changes: object) -> str:
        """This page, or `path`, with this page's query and some changes to it."""
        query = {name: value for name, value in {**self.request.GET, **changes}.items() if value not in (None, "")}
        return (path or self.request.path) + (f"?{urlencode(query)}" if query else "")

    def render(self, template: str, /, status: int = 200, **values: Any) -> Response:
        # A page that refreshes itself must not take the notice that is meant for another tab.
        notice = "" if "X-Refresh" in self.request.headers else self._notice()
        shared = {"visit": self, "url": self.url, "settings": self.store.settings, "now": self.store.clock()}
        page = environment().get_template(f"{template}.html").render(**shared, notice=notice, **values)
        response = Response(page, status=status, content_type="text/html", charset="utf-8")
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, None)
        return response

    def confirm(self, question: str, consequence: str, button: str, back: str, subject: str = "") -> Response:
        """Asks first, and posts the answer to this same address."""
        words = {"question": question, "consequence": consequence, "button": button, "subject": subject}
        return self.render("confirm", 200, back=back, **words)

    def redirect(self, location: str, notice: str = "") -> Response:
        response = HTTPSeeOther(location)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, self._signer.dumps(notice).decode(), timedelta(minutes=1))
        return response

    def set_cookie(self, response: Response, name: str, value: str | None, lifetime: timedelta | None = None) -> None:
        """None removes it."""
        path = self.request.script_name + ("/portal" if name == PORTAL_COOKIE else "") or "/"
        secure = self.request.scheme == "https"
        response.set_cookie(name, value, max_age=lifetime, path=path, secure=secure, httponly=True, samesite="lax")

    @property
    def _signer(self) -> SignedSerializer:
        return SignedSerializer(self.store.vault.derive("notice"), "portal" if self.portal else "console")

    def _notice(self) -> str:
        if not (signed := self.cookie(_NOTICE_COOKIE)):
            return ""
        try:
            return self._signer.loads(signed.encode())
        except ValueError:
            return ""
