"""Builds an endpoint's signed requests."""

from datetime import datetime
from functools import lru_cache
from typing import Any

import httpx

from ..db.vault import Vault
from ..protocol.urls import Origin, Url, parse_url
from ..settings import Settings
from .claim import Claim, Target
from .signer import Signer
from .transport import Progress
from .transport.connection import Route


class Destination(Signer):
    """Holds an endpoint's URL, headers and secrets, decrypted and parsed once, and builds requests from them.

    `same_origin` is true for a request until a redirect leaves the endpoint's origin. From then on, requests are sent
    without the endpoint's own headers, credentials, access token and client certificate.
    """

    def __init__(self, target: Target, vault: Vault, settings: Settings) -> None:
        secrets = vault.unseal(target.id, target.sealed)
        super().__init__(target, secrets, settings)
        self.tenant = target.tenant
        self.url = parse_url(target.url)
        self.timeout = settings.attempt_timeout(target.timeout).total_seconds()
        self.oauth = secrets.oauth
        self.has_certificate = bool(secrets.tls and secrets.tls.certificate)
        self.route = Route(self.url.origin, secrets.tls)
        self._timeouts = {"connect": settings.connect_timeout.total_seconds()}
        self._tls = secrets.tls
        self.user_agent = self._default_headers["User-Agent"]

    def request(
        self, claim: Claim, url: Url, now: datetime, token: str | None, progress: Progress, *, same_origin: bool
    ) -> httpx.Request:
        headers = self.signed_headers(claim, now, url.absolute, token, with_own=same_origin)
        assert claim.payload is not None
        return httpx.Request(
            "POST",
            _httpx_url(url.origin),
            headers={"Host": url.authority, "Content-Length": str(len(claim.payload)), **headers},
            stream=httpx.ByteStream(claim.payload),
            extensions=self.extensions(url, progress, same_origin=same_origin),
        )

    def extensions(self, url: Url, progress: Progress, *, same_origin: bool) -> dict[str, Any]:
        """Return the httpx request extensions that `PinnedTransport` reads."""
        tls = self._tls if same_origin or not self._tls else self._tls.without_identity()
        # The path is passed as `target`, because httpx would normalise it if it were part of the URL.
        return {"target": url.target.encode(), "timeout": self._timeouts, "tls": tls, "progress": progress}


def forget_origins() -> None:
    _httpx_url.cache_clear()


@lru_cache(20_000)
def _httpx_url(origin: Origin) -> httpx.URL:
    """Convert an origin to an `httpx.URL`. The result is cached, because parsing is slow and endpoints share hosts."""
    return httpx.URL(f"{origin.scheme}://{origin.authority}")
