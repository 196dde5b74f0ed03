"""Validates an endpoint's `oauth` field, which configures the client credentials grant (RFC 6749, section 4.4)."""

from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import quote_plus

import msgspec

from ..errors import Faults, Invalid, quoted
from ..values.names import clean_text
from .addresses import AddressPolicy
from .urls import MASK, MAX_URL_LENGTH, Url, check_destination, parse_url

AUTH_METHODS = ("basic", "post")


class OAuth(msgspec.Struct, frozen=True):
    token_url: str
    client_id: str
    client_secret: str
    scope: str | None = None
    audience: str | None = None
    auth_method: str = "basic"

    def shown(self) -> dict[str, str | None]:
        """Return the fields that are not secret."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "client_secret"}

    def basic_authorization(self) -> str:
        """Return the Authorization header for the token server, form-encoded as RFC 6749, section 2.3.1, requires."""
        pair = f"{quote_plus(self.client_id)}:{quote_plus(self.client_secret)}"
        return f"Basic {b64encode(pair.encode()).decode()}"

    def __repr__(self) -> str:
        return "OAuth(…)"


def clean_oauth(
    given: Mapping[str, str | None] | None,
    stored: OAuth | None,
    policy: AddressPolicy,
    allow_http: bool,
    *,
    moved: bool,
) -> OAuth | None:
    """Validate the `given` OAuth settings of an endpoint, and return the value to store.

    If the client secret is left out or masked, the stored secret is kept. The secret must be given again if `token_url`
    has a new origin, or if the endpoint's own URL has (`moved`), so that nobody can redirect it to their own server.
    """
    token_url, client_id, secret, scope, audience, method = (
        clean_text((given or {}).get(name) or "", f"oauth.{name}", MAX_URL_LENGTH) for name in OAuth.__struct_fields__
    )
    secret = "" if secret == MASK else secret
    if not (token_url or client_id or secret or scope or audience):
        return None
    faults, url = Faults(), None
    for name, value in (("token_url", token_url), ("client_id", client_id)):
        if not value:
            faults.add(f"oauth.{name}", "is required for OAuth.")
    if token_url:
        with faults.collecting():
            url = _token_url(token_url, stored, policy, allow_http)
    if method and method.lower() not in AUTH_METHODS:
        faults.add("oauth.auth_method", f"{quoted(method)} is not one of {', '.join(AUTH_METHODS)}.")
    if not secret:
        if not stored:
            faults.add("oauth.client_secret", "is required for OAuth.")
        elif moved or (url and url.origin != parse_url(stored.token_url).origin):
            faults.add("oauth.client_secret", "must be given again for a new host.")
        else:
            secret = stored.client_secret
    faults.raise_any()
    return OAuth(
        token_url, client_id, secret, " ".join(scope.split()) or None, audience or None, method.lower() or "basic"
    )


def _token_url(text: str, stored: OAuth | None, policy: AddressPolicy, allow_http: bool) -> Url:
    try:
        url = parse_url(text)
        if url.userinfo:
            raise Invalid("url", "must hold no credentials; give them as the client's id and secret.")
        if not stored or text != stored.token_url:
            check_destination(url, policy, allow_http)
    except Invalid as refusal:
        raise Invalid("oauth.token_url", refusal.problem, hint=refusal.hint) from None
    return url
