"""Verifies a request's signature for the `listen` command, using this service's own signing schemes."""

import contextlib
import re
from base64 import b64decode
from hmac import compare_digest

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ...errors import Invalid
from ...signing.schemes import Ed25519, GitHub, Rfc9421, SignedRequest, Standard, Stripe
from ...values.ids import clean_id
from .local_receiver import Incoming

TOLERANCE = 300  # seconds

_KEY_ID = re.compile(r';keyid="((?:[^"\\]|\\.)*)"')


class Verifier:
    """Verifies that requests were signed with one endpoint's secret, in any of the built-in signing schemes."""

    def __init__(self, secret: str, endpoint_id: str | None = None) -> None:
        """`secret` may also be a `whpk_` public key. That needs `endpoint_id`, because ed25519 signatures cover it."""
        self._endpoint_id = clean_id(endpoint_id or "")
        self._key: bytes | Ed25519PublicKey | None = None
        self._text_keys: set[bytes] = set()
        if not secret.strip().startswith("whpk_"):
            # White space around a `github` or `stripe` secret may be part of the secret or an accident of pasting, so
            # both forms are tried.
            for text in (secret, secret.strip()):
                with contextlib.suppress(Invalid):
                    self._text_keys.add(GitHub().import_key(text))
            try:
                self._key = Standard().import_key(secret)
            except Invalid:
                if not self._text_keys:
                    raise Invalid("secret", "must be a whsec_ secret, or a text of 8 to 256 characters.") from None
            return
        secret = secret.strip()
        if not self._endpoint_id:
            raise Invalid("--endpoint", "must be the endpoint's id, because ed25519 signatures cover it.")
        try:
            self._key = Ed25519PublicKey.from_public_bytes(b64decode(secret.removeprefix("whpk_") + "=="))
        except ValueError:
            raise Invalid("secret", "is not a whole whpk_ public key.") from None

    def problem(self, incoming: Incoming, now: float) -> str | None:
        """Return the reason for rejecting the request, or None if its signature and timestamp are valid."""
        headers = incoming.headers
        if "webhook-id" not in headers or not re.fullmatch(r"[0-9]{1,12}", headers.get("webhook-timestamp", "")):
            return "it lacks webhook-id or webhook-timestamp"
        key_id = _KEY_ID.search(headers.get("signature-input", ""))
        request = SignedRequest(
            endpoint_id=self._endpoint_id,
            key_id=re.sub(r"\\(.)", r"\1", key_id[1]) if key_id else None,
            message_id=headers["webhook-id"],
            timestamp=int(headers["webhook-timestamp"]),
            url=f"http://{headers.get('host')}{incoming.target}",
            content_type=headers.get("content-type", ""),
            body=incoming.body,
        )
        if not self._is_signed(request, incoming):
            return "no signature matches this secret"
        if abs(now - request.timestamp) > TOLERANCE:
            return "its timestamp is more than five minutes off"
        return None

    def _is_signed(self, request: SignedRequest, incoming: Incoming) -> bool:
        if any(_signed_with_text(request, incoming, key) for key in self._text_keys):
            return True
        if self._key is None:
            return False
        # During the grace period of a key rotation, the header has two signatures.
        signatures = incoming.headers.get("webhook-signature", "").split()
        if isinstance(self._key, Ed25519PublicKey):
            for signature in signatures:
                with contextlib.suppress(InvalidSignature, ValueError):
                    self._key.verify(b64decode(signature.removeprefix("v2a,")), Ed25519.digest(request))
                    return True
            return False
        if request.key_id is not None:
            expected = Rfc9421().sign(request, [self._key])
            return all(_same(value, incoming.headers.get(name, "")) for name, value in expected.items())
        expected_signature = Standard().sign(request, [self._key])["webhook-signature"]
        return any(_same(expected_signature, signature) for signature in signatures)


def _signed_with_text(request: SignedRequest, incoming: Incoming, key: bytes) -> bool:
    """Check for a `github` or `stripe` signature. All headers are tried, because an endpoint can rename the header."""
    for scheme in (GitHub(), Stripe()):
        expected_signature = scheme.sign(request, [key])[scheme.header].split(",")
        for value in incoming.headers.values():
            if all(any(_same(part, received) for received in value.split(",")) for part in expected_signature):
                return True
    return False


def _same(expected_signature: str, received: str) -> bool:
    return compare_digest(expected_signature.encode(), received.encode())
