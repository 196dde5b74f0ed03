"""Defines the built-in signing schemes, and loads plugins from the entry point group `webhooks_admin.signing`."""

import binascii
import logging
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from importlib.metadata import entry_points
from secrets import token_bytes, token_hex

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from ..errors import Invalid

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "webhooks_admin.signing"


class CannotSign(Exception):
    """A scheme raises this when it cannot sign a request. The message is shown to the operator."""


@dataclass(slots=True)
class SignedRequest:
    """The parts of a request that a signing scheme can include in its signature."""

    endpoint_id: str
    key_id: str | None
    message_id: str
    timestamp: int
    url: str
    content_type: str
    body: bytes


class Scheme:
    """The base class of signing schemes. Its defaults suit a shared `whsec_` secret, so most override only `sign`."""

    def new_key(self) -> bytes:
        return token_bytes(32)

    def import_key(self, secret: str) -> bytes:
        """Return the key in a secret that the user supplied, or raise `Invalid` if the secret is malformed."""
        secret = secret.strip()
        if not secret.startswith("whsec_"):
            raise Invalid("secret", "must be whsec_ followed by base64.")
        try:
            encoded = secret.removeprefix("whsec_").rstrip("=")
            key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except (binascii.Error, ValueError):
            raise Invalid("secret", "is not base64 (letters, digits, + and /) after whsec_.") from None
        if not 16 <= len(key) <= 75:  # the longest that Svix allows
            raise Invalid("secret", f"holds {len(key)} bytes; it must hold 16 to 75.")
        return key

    def reveal(self, key: bytes) -> dict[str, str]:
        """Return what the receiver needs to verify signatures, under the name `secret` or `public_key`."""
        return {"secret": f"whsec_{_base64(key)}"}

    def problem(self, key_id: str | None) -> str | None:
        """Return the reason why requests of an endpoint with this `key_id` cannot be signed, or None if they can."""
        return None

    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        """Return the headers to add. `keys` holds the current key, then the previous key during a rotation's grace."""
        raise NotImplementedError


class Standard(Scheme):
    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        content = f"{request.message_id}.{request.timestamp}.".encode() + request.body
        return {"webhook-signature": " ".join([f"v1,{_hmac(key, content)}" for key in keys])}


class Ed25519(Scheme):
    def import_key(self, secret: str) -> bytes:
        raise Invalid("secret", "cannot be given for ed25519, whose key pair is generated here.")

    def reveal(self, key: bytes) -> dict[str, str]:
        return {"public_key": f"whpk_{_base64(_private_key(key).public_key().public_bytes_raw())}"}

    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        digest = self.digest(request)
        signatures = (_base64(_private_key(key).sign(digest)) for key in keys)
        return {"webhook-signature": " ".join(f"v2a,{signature}" for signature in signatures)}

    @staticmethod
    def digest(request: SignedRequest) -> bytes:
        prefix = f"{request.endpoint_id}.{request.message_id}.{request.timestamp}."
        return sha256(prefix.encode() + request.body).digest()


class Rfc9421(Scheme):
    """HTTP Message Signatures. No library is used, because they refuse URLs that must be sent, such as `?ids[]=1`."""

    def problem(self, key_id: str | None) -> str | None:
        return None if key_id else "The rfc9421 scheme needs a key_id. Set one on the endpoint."

    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        covered = {
            "@method": "POST",
            "@target-uri": request.url,
            "content-type": request.content_type,
            "content-digest": f"sha-256=:{_base64(sha256(request.body).digest())}:",
            "webhook-id": request.message_id,
        }
        names = " ".join(f'"{name}"' for name in covered)
        key_id = re.sub(r'(["\\])', r"\\\1", request.key_id or "")
        parameters = f'({names});created={request.timestamp};keyid="{key_id}";alg="hmac-sha256";tag="webhook"'
        base = "\n".join(f'"{name}": {value}' for name, value in {**covered, "@signature-params": parameters}.items())
        return {
            "content-digest": covered["content-digest"],
            "signature-input": f"webhook={parameters}",
            # Verifiers reject two signatures under one key id, so the old key signs alone until its grace ends.
            "signature": f"webhook=:{_hmac(keys[-1], base.encode())}:",
        }


class Svix(Standard):
    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        signature = super().sign(request, keys)["webhook-signature"]
        return {
            "webhook-signature": signature,
            "svix-id": request.message_id,
            "svix-timestamp": str(request.timestamp),
            "svix-signature": signature,
        }


