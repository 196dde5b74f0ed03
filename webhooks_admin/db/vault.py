"""Encrypts stored data: endpoints' secrets, URLs and templates, payloads, reply excerpts and the shared settings.

The data is encrypted with AES-256-GCM under a random data key. The data key is stored in the database, itself encrypted
("wrapped") with `secret_key`. A wrong `secret_key` is therefore detected at startup, and changing `secret_key` rewrites
only one row.
"""

import hmac
import os
from collections.abc import Mapping
from contextlib import suppress
from secrets import token_bytes

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from isal import isal_zlib

from ..errors import Misconfigured
from ..protocol.certificates import Tls
from ..protocol.oauth import OAuth

_NONCE_BYTES = 12
_WRAPPED_BYTES = _NONCE_BYTES + 32 + 16  # the nonce, the data key and the tag
_DATA_KEY = "data key"
_SETTINGS = "settings"
_HEADER_BYTES = 1 + _NONCE_BYTES
_FASTEST, _NO_ZLIB_HEADER = 1, -isal_zlib.MAX_WBITS


class EndpointSecrets(msgspec.Struct, omit_defaults=True):
    """An endpoint's secret values, which are stored encrypted in its `sealed` column.

    The endpoint's `tls` and `oauth` columns repeat the parts of these two fields that may be shown.
    """

    key: bytes
    previous_key: bytes | None = None
    userinfo: str = ""
    headers: dict[str, str] = {}
    tls: Tls | None = None
    oauth: OAuth | None = None

    def __repr__(self) -> str:
        return "EndpointSecrets(…)"


class Vault:
    """Encrypts and decrypts with one installation's data key.

    `seal` and `unseal` bind the ciphertext to an endpoint's id, so that it cannot be decrypted as another endpoint's.
    """

    def __init__(self, secret_key: str, wrapped_key: bytes | None = None) -> None:
        """Decrypt the data key in `wrapped_key` with `secret_key`, or generate a new data key if there is none."""
        self._secret_key = secret_key
        self._data_key = token_bytes(32) if wrapped_key is None else _unwrap(secret_key, wrapped_key)
        self._cipher = AESGCM(self._data_key)
        self._content_ciphers: dict[int, AESGCM] = {}

    def wrapped(self, *secret_keys: str) -> bytes:
        """Return the data key encrypted for storage, in a form that any one of the given secret keys can decrypt."""
        return b"".join(_encrypt(_wrapper(secret_key), self._data_key, _DATA_KEY) for secret_key in secret_keys)

    def derive(self, purpose: str) -> str:
        """Derive a separate key from `secret_key` for another purpose, such as signing cookies."""
        return _derive(self._secret_key, purpose).hex()

    def seal(self, endpoint_id: str, secrets: EndpointSecrets) -> bytes:
        return _encrypt(self._cipher, msgspec.json.encode(secrets), endpoint_id)

    def unseal(self, endpoint_id: str, sealed: bytes) -> EndpointSecrets:
        return msgspec.json.decode(_decrypt(self._cipher, sealed, endpoint_id), type=EndpointSecrets)

    def seal_settings(self, texts: Mapping[str, str]) -> bytes:
        return _encrypt(self._cipher, msgspec.json.encode(texts), _SETTINGS)

    def unseal_settings(self, sealed: bytes) -> dict[str, str]:
        return msgspec.json.decode(_decrypt(self._cipher, sealed, _SETTINGS), type=dict[str, str])

    def encrypt(self, plain: bytes) -> bytes:
        """Encrypt a value, and return a key number (one byte), the nonce and the ciphertext. Empty input stays empty.

        Random nonces are safe for only 2**32 values under one key, which a busy installation would exceed within weeks.
        So each value is encrypted with a random one of 256 keys that are derived from the data key.
        """
        if not plain:
            return b""
        header = token_bytes(_HEADER_BYTES)
        return header + self._content_cipher(header[0]).encrypt(header[1:], plain, None)

    def decrypt(self, stored: bytes) -> bytes:
        if not stored:
            return b""
        return self._content_cipher(stored[0]).decrypt(stored[1:_HEADER_BYTES], stored[_HEADER_BYTES:], None)

    def encrypt_text(self, text: str) -> bytes:
        return self.encrypt(text.encode())

    def decrypt_text(self, stored: bytes) -> str:
        return self.decrypt(stored).decode()

    def encrypt_payload(self, payload: bytes) -> bytes:
        # ISA-L writes the same format as zlib, at the same size and in a quarter of the time.
        return self.encrypt(isal_zlib.compress(payload, _FASTEST, _NO_ZLIB_HEADER))

    def decrypt_payload(self, stored: bytes) -> bytes:
        return isal_zlib.decompress(self.decrypt(stored), _NO_ZLIB_HEADER)

    def _content_cipher(self, number: int) -> AESGCM:
        if (cipher := self._content_ciphers.get(number)) is None:
            cipher = self._content_ciphers[number] = AESGCM(hmac.digest(self._data_key, b"key %d" % number, "sha256"))
        return cipher


def _unwrap(secret_key: str, wrapped_key: bytes) -> bytes:
    for start in range(0, len(wrapped_key), _WRAPPED_BYTES):
        with suppress(InvalidTag):
            return _decrypt(_wrapper(secret_key), wrapped_key[start : start + _WRAPPED_BYTES], _DATA_KEY)
    raise Misconfigured(
        "The secret_key is not the one that this database's secrets are encrypted with; "
        "put the right one back, and change it only with `webhooks-admin rekey`."
    )


def _derive(secret_key: str, purpose: str) -> bytes:
    return hmac.digest(os.fsencode(secret_key), f"webhooks-admin {purpose}".encode(), "sha256")


def _wrapper(secret_key: str) -> AESGCM:
    return AESGCM(_derive(secret_key, _DATA_KEY))


def _encrypt(cipher: AESGCM, plain: bytes, owner: str) -> bytes:
    nonce = token_bytes(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, owner.encode())


def _decrypt(cipher: AESGCM, sealed: bytes, owner: str) -> bytes:
    return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], owner.encode())
