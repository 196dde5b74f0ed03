"""Keeps what was typed into a form that could not be acted on, until its owner opens that form again."""

from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ....access import form_records
from ...request import PORTAL, Request
from ...security import cookie_headers
from .form_ids import owner, posted_owner
from .tenancy import tenant_of_form

LIFETIME = timedelta(days=1)

Controls = list[tuple[str, str]]


class Draft(NamedTuple):
    page: str  # stands for the form and its owner, and names the cookie
    typed: Controls
    maybe_saved: bool  # the server failed while it acted on it


def keep_draft(request: Request, *, maybe_saved: bool = False) -> bool:
    """Whether the request was a form of ours with something in it. A cookie holds the key to the draft."""
    if (drawn_for := posted_owner(request)) is None:
        return False
    typed = [(name, value) for name, value in request.POST.items() if name not in ("csrf_token", "form_id")]
    if typed:
        name, form_id = _cookie_name(request, drawn_for), request.POST["form_id"]
        with request.store.write() as tx:
            content = msgspec.json.encode(Draft(name, typed, maybe_saved))
            form_records.save(tx, form_id.encode(), content, tx.now + LIFETIME, tenant_of_form(tx, request))
        request.add_headers(cookie_headers(request, name, form_id, LIFETIME, _cookie_path(request)))
    return bool(typed)


def take_draft(request: Request) -> Draft | None:
    """That of this visitor for this page. It is handed out once."""
    if request.visitor is None or not (form_id := request.cookies.get(name := _cookie_name(request, owner(request)))):
        return None
    with request.store.write() as tx:
        content = form_records.read(tx, form_id.encode())
        if content is None or (draft := msgspec.json.decode(content, type=Draft)).page != name:
            return None
        form_records.remove(tx, form_id.encode())
    request.add_headers(cookie_headers(request, name, None, path=_cookie_path(request)))
    return draft


def _cookie_name(request: Request, drawn_for: str) -> str:
    page = f"{request.in_portal} {drawn_for} {request.path_in_area}?{request.query_string}"
    return f"webhooks_draft_{sha256(page.encode()).hexdigest()[:32]}"


def _cookie_path(request: Request) -> str:
    return PORTAL if request.in_portal else ""