class TextSecretScheme(Scheme):
    """A scheme that uses the secret's text as its key and adds one header, which `signature_header` can rename."""

    header: str

    def new_key(self) -> bytes:
        return token_hex(32).encode()

    def import_key(self, secret: str) -> bytes:
        if not 8 <= len(secret) <= 256:
            raise Invalid("secret", f"has {len(secret):,} characters; it must have 8 to 256.")
        try:
            return secret.encode()
        except UnicodeEncodeError:
            raise Invalid("secret", "holds a broken character.") from None

    def reveal(self, key: bytes) -> dict[str, str]:
        return {"secret": key.decode(errors="replace")}


class GitHub(TextSecretScheme):
    header = "X-Hub-Signature-256"

    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        # The header can hold only one signature, so the old key signs alone until its grace ends.
        return {self.header: f"sha256={_digest(keys[-1], request.body).hex()}"}


class Stripe(TextSecretScheme):
    header = "Stripe-Signature"

    def sign(self, request: SignedRequest, keys: Sequence[bytes]) -> dict[str, str]:
        content = f"{request.timestamp}.".encode() + request.body
        return {self.header: ",".join([f"t={request.timestamp}", *(f"v1={_digest(k, content).hex()}" for k in keys)])}


RESERVED_SCHEMES = {"standard": Standard(), "ed25519": Ed25519(), "rfc9421": Rfc9421()}
# A plugin with one of these names replaces the built-in scheme, because endpoints may rely on the plugin.
_REPLACEABLE_SCHEMES = {"svix": Svix(), "github": GitHub(), "stripe": Stripe()}


@cache
def schemes() -> dict[str, Scheme]:
    """Return all schemes by name. A plugin that cannot be loaded is left out, so that only its own endpoints fail."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    # A plugin that fails to load still takes its name, because the built-in scheme would sign differently.
    taken = {entry.name.lower() for entry in entries}
    found = RESERVED_SCHEMES | {name: scheme for name, scheme in _REPLACEABLE_SCHEMES.items() if name not in taken}
    for entry in entries:
        try:
            if entry.name.lower() in map(str.lower, found):
                raise ValueError("another scheme has this name")
            if not isinstance(scheme := entry.load()(), Scheme):
                raise TypeError("it is not a subclass of webhooks_admin.signing.Scheme")
            found[entry.name] = scheme
        except (Exception, SystemExit):
            log.exception("The signing scheme %s (%s) cannot be loaded.", entry.name, entry.value)
    return found


def share_a_secret(one: str, other: str) -> bool:
    """Return whether an endpoint keeps its secret when it changes from one of these schemes to the other."""
    return all(type(schemes().get(name)) in (Standard, Svix, Rfc9421) for name in (one, other))


def signature_headers(name: str, renamed: str | None) -> list[str]:
    """Return the names of the headers that a scheme adds, or nothing for a plugin whose headers are unknown."""
    scheme = schemes().get(name)
    if isinstance(scheme, TextSecretScheme):
        return [renamed or scheme.header]
    if scheme is None or scheme is not (RESERVED_SCHEMES | _REPLACEABLE_SCHEMES).get(name):
        return []
    return list(scheme.sign(SignedRequest("", None, "", 0, "", "", b""), [bytes(32)]))


def signing_problem(name: str, key_id: str | None) -> str | None:
    if name not in schemes():
        return (
            f"The signing scheme {name} is not installed, or the log says why it failed to load. "
            "Install it, or choose another for the endpoint."
        )
    return schemes()[name].problem(key_id)


def forget_keys() -> None:
    """Empty the caches of keys when a tenant is erased. The caches do not record which tenant a key belongs to."""
    _private_key.cache_clear()
    _keyed.cache_clear()


_private_key = lru_cache(4096)(Ed25519PrivateKey.from_private_bytes)


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _hmac(key: bytes, content: bytes) -> str:
    return _base64(_digest(key, content))


def _digest(key: bytes, content: bytes) -> bytes:
    mac = _keyed(key).copy()
    mac.update(content)
    return mac.finalize()


@lru_cache(20_000)
def _keyed(key: bytes) -> HMAC:
    """Return a cached HMAC for the key, to be copied. Setting one up costs more than signing a small payload."""
    return HMAC(key, SHA256())
