"""Keeps the values of a form that could not be processed, for example because the session had ended.

The values are called a draft. They are restored when the same operator or tenant opens that form again.
"""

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
    page: str  # the name of the draft's cookie, which is a hash of the form's URL and its owner
    typed: Controls
    maybe_saved: bool  # True if the server failed while processing the form, so the change may have been made


def keep_draft(request: Request, *, maybe_saved: bool = False) -> bool:
    """Save the posted values as a draft, and return whether a draft was saved.

    Nothing is saved if the form is empty or was not rendered by this service. The key that finds and decrypts the draft
    is sent to the browser in a cookie.
    """
    if (form_owner := posted_owner(request)) is None:
        return False
    typed = [(name, value) for name, value in request.POST.items() if name not in ("csrf_token", "form_id")]
    if typed:
        name, form_id = _cookie_name(request, form_owner), request.POST["form_id"]
        with request.store.write() as tx:
            content = msgspec.json.encode(Draft(name, typed, maybe_saved))
            form_records.save(tx, form_id.encode(), content, tx.now + LIFETIME, tenant_of_form(tx, request))
        request.add_headers(cookie_headers(request, name, form_id, LIFETIME, _cookie_path(request)))
    return bool(typed)


def take_draft(request: Request) -> Draft | None:
    """Return and delete this visitor's draft for the requested page, or return None if there is no draft."""
    if request.visitor is None or not (form_id := request.cookies.get(name := _cookie_name(request, owner(request)))):
        return None
    with request.store.write() as tx:
        content = form_records.read(tx, form_id.encode())
        if content is None or (draft := msgspec.json.decode(content, type=Draft)).page != name:
            return None
        form_records.remove(tx, form_id.encode())
    request.add_headers(cookie_headers(request, name, None, path=_cookie_path(request)))
    return draft


def _cookie_name(request: Request, form_owner: str) -> str:
    page = f"{request.in_portal} {form_owner} {request.path_in_area}?{request.query_string}"
    return f"webhooks_draft_{sha256(page.encode()).hexdigest()[:32]}"


def _cookie_path(request: Request) -> str:
    return PORTAL if request.in_portal else ""
