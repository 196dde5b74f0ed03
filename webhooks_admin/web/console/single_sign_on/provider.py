"""The OpenID Connect client. It uses Authlib for the authorization code flow with PKCE, a state and a nonce."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Semaphore
from typing import NamedTuple

import httpx2
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OAuthError, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client

from ....errors import Refused, quoted
from ....request_slots import release_request_slot
from ....settings import Settings
from ....settings.admission import GROUP, Person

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
        self._wants_groups = any(entry.startswith(GROUP) for entry in settings.oidc_admins + settings.oidc_viewers)
        self._login_slots = Semaphore(_MAX_CONCURRENT_LOGINS)
        self._ssl_context = ssl.create_default_context()
        if settings.ca_bundle:
            self._ssl_context.load_verify_locations(settings.ca_bundle)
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
            # Some providers report groups only if the `groups` scope is requested, and others reject an unknown scope.
            groups = self._wants_groups and "groups" in client.server_metadata.get("scopes_supported", ())
            scope, prompt = "openid email profile" + " groups" * groups, "login" if afresh else None
            started = client.create_authorization_url(callback, scope=scope, prompt=prompt)
        return started["url"], PendingLogin(*(started[name] for name in PendingLogin._fields))

    def finish(self, callback: str, code: str, pending: PendingLogin) -> Person:
        with self._client() as client:
            token = client.fetch_access_token(callback, code=code, code_verifier=pending.code_verifier)
            if (id_claims := client.parse_id_token(token, pending.nonce)) is None:
                raise ProviderRefused("The provider sent no ID token.")
            lacking = "email_verified" not in id_claims or (self._wants_groups and "groups" not in id_claims)
            if not (lacking and "userinfo_endpoint" in client.server_metadata):
                return Person.from_claims(id_claims)
            userinfo = client.userinfo(token={**token, "userinfo": id_claims})
            # Take `email` and `email_verified` from the same source, either the ID token or the userinfo response.
            source = userinfo if "email_verified" in userinfo or "email" not in id_claims else id_claims
            return Person.from_claims(
                {**userinfo, **id_claims, **{n: source.get(n) for n in ("email", "email_verified")}}
            )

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


def refusal_in_words(code: str | None) -> str:
    """Return a fixed explanation of an OAuth error code.

    The code itself is never displayed, because anybody can put any `error` text into the callback's URL.
    """
    match code:
        case "access_denied":
            return "The login was cancelled there, or your account may not use this application."
        case "invalid_client" | "unauthorized_client":
            return "It does not accept this application. Check oidc_client_id and oidc_client_secret."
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
