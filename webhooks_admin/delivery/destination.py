"""Builds an endpoint's signed requests."""

from datetime import datetime
from urllib.parse import quote

import httpx

from ..rules.headers import can_carry_a_signature
from ..rules.outcomes import AttemptFailed, ErrorCode
from ..rules.signing import RESERVED_SCHEMES, CannotSign, SignedRequest, schemes, signing_problem
from ..rules.urls import Url, basic_authorization, parse_url
from ..settings import Settings
from ..storage.vault import Vault
from .claims import Claim
from .target import Target
from .transport import Progress

_HEADER_TEXT = bytes(range(0x20, 0x7F))


class Destination:
    """What all of an endpoint's requests share, decrypted and parsed once."""

    def __init__(self, target: Target, vault: Vault, settings: Settings) -> None:
        secrets = vault.unseal(target.id, target.sealed)
        self.url = parse_url(target.url)
        self._httpx_url = httpx.URL(self.url.absolute)
        self._timeouts = {"connect": settings.connect_timeout.total_seconds()}
        self._target = target
        self._keys = [secrets.key, secrets.previous_key] if secrets.previous_key else [secrets.key]
        self._problem = signing_problem(target.signing, target.key_id)
        self._common = {
            "Content-Type": "application/json",
            "Accept": "*/*",
            "User-Agent": settings.user_agent or f"{quote(settings.app_name, safe=_HEADER_TEXT)} Webhooks",
            "Accept-Encoding": "identity",
        }
        own = dict(secrets.headers)
        names = set(map(str.lower, own))
        if secrets.userinfo and "authorization" not in names:
            own["Authorization"] = basic_authorization(secrets.userinfo)
        self._own = {name: value for name, value in self._common.items() if name.lower() not in names} | own
        self._own_type = next(value for name, value in self._own.items() if name.lower() == "content-type")

    def request(self, claim: Claim, url: Url, now: datetime, progress: Progress, *, at_home: bool) -> httpx.Request:
        """Once a redirect has left the endpoint's origin, its own headers and credentials stay behind."""
        if self._problem:
            raise AttemptFailed(ErrorCode.SIGNING, self._problem)
        if claim.payload is None:
            raise RuntimeError(f"{claim.message_id} has no payload")
        target, timestamp = self._target, int(now.timestamp())
        content_type = self._own_type if at_home else self._common["Content-Type"]
        signed = SignedRequest(
            target.id, target.key_id, claim.message_id, timestamp, url.absolute, content_type, claim.payload
        )
        in_grace = target.grace_ends_at and now < target.grace_ends_at
        try:
            signature = schemes()[target.signing].sign(signed, self._keys if in_grace else self._keys[:1])
        except CannotSign as error:
            raise AttemptFailed(ErrorCode.SIGNING, str(error)) from None
        headers = {
            "Host": url.origin.authority,
            "Content-Length": str(len(claim.payload)),
            **(self._own if at_home else self._common),
            "webhook-id": claim.message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-event-type": claim.event_type,
        }
        if target.signing in RESERVED_SCHEMES:
            headers |= signature
        else:
            headers = _with_unchecked(headers, signature, target.signing)
        return httpx.Request(
            "POST",
            self._httpx_url if url is self.url else url.absolute,
            headers=headers,
            stream=httpx.ByteStream(claim.payload),
            # `target` is sent in place of the URL's path, which httpx normalises.
            extensions={"target": url.target.encode(), "timeout": self._timeouts, "progress": progress},
        )


def _with_unchecked(headers: dict[str, str], signature: dict[str, str], scheme: str) -> dict[str, str]:
    """Other schemes' headers may be anything, and may have the name of one of the endpoint's own."""
    if not signature or not all(can_carry_a_signature(name, value) for name, value in signature.items()):
        message = f"The signing scheme {scheme} made no header, or one that cannot be sent. Tell its author."
        raise AttemptFailed(ErrorCode.SIGNING, message)
    replaced = set(map(str.lower, signature))
    return {name: value for name, value in headers.items() if name.lower() not in replaced} | signature
