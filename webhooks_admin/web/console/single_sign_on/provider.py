"""The OpenID Connect client. It uses Authlib for the authorization code flow with PKCE, a state and a nonce."""

import json
import logging
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Semaphore
from typing import Any, NamedTuple

import httpx2
from authlib.common.encoding import urlsafe_b64decode
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OAuthError, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client

from ....errors import Refused, quoted
from ....protocol.root_certificates import load_own_roots
from ....request_slots import release_request_slot
from ....settings import Settings
from ....settings.admission import Person, find_claim, has_groups

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
# At most this many logins contact the provider at once. Anybody can start a login, so a provider that hangs could
# otherwise occupy all of the web process's connections.
_MAX_CONCURRENT_LOGINS = 3


class ProviderDown(Refused):
    code = "provider_down"


class ProviderRefused(Refused):
    code = "provider_refused"


class PendingLogin(NamedTuple):
    """The values that must be kept between redirecting the browser to the provider and the provider's callback."""

    state: str
    nonce: str
    code_verifier: str


class _Client(OAuth2Mixin[httpx2.Response], OpenIDMixin, BaseApp[httpx2.Response]):
    """An OpenID Connect client, composed from Authlib's mixins in the same way as its Flask and Django clients."""

    client_cls = OAuth2Client


class Provider:
    """The configured OpenID provider.

    Its discovery document and signing keys are not cached, so an outage or a new key is noticed immediately.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wants_groups = has_groups(settings.oidc_admitted)
        self._login_slots = Semaphore(_MAX_CONCURRENT_LOGINS)
        self._ssl_context = ssl.create_default_context()
        load_own_roots(self._ssl_context, settings.ca_bundle, settings.adopted_authorities)
        # Python 3.13's strict default rejects a CA made with `openssl req -x509`. Deliveries relax the same check.
        self._ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # Below WARNING, these libraries log every request, including the secret PKCE code verifier.
        for library in ("authlib", "httpx2", "httpcore2"):
            logging.getLogger(library).setLevel(logging.WARNING)

    def begin(self, callback: str, *, afresh: bool = False) -> tuple[str, PendingLogin]:
        """Start a login, and return the provider's URL for the browser and the values to keep for the callback.

        With `afresh`, the provider asks the person to log in even if the person has a session there.
        """
        with self._client() as client:
            scope, prompt = " ".join(self._scopes(client)), "login" if afresh else None
            started = client.create_authorization_url(callback, scope=scope, prompt=prompt)
        return started["url"], PendingLogin(*(started[name] for name in PendingLogin._fields))

    def finish(self, callback: str, code: str, pending: PendingLogin) -> Person:
        groups_claim = self._settings.oidc_groups_claim
        with self._client() as client:
            token = client.fetch_access_token(callback, code=code, code_verifier=pending.code_verifier)
            id_claims = _id_claims(client, token, pending.nonce)
            lacks_groups = self._wants_groups and find_claim(id_claims, groups_claim) is None
            lacking = lacks_groups or "email_verified" not in id_claims
            if not (lacking and "userinfo_endpoint" in client.server_metadata):
                return Person.from_claims(id_claims, groups_claim)
            try:
                userinfo = client.userinfo(token={**token, "userinfo": id_claims})
            except (httpx2.HTTPError, ValueError) as error:
                log.warning("The userinfo endpoint of %s failed: %r", self._settings.oidc_issuer, error)
                return Person.from_claims(id_claims, groups_claim, lacks_userinfo=True)
            # Take `email` and `email_verified` from the same source, either the ID token or the userinfo response.
            source = userinfo if "email_verified" in userinfo or "email" not in id_claims else id_claims
            address = {name: source.get(name) for name in ("email", "email_verified")}
            return Person.from_claims({**userinfo, **id_claims, **address}, groups_claim)

    def _scopes(self, client: _Client) -> list[str]:
        if chosen := self._settings.oidc_scopes:
            return list(dict.fromkeys(["openid", *chosen]))
        # Some providers report groups only if the `groups` scope is requested, and others reject an unknown scope.
        groups = self._wants_groups and "groups" in client.server_metadata.get("scopes_supported", ())
        return ["openid", "email", "profile"] + ["groups"] * groups

    @contextmanager
    def _client(self) -> Iterator[_Client]:
        if not self._login_slots.acquire(blocking=False):
            raise ProviderDown("Other logins are still waiting for it.")
        try:
            with release_request_slot():
                yield self._discover()
        except OAuthError as error:
            log.warning("A login through %s was refused: %s", self._settings.oidc_issuer, quoted(str(error), 300))
            raise ProviderRefused(refusal_in_words(error.error)) from None
        except httpx2.HTTPError as error:
            log.warning("The OpenID provider %s cannot be reached: %r", self._settings.oidc_issuer, error)
            raise ProviderDown(_failure_in_words(error)) from None
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, httpx2.InvalidURL) as error:
            # Authlib raises these exceptions when a response has the wrong format, such as an HTML page.
            log.warning("The answer of %s cannot be read: %r", self._settings.oidc_issuer, error)
            raise ProviderDown("Its answer is not that of an OpenID provider. Check oidc_issuer.") from None
        finally:
            self._login_slots.release()

    def _discover(self) -> _Client:
        settings = self._settings
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{settings.oidc_issuer}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": TIMEOUT_SECONDS, "verify": self._ssl_context},
        )
        methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported", ())
        if settings.oidc_client_secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client


def _id_claims(client: _Client, token: Mapping[str, Any], nonce: str) -> Mapping[str, Any]:
    """Verify the ID token against the provider's public keys, and return its claims."""
    if "id_token" not in token:
        raise ProviderRefused("The provider sent no ID token.")
    header = json.loads(urlsafe_b64decode(token["id_token"].partition(".")[0].encode()))
    if "enc" in header:
        raise ProviderRefused("It encrypts its ID tokens. Turn that off there for this application.")
    if header["alg"].startswith("HS") or not client.fetch_jwk_set().get("keys"):
        raise ProviderRefused(
            "It publishes no signing key for its ID tokens. "
            "Give this application a signing key there, and an algorithm such as RS256 instead of HS256."
        )
    return client.parse_id_token(token, nonce) or {}


def refusal_in_words(code: str | None) -> str:
    """Return a fixed explanation of an OAuth error code.

    The code itself is never displayed, because anybody can put any `error` text into the callback's URL.
    """
    match code:
        case "access_denied":
            return "The login was cancelled there, or your account may not use this application."
        case "invalid_client" | "unauthorized_client":
            return "It does not accept this application. Check oidc_client_id and oidc_client_secret."
        case "invalid_scope":
            return "It does not allow this application one of the requested scopes. Set oidc_scopes."
        case "invalid_grant":
            return "The login has been used already, or took too long."
        case "mismatching_issuer":
            return "It calls itself by another address than oidc_issuer. The server's log has both."
    return "Its answer was an error, or did not pass our checks. The server's log has the reason."


def _failure_in_words(error: httpx2.HTTPError) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        return f"It answered with HTTP {error.response.status_code}."
    if isinstance(error, httpx2.TimeoutException):
        return f"It did not answer within {TIMEOUT_SECONDS:g} seconds."
    return "The connection failed. The server's log has the reason."
