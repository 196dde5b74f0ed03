"""The hidden `form_id` of every form: new for each page that is drawn, and signed with whom it was drawn for.

It tells a repeat from a new request. It also shows that a form is ours after its session, and so its CSRF token, has
ended. It allows nothing but keeping a draft and logging out.
"""

from datetime import timedelta
from secrets import token_hex

from webob.cookies import SignedSerializer

from ....errors import Refused
from ...request import Request
from .posted import posted_fields

LIFETIME = timedelta(days=30)


def new_form_id(request: Request) -> str:
    """Blank for a stranger."""
    if request.visitor is None:
        return ""
    ends = (request.store.clock() + LIFETIME).timestamp()
    return _signer(request).dumps([owner(request), ends, token_hex(16)]).decode()


def owner(request: Request) -> str:
    """Whose forms the visitor's are: an operator's, or a tenant's, whichever of its links is used."""
    return request.identity.tenant or request.identity.name


def posted_owner(request: Request) -> str | None:
    """Whom the posted form was drawn for; None unless we drew it, for this area."""
    try:
        name, ends, _ = _signer(request).loads(posted_fields(request).get("form_id", "").encode())
    except (ValueError, Refused):
        return None
    return name if request.store.clock().timestamp() < ends else None


def _signer(request: Request) -> SignedSerializer:
    return SignedSerializer(
        request.store.vault.derive("form id"), "portal" if request.in_portal else "console", "sha256"
    )
