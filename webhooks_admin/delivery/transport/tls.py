"""What a TLS connection trusts."""

import ssl
from pathlib import Path

import certifi


class _Handshake(ssl.SSLObject):
    """Notes on an error how far the handshake came. TLS 1.2 has one alert for "no cipher" and for "no certificate"."""

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            error.cipher_agreed = self.cipher() is not None  # type: ignore[attr-defined]
            raise


def new_context(ca_bundle: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certifi.where())
    context.load_default_certs()
    if ca_bundle:
        context.load_verify_locations(ca_bundle)
    # Set outright, because the default depends on the Python: 3.13 refuses an authority from `openssl req -x509`.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.sslobject_class = _Handshake
    return context
