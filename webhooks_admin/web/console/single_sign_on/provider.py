"""Talks to the OpenID provider, through Authlib: the authorization code flow with PKCE, a state and a nonce."""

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
from ....settings import Settings
from ....settings.admission import GROUP, Person

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
# Strangers can start a login, and a provider that hangs must not take all of the process's turns.
_AT_ONCE = 3


class ProviderDown(Refused):
    code = "provider_down"


class ProviderRefused(Refused):
    code = "provider_refused"


class PendingLogin(NamedTuple):
    """What must be remembered while the browser is at the provider."""

    state: str
    nonce: str
    code_verifier: str


class _Client(OAuth2Mixin[httpx2.Response], OpenIDMixin, BaseApp[httpx2.Response]):
    """Put together as Authlib's clients for Flask and Django are."""

    client_cls = OAuth2Client


class Provider:
    """Its description and keys are fetched for each step, so an outage or a new key is noticed at once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wants_groups = any(entry.startswith(GROUP) for entry in settings.oidc_admins + settings.oidc_viewers)
        self._turns = Semaphore(_AT_ONCE)
        self._trust = ssl.create_default_context()
        if settings.ca_bundle:
            self._trust.load_verify_locations(settings.ca_bundle)
        # As for deliveries: Python 3.13's default refuses an authority from `openssl req -x509`.
        self._trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # At lower levels they log each request, and the code verifier.
        for library in ("authlib", "httpx2", "httpcore2"):
            logging.getLogger(library).setLevel(logging.WARNING)

    def begin(self, callback: str, *, afresh: bool = False) -> tuple[str, PendingLogin]:
        """With the address to send the browser to. `afresh` has the provider ask who it is, even if it knows."""
        with self._client() as client:
            # Some providers tell groups only for this scope, and others refuse a scope that they do not know.
            groups = self._wants_groups and "groups" in client.server_metadata.get("scopes_supported", ())
            scope, prompt = "openid email profile" + " groups" * groups, "login" if afresh else None
            started = client.create_authorization_url(callback, scope=scope, prompt=prompt)
        return started["url"], PendingLogin(*(started[name] for name in PendingLogin._fields))

    def finish(self, callback: str, code: str, pending: PendingLogin) -> Person:
        with self._client() as client:
            token = client.fetch_access_token(callback, code=code, code_verifier=pending.code_verifier)
            if (signed := client.parse_id_token(token, pending.nonce)) is None:
                raise ProviderRefused("The provider sent no ID token.")
            lacking = "email_verified" not in signed or (self._wants_groups and "groups" not in signed)
            if not (lacking and "userinfo_endpoint" in client.server_metadata):
                return Person.from_claims(signed)
            told = client.userinfo(token={**token, "userinfo": signed})
            # An address and whether it is verified must come from the same answer.
            source = told if "email_verified" in told or "email" not in signed else signed
            return Person.from_claims({**told, **signed, **{n: source.get(n) for n in ("email", "email_verified")}})

    @contextmanager
    def _client(self) -> Iterator[_Client]:
        if not self._turns.acquire(blocking=False):
            raise ProviderDown("Other logins are still waiting for it.")
        try:
            yield self._discover()
        except OAuthError as error:
            log.warning("A login through %s was refused: %s", self._settings.oidc_issuer, quoted(str(error), 300))
            raise ProviderRefused(refusal_in_words(error.error)) from None
        except httpx2.HTTPError as error:
            log.warning("The OpenID provider %s cannot be reached: %r", self._settings.oidc_issuer, error)
            raise ProviderDown(_failure_in_words(error)) from None
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, httpx2.InvalidURL) as error:
            # Authlib raises these for an answer of the wrong shape, such as a page of HTML.
            log.warning("The answer of %s cannot be read: %r", self._settings.oidc_issuer, error)
            raise ProviderDown("Its answer is not that of an OpenID provider. Check oidc_issuer.") from None
        finally:
            self._turns.release()

    def _discover(self) -> _Client:
        settings = self._settings
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{settings.oidc_issuer}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": TIMEOUT_SECONDS, "verify": self._trust},
        )
        methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported", ())
        if settings.oidc_client_secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client


def refusal_in_words(code: str | None) -> str:
    """Only words of our own, since anybody can write an `error` into the callback's address."""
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
