"""Builds an endpoint's signed requests."""

from datetime import datetime
from functools import lru_cache
from typing import Any

import httpx

from ..db.vault import Vault
from ..protocol.headers import can_carry_a_signature, default_headers, overridden
from ..protocol.masking import Mask, credentials
from ..protocol.outcomes import AttemptFailed, ErrorCode, SchemeMissing
from ..protocol.urls import Origin, Url, basic_authorization, parse_url
from ..settings import Settings
from ..shaping.simple_templates import is_simple
from ..shaping.templates import sends_json
from ..signing.schemes import RESERVED_SCHEMES, CannotSign, SignedRequest, TextSecretScheme, schemes, signing_problem
from .claim import Claim, Target
from .transport import Progress
from .transport.connection import Route


class Destination:
    """Holds an endpoint's URL, headers and secrets, decrypted and parsed once, and builds requests from them.

    `same_origin` is true for a request until a redirect leaves the endpoint's origin. From then on, requests are sent
    without the endpoint's own headers, credentials, access token and client certificate.
    """

    def __init__(self, target: Target, vault: Vault, settings: Settings) -> None:
        secrets = vault.unseal(target.id, target.sealed)
        self.tenant = target.tenant
        self.url = parse_url(target.url)
        self.timeout = settings.attempt_timeout(target.timeout).total_seconds()
        self.oauth = secrets.oauth
        self.mask = Mask(credentials(secrets.headers, secrets.userinfo, secrets.oauth))  # applied to replies
        self.route = Route(self.url.origin, secrets.tls)
        self._timeouts = {"connect": settings.connect_timeout.total_seconds()}
        self._tls = secrets.tls
        self._target = target
        self._keys = [secrets.key, secrets.previous_key] if secrets.previous_key else [secrets.key]
        self._problem = signing_problem(target.signing, target.key_id)
        self._headers = self._default_headers = default_headers(settings.user_agent, settings.app_name)
        if secrets.userinfo:
            self._headers = overridden(self._headers, {"Authorization": basic_authorization(secrets.userinfo)})
        if secrets.headers:
            self._headers = overridden(self._headers, secrets.headers)
        self._content_type = next(value for name, value in self._headers.items() if name.lower() == "content-type")
        self.sends_json = sends_json(secrets.headers)
        self.has_simple_template = bool(target.template and is_simple(target.template))
        self.user_agent = self._default_headers["User-Agent"]

    def check_signable(self) -> None:
        if self._problem:
            kind = AttemptFailed if self._target.signing in schemes() else SchemeMissing
            raise kind(ErrorCode.SIGNING, self._problem)

    def request(
        self, claim: Claim, url: Url, now: datetime, token: str | None, progress: Progress, *, same_origin: bool
    ) -> httpx.Request:
        if claim.payload is None:
            raise RuntimeError(f"{claim.message_id} has no payload")
        target, timestamp = self._target, int(now.timestamp())
        content_type = self._content_type if same_origin else self._default_headers["Content-Type"]
        signed = SignedRequest(
            target.id, target.key_id, claim.message_id, timestamp, url.absolute, content_type, claim.payload
        )
        headers = {
            "Host": url.authority,
            "Content-Length": str(len(claim.payload)),
            **(self._headers if same_origin else self._default_headers),
            "webhook-id": claim.message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-event-type": claim.event_type,
        }
        if token and same_origin:
            headers = overridden(headers, {"Authorization": f"Bearer {token}"})
        return httpx.Request(
            "POST",
            _httpx_url(url.origin),
            headers=self._with_signature(headers, signed, now),
            stream=httpx.ByteStream(claim.payload),
            extensions=self.extensions(url, progress, same_origin=same_origin),
        )

    def extensions(self, url: Url, progress: Progress, *, same_origin: bool) -> dict[str, Any]:
        """Return the httpx request extensions that `PinnedTransport` reads."""
        tls = self._tls if same_origin or not self._tls else self._tls.without_identity()
        # The path is passed as `target`, because httpx would normalise it if it were part of the URL.
        return {"target": url.target.encode(), "timeout": self._timeouts, "tls": tls, "progress": progress}

    def _with_signature(self, headers: dict[str, str], signed: SignedRequest, now: datetime) -> dict[str, str]:
        target = self._target
        scheme, in_grace = schemes()[target.signing], target.grace_ends_at and now < target.grace_ends_at
        try:
            signature = scheme.sign(signed, self._keys if in_grace else self._keys[:1])
        except CannotSign as error:
            raise AttemptFailed(ErrorCode.SIGNING, str(error)) from None
        if target.signing in RESERVED_SCHEMES:
            headers |= signature  # an endpoint's own headers cannot have these names
            return headers
        if target.signature_header and isinstance(scheme, TextSecretScheme):
            signature = {target.signature_header: signature[scheme.header]}
        if not signature or not all(can_carry_a_signature(name, value) for name, value in signature.items()):
            message = f"The signing scheme {target.signing} made no header, or one that cannot be sent."
            raise AttemptFailed(ErrorCode.SIGNING, f"{message} Tell its author.")
        return overridden(headers, signature)


def forget_origins() -> None:
    _httpx_url.cache_clear()


@lru_cache(20_000)
def _httpx_url(origin: Origin) -> httpx.URL:
    """Convert an origin to an `httpx.URL`. The result is cached, because parsing is slow and endpoints share hosts."""
    return httpx.URL(f"{origin.scheme}://{origin.authority}")
