"""Keeps what was typed into a form that could not be acted on, until its owner opens that form again."""

from datetime import timedelta
from hashlib import sha256

import msgspec

from ....services.access import form_records
from ...request import PORTAL, Request
from ...security import cookie_headers
from .form_ids import owner, posted_owner

LIFETIME = timedelta(days=1)

Controls = list[tuple[str, str]]


def keep_draft(request: Request) -> bool:
    """Whether the request was a form of ours with something in it. A cookie holds the key to the draft."""
    if (drawn_for := posted_owner(request)) is None:
        return False
    typed = [(name, value) for name, value in request.POST.items() if name not in ("csrf_token", "form_id")]
    if typed:
        name, form_id = _cookie_name(request, drawn_for), request.POST["form_id"]
        with request.store.write() as tx:
            form_records.save(tx, form_id.encode(), msgspec.json.encode([name, typed]), tx.now + LIFETIME)
        request.add_headers(cookie_headers(request, name, form_id, LIFETIME, _cookie_path(request)))
    return bool(typed)


def take_draft(request: Request) -> Controls | None:
    """That of this visitor for this page. It is handed out once."""
    if request.visitor is None or not (form_id := request.cookies.get(name := _cookie_name(request, owner(request)))):
        return None
    with request.store.write() as tx:
        draft = form_records.read(tx, form_id.encode())
        kept_as, typed = msgspec.json.decode(draft, type=tuple[str, Controls]) if draft else (None, None)
        if kept_as != name:
            return None
        form_records.remove(tx, form_id.encode())
    request.add_headers(cookie_headers(request, name, None, path=_cookie_path(request)))
    return typed


def _cookie_name(request: Request, drawn_for: str) -> str:
    page = f"{request.in_portal} {drawn_for} {request.path_in_area}?{request.query_string}"
    return f"webhooks_draft_{sha256(page.encode()).hexdigest()[:32]}"


def _cookie_path(request: Request) -> str:
    return PORTAL if request.in_portal else ""
