"""Makes the signed headers of an endpoint's deliveries, whether they are sent in a request or pulled."""

from datetime import datetime

from ..db.vault import EndpointSecrets
from ..protocol.headers import can_carry_a_signature, default_headers, overridden
from ..protocol.masking import Mask, credentials
from ..protocol.outcomes import AttemptFailed, ErrorCode, SchemeMissing
from ..protocol.urls import basic_authorization
from ..settings import Settings
from ..shaping.simple_templates import is_simple
from ..shaping.templates import sends_json
from ..signing.schemes import RESERVED_SCHEMES, CannotSign, SignedRequest, TextSecretScheme, schemes, signing_problem
from .claim import Claim, Target


class Signer:
    """Holds an endpoint's headers and keys, and signs its deliveries. It needs no URL."""

    def __init__(self, target: Target, secrets: EndpointSecrets, settings: Settings) -> None:
        self.mask = Mask(credentials(secrets.headers, secrets.userinfo, secrets.oauth))  # applied to replies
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

    def check_signable(self) -> None:
        if self._problem:
            kind = AttemptFailed if self._target.signing in schemes() else SchemeMissing
            raise kind(ErrorCode.SIGNING, self._problem)

    def signed_headers(
        self, claim: Claim, now: datetime, url: str = "", access_token: str | None = None, *, with_own: bool = True
    ) -> dict[str, str]:
        """Return the headers for the claim's body. Without `with_own`, the endpoint's own are left out."""
        if claim.payload is None:
            raise RuntimeError(f"{claim.message_id} has no payload")
        target, timestamp = self._target, int(now.timestamp())
        content_type = self._content_type if with_own else self._default_headers["Content-Type"]
        signed = SignedRequest(target.id, target.key_id, claim.message_id, timestamp, url, content_type, claim.payload)
        headers = {
            **(self._headers if with_own else self._default_headers),
            "webhook-id": claim.message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-event-type": claim.event_type,
        }
        if access_token and with_own:
            headers = overridden(headers, {"Authorization": f"Bearer {access_token}"})
        return self._with_signature(headers, signed, now)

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
