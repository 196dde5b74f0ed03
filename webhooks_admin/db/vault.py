"""Encrypts endpoints' secrets, URLs and templates, payloads, excerpts of replies, and the shared settings.

A random data key encrypts them with AES-256-GCM, and is itself stored wrapped by `secret_key`. So a wrong `secret_key`
shows at the start, and changing it rewrites one row.
"""

import hmac
import os
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_bytes, token_hex

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..errors import Misconfigured
from ..protocol.certificates import Tls
from ..protocol.oauth import OAuth
from ..settings import Settings
from ..settings.values import SHORTEST_SECRET
from .upkeep.files import sync

KEY_FILE = "secret_key"

_NONCE_BYTES = 12
_WRAPPED_BYTES = _NONCE_BYTES + 32 + 16  # the nonce, the data key and the tag
_DATA_KEY = "data key"
_SETTINGS = "settings"
_HEADER_BYTES = 1 + _NONCE_BYTES
_FASTEST, _NO_ZLIB_HEADER = 1, -zlib.MAX_WBITS


class EndpointSecrets(msgspec.Struct, omit_defaults=True):
    """What an endpoint's `sealed` column holds. Its `tls` and `oauth` columns repeat the parts that may be shown."""

    key: bytes
    previous_key: bytes | None = None
    userinfo: str = ""
    headers: dict[str, str] = {}
    tls: Tls | None = None
    oauth: OAuth | None = None

    def __repr__(self) -> str:
        return "EndpointSecrets(…)"


class Vault:
    """Seals and unseals with one installation's data key."""

    def __init__(self, secret_key: str, wrapped_key: bytes | None = None) -> None:
        """Without `wrapped_key`, a vault with a new data key."""
        self._secret_key = secret_key
        self._data_key = token_bytes(32) if wrapped_key is None else _unwrap(secret_key, wrapped_key)
        self._cipher = AESGCM(self._data_key)
        self._content_ciphers: dict[int, AESGCM] = {}

    def wrapped(self, *secret_keys: str) -> bytes:
        """The data key, so that any one of these opens it."""
        return b"".join(_encrypt(_wrapper(secret_key), self._data_key, _DATA_KEY) for secret_key in secret_keys)

    def derive(self, purpose: str) -> str:
        """A key for something else, such as signing cookies."""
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
        """Returns a byte that chooses a key, the nonce, and the ciphertext. Nothing is stored as nothing.

        Random nonces are safe for 2**32 values under one key, which a busy installation would pass within weeks. So the
        values are spread over 256 keys that are derived from the data key.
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
        # For a small payload, clearing zlib's usual tables would take longer than compressing it.
        packer = zlib.compressobj(_FASTEST, wbits=_NO_ZLIB_HEADER, memLevel=4 if len(payload) < 8192 else 8)
        return self.encrypt(packer.compress(payload) + packer.flush())

    def decrypt_payload(self, stored: bytes) -> bytes:
        return zlib.decompress(self.decrypt(stored), _NO_ZLIB_HEADER)

    def _content_cipher(self, number: int) -> AESGCM:
        if (cipher := self._content_ciphers.get(number)) is None:
            cipher = self._content_ciphers[number] = AESGCM(hmac.digest(self._data_key, b"key %d" % number, "sha256"))
        return cipher


def read_secret_key(settings: Settings, *, generate: bool = False) -> str:
    """The setting, or else the key in `data_dir`."""
    if settings.secret_key:
        return settings.secret_key
    file = settings.data_dir / KEY_FILE
    if generate and not os.path.exists(file):
        write_key_file(file, new_secret_key())
    try:
        secret_key = os.fsdecode(file.read_bytes()).strip()
    except OSError as error:
        raise _unusable(file, error.strerror) from None
    if len(secret_key) < SHORTEST_SECRET:
        raise _unusable(file, f"it holds fewer than {SHORTEST_SECRET} characters")
    return secret_key


def new_secret_key() -> str:
    return token_hex(32)


def write_key_file(file: Path, secret_key: str, *, replace: bool = False) -> None:
    """The file appears whole and survives a power cut. Without `replace`, the first of racing writers wins."""
    try:
        handle, draft = tempfile.mkstemp(prefix=f".{file.name}-", dir=file.parent)
        try:
            with open(handle, "wb") as stream:
                stream.write(os.fsencode(f"{secret_key}\n"))
            # So that a command run by root leaves a file that the service can read.
            if replace:
                os.chown(draft, file.stat().st_uid, -1)
            sync(Path(draft))
            with suppress(FileExistsError):
                (os.replace if replace else os.link)(draft, file)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync(file.parent)
    except OSError as error:
        raise _unusable(file, error.strerror) from None


def _unusable(file: Path, cause: str | None) -> Misconfigured:
    return Misconfigured(f"Cannot use the key file {file} ({cause}); restore it or set secret_key.")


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
