"""Validates an endpoint's `tls` field: a client certificate with its key, an extra trusted authority, or both."""

import os
import re
import ssl
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from ..errors import Faults, Invalid
from ..values.names import clean_text
from .urls import MASK

_EXPIRY_WARNING = timedelta(days=30)

_MAX_IDENTITY = 16_000  # `load_identity` writes it to a pipe, and a pipe holds this much on any system
_MAX_AUTHORITY = 64_000
_MAX_RSA_BITS = 4096  # a longer key would hold up a worker's other requests in each handshake
_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----((?:[^-]|-(?!----))*+)-----END \1-----")
# These blocks hold certificates in other formats, each with the command that converts it. A TRUSTED CERTIFICATE is not
# simply accepted, because its extra data can also say that the certificate must not be trusted.
_OTHER_FORMATS = {"TRUSTED CERTIFICATE": "openssl x509 -in FILE", "PKCS7": "openssl pkcs7 -print_certs -in FILE"}


class Tls(msgspec.Struct, frozen=True, cache_hash=True):
    """An endpoint's TLS settings, as PEM text. Endpoints can share a connection only if their settings are equal."""

    certificate: str | None = None  # followed by its chain
    key: str | None = None
    ca: str | None = None

    def without_identity(self) -> "Tls | None":
        """Return the settings without the client certificate, for a request to an origin other than the endpoint's."""
        return Tls(ca=self.ca) if self.ca else None

    def shown(self) -> dict[str, str | None]:
        """Return the parts that are not secret."""
        return {"certificate": self.certificate, "ca": self.ca}

    def __repr__(self) -> str:
        return "Tls(…)"


class Summary(NamedTuple):
    subject: str
    expires_at: datetime

    def needs_renewal(self, now: datetime) -> bool:
        return self.expires_at - now < _EXPIRY_WARNING


def summarize(pem: str | None) -> list[Summary]:
    return [_summary(one) for one in x509.load_pem_x509_certificates(pem.encode())] if pem else []


def clean_tls(given: Mapping[str, str | None] | None, stored: Tls | None, now: datetime, *, moved: bool) -> Tls | None:
    """Validate the `given` TLS settings of an endpoint, and return the value to store.

    If the key is left out or masked, the stored key is kept, unless the endpoint's URL has `moved` to another origin.
    Unchanged parts are not validated again, so an expired certificate does not prevent other edits to the endpoint.
    """
    stored, faults = stored or Tls(), Faults()
    certificate, key, ca = _parts(given or {})
    if key and not certificate:
        faults.add("tls.certificate", "is required with a key.")
    elif certificate and not key and not stored.key:
        faults.add("tls.key", "is required with a certificate.")
    elif certificate and not key and moved:
        faults.add("tls.key", "must be given again for a new host, or the certificate removed.")

    chain: list[x509.Certificate] = []
    with faults.collecting():
        chain = _certificates(certificate, "tls.certificate")
    identity = (stored.certificate, stored.key) if chain else (None, None)
    with faults.collecting():
        if faults.found:  # The key cannot be compared with a certificate, but it can be checked by itself.
            check_key(given or {})
        elif chain and (key or _pem(chain) != stored.certificate):
            identity = _identity(chain, key or stored.key or "", now)
    with faults.collecting():
        ca = _authorities(ca, stored.ca, now)
    faults.raise_any()
    return Tls(*identity, ca or None) if chain or ca else None


def check_key(given: Mapping[str, str | None]) -> None:
    """Validate the private key, which is slow. Call this before a transaction, so that `clean_tls` is quick in it."""
    if key := _parts(given)[1]:
        _load_key(key)


