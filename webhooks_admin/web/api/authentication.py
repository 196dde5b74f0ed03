"""Who is calling, by the bearer key."""

from pyramid.request import Request

from ...services.access.api_keys import Caller, authenticate
from .problems import Forbidden, Unauthorized


def require_key(request: Request) -> Caller:
    scheme, _, token = request.environ.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthorized("Send an API key in the header `Authorization: Bearer whk_…`.")
    if caller := authenticate(request.store, token.strip()):
        return caller
    raise Unauthorized("The API key is unknown or revoked; `webhooks-admin api-key create NAME` makes a new one.")


def require_key_without_tenant(request: Request) -> Caller:
    caller = require_key(request)
    if caller.tenant is not None:
        raise Forbidden(f"This key is tied to the tenant {caller.tenant}; use one that was made without --tenant.")
    return caller
