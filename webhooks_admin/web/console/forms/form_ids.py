"""Creates and verifies the hidden `form_id` field that every form has.

Each rendered page gets a new, signed form id that names the operator or tenant whom the page was rendered for. The id
distinguishes a repeated submission from a new one. It also proves that this service rendered a form after the form's
session and CSRF token have expired. That proof permits only two things: saving a draft and logging out.
"""

from datetime import timedelta
from secrets import token_hex

from webob.cookies import SignedSerializer

from ....errors import Refused
from ...request import Request
from .posted import posted_fields

LIFETIME = timedelta(days=30)


def new_form_id(request: Request) -> str:
    """Return a new signed form id, or an empty string if the visitor is not logged in."""
    if request.visitor is None:
        return ""
    ends = (request.store.clock() + LIFETIME).timestamp()
    return _signer(request).dumps([owner(request), ends, token_hex(16)]).decode()


def owner(request: Request) -> str:
    """Return the owner of the visitor's forms: the operator's name, or in the portal the tenant, whichever link is
    used.
    """
    return request.identity.tenant or request.identity.name


def posted_owner(request: Request) -> str | None:
    """Return the operator's name or the tenant that the posted form was rendered for.

    Return None if the form id is missing, forged or expired, or if a console form was posted to the portal or the
    reverse.
    """
    try:
        name, ends, _ = _signer(request).loads(posted_fields(request).get("form_id", "").encode())
    except (ValueError, Refused):
        return None
    return name if request.store.clock().timestamp() < ends else None


def _signer(request: Request) -> SignedSerializer:
    return SignedSerializer(
        request.store.vault.derive("form id"), "portal" if request.in_portal else "console", "sha256"
    )