def load_identity(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """Load a client certificate and its key. `ssl` accepts only paths, so pipes keep the key from reaching a disk."""
    with piped(certificate) as certificate_path, piped(key) as key_path:
        context.load_cert_chain(certificate_path, key_path)


@contextmanager
def piped(text: str) -> Iterator[str]:
    """Yield a path from which a short text can be read once."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        os.set_blocking(writing, False)  # if the text does not fit, the write fails instead of hanging
        with open(writing, "wb") as stream:
            stream.write(text.encode())
        yield f"/dev/fd/{reading}"


def _parts(given: Mapping[str, str | None]) -> tuple[str, str, str]:
    certificate, key, ca = (
        clean_text(given.get(name) or "", f"tls.{name}", _MAX_AUTHORITY) for name in Tls.__struct_fields__
    )
    if key in ("", MASK):
        key = certificate if "PRIVATE KEY-----" in certificate else ""  # one file often holds both
    return certificate, key, ca


# Recently validated keys are remembered by their digests, so that no process keeps an erased tenant's key.
_VALIDATED: deque[bytes] = deque(maxlen=16)


def _load_key(key_text: str) -> PrivateKeyTypes:
    if re.search("ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED", key_text):
        raise Invalid("tls.key", "is encrypted. Remove its passphrase with `openssl pkey -in FILE`.")
    try:
        (block,) = _blocks(key_text, "PRIVATE KEY")
        # Validating a very long RSA key is slow, so the key is validated only after its length has been checked.
        key = serialization.load_pem_private_key(block, None, unsafe_skip_rsa_key_validation=True)
        public = key.public_key()
        if isinstance(public, RSAPublicKey) and not 2048 <= public.key_size <= _MAX_RSA_BITS:
            raise Invalid("tls.key", f"is an RSA key of {public.key_size:,} bits; it must have 2,048 to 4,096.")
        if (digest := sha256(block).digest()) not in _VALIDATED:
            serialization.load_pem_private_key(block, None)
            _VALIDATED.append(digest)
        return key
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Invalid("tls.key", "is not one whole private key in PEM, from -----BEGIN to -----END.") from None


def _identity(chain: list[x509.Certificate], key_text: str, now: datetime) -> tuple[str, str]:
    if len(_pem(chain)) > _MAX_IDENTITY:
        raise Invalid("tls.certificate", f"is longer than {_MAX_IDENTITY:,} characters with its chain.")
    key = _load_key(key_text)
    with _unreadable("tls.certificate"):
        own = next((one for one in chain if one.public_key() == key.public_key()), None)
    if own is None:
        raise Invalid("tls.key", "does not fit the certificate. Give the key that the certificate was made for.")
    _refuse_expired(own, "tls.certificate", now)
    if own.not_valid_before_utc > now + timedelta(minutes=5):
        raise Invalid("tls.certificate", f"is not valid before {own.not_valid_before_utc:%Y-%m-%d %H:%M} UTC.")
    certificate_pem = _pem([own, *(one for one in chain if one != own)])
    plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key_pem = key.private_bytes(*plain).decode()
    with _refused_by_openssl("tls.certificate"):
        load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), certificate_pem, key_pem)
    return certificate_pem, key_pem


def _authorities(text: str, stored: str | None, now: datetime) -> str:
    authorities = _certificates(text, "tls.ca")
    if authorities and _pem(authorities) != stored:
        _refuse_expired(max(authorities, key=lambda one: one.not_valid_after_utc), "tls.ca", now)
        with _refused_by_openssl("tls.ca"):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=_pem(authorities))
    return _pem(authorities)


def _certificates(text: str, field: str) -> list[x509.Certificate]:
    if not text:
        return []
    labels = [label for label, _ in _BLOCK.findall(text)]
    for label, command in _OTHER_FORMATS.items():
        if label in labels:
            raise Invalid(field, f"holds a {label} block. Convert it to a plain CERTIFICATE with `{command}`.")
    if labels and not any(label.endswith("CERTIFICATE") for label in labels):
        raise Invalid(field, f"holds the block {labels[0]}, but no whole CERTIFICATE.")
    with _unreadable(field):
        found = x509.load_pem_x509_certificates(b"".join(_blocks(text, "CERTIFICATE")))
        for one in found:
            _summary(one)  # this finds malformed fields, which cryptography parses only when they are read
    return found


def _blocks(text: str, kind: str) -> list[bytes]:
    """Return the PEM blocks of this kind, even if their lines were joined, indented or written with \\n."""
    blocks = []
    for label, content in _BLOCK.findall(text):
        if label.endswith(kind):
            encoded = re.sub(r"\\[rn]|\s", "", content)
            blocks.append(f"-----BEGIN {label}-----\n{encoded}\n-----END {label}-----\n".encode())
    return blocks


def _pem(certificates: list[x509.Certificate]) -> str:
    return "".join(one.public_bytes(serialization.Encoding.PEM).decode() for one in certificates)


def _summary(certificate: x509.Certificate) -> Summary:
    return Summary(certificate.subject.rfc4514_string() or "(no subject)", certificate.not_valid_after_utc)


def _refuse_expired(certificate: x509.Certificate, field: str, now: datetime) -> None:
    if certificate.not_valid_after_utc < now:
        raise Invalid(field, f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}. Get a new one.")


@contextmanager
def _unreadable(field: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise Invalid(field, "is not a whole certificate in PEM, from -----BEGIN CERTIFICATE to -----END.") from None


@contextmanager
def _refused_by_openssl(field: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise Invalid(field, "cannot be used for TLS. Have it issued again, with SHA-256 and a usual key.") from None
