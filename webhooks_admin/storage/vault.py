"""Encrypts endpoints' secrets.

A random data key encrypts them (AES-256-GCM, bound to the endpoint's id) and is stored wrapped by `secret_key`. So a
wrong `secret_key` shows at the start, and changing it rewrites one row.
"""

import hmac
import os
import tempfile
from contextlib import suppress
from secrets import token_bytes, token_hex

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..errors import Misconfigured
from ..settings import Settings

_NONCE_BYTES = 12
_DATA_KEY = "data key"


class EndpointSecrets(msgspec.Struct):
    key: bytes
    previous_key: bytes | None = None
    userinfo: str = ""
    headers: dict[str, str] = {}

    def __repr__(self) -> str:
        return "EndpointSecrets(…)"


class Vault:
    def __init__(self, secret_key: str, wrapped_key: bytes | None = None) -> None:
        """Without `wrapped_key`, a vault with a new data key."""
        self._secret_key = secret_key
        try:
            self._data_key = _decrypt(_wrapper(secret_key), wrapped_key, _DATA_KEY) if wrapped_key else token_bytes(32)
        except InvalidTag:
            raise Misconfigured(
                "The secret_key is not the one that this database's secrets are encrypted with; "
                "put the right one back, and change it only with `webhooks-admin rekey`."
            ) from None
        self._cipher = AESGCM(self._data_key)

    def wrapped(self, secret_key: str) -> bytes:
        return _encrypt(_wrapper(secret_key), self._data_key, _DATA_KEY)

    def derive(self, purpose: str) -> str:
        """A key for something else, such as signing cookies."""
        return _derive(self._secret_key, purpose).hex()

    def seal(self, endpoint_id: str, secrets: EndpointSecrets) -> bytes:
        return _encrypt(self._cipher, msgspec.json.encode(secrets), endpoint_id)

    def unseal(self, endpoint_id: str, sealed: bytes) -> EndpointSecrets:
        return msgspec.json.decode(_decrypt(self._cipher, sealed, endpoint_id), type=EndpointSecrets)


def read_secret_key(settings: Settings, *, generate: bool = False) -> str:
    """The setting, or else the key in `data_dir`."""
    if settings.secret_key:
        return settings.secret_key
    file = settings.data_dir / "secret_key"
    try:
        if generate and not file.exists():
            # Linked into place whole, so that of two racing processes both end with the same key.
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
                print(token_hex(32), file=draft, flush=True)
                os.fsync(draft.fileno())
                os.link(draft.name, file)
        return file.read_text().strip()
    except OSError as error:
        raise Misconfigured(
            f"Cannot use the key file {file} ({error.strerror}); restore it or set secret_key."
        ) from None


def _derive(secret_key: str, purpose: str) -> bytes:
    return hmac.digest(os.fsencode(secret_key), f"webhooks-admin {purpose}".encode(), "sha256")


def _wrapper(secret_key: str) -> AESGCM:
    return AESGCM(_derive(secret_key, _DATA_KEY))


def _encrypt(cipher: AESGCM, plain: bytes, owner: str) -> bytes:
    nonce = token_bytes(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, owner.encode())


def _decrypt(cipher: AESGCM, sealed: bytes, owner: str) -> bytes:
    return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], owner.encode())
