"""What a TLS connection trusts, and which certificate it presents."""

import asyncio
import ssl
from collections import OrderedDict
from collections.abc import Container

import certifi

from ...protocol.certificates import Tls, load_identity
from ...settings import Settings
from . import failures

_KEPT = 256  # each holds the usual roots, which take about a megabyte


class _Handshake(ssl.SSLObject):
    """Notes on an error how far the handshake came. TLS 1.2 has one alert for "no cipher" and for "no certificate"."""

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            error.cipher_agreed = self.cipher() is not None  # type: ignore[attr-defined]
            raise


class Contexts:
    """One `SSLContext` for each `Tls` in use, and one for the endpoints that have none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Made now: it takes a while, and needs files that a busy worker may not be able to open.
        self._usual = _new_context(settings, Tls())
        self._own: OrderedDict[Tls, asyncio.Future[ssl.SSLContext]] = OrderedDict()

    async def get(self, tls: Tls | None) -> ssl.SSLContext:
        if tls is None:
            return self._usual
        if tls not in self._own:
            # On a thread, since reading the roots would hold up every other request.
            self._own[tls] = asyncio.get_running_loop().run_in_executor(None, _new_context, self._settings, tls)
            if len(self._own) > _KEPT:
                self._own.popitem(last=False)
        self._own.move_to_end(tls)
        try:
            return await asyncio.shield(self._own[tls])
        except OSError as error:
            self._own.pop(tls, None)
            if failures.is_our_shortage(error):
                raise failures.out_of_sockets() from None
            raise

    def keep_only(self, in_use: Container[Tls | None]) -> None:
        self._own = OrderedDict((tls, context) for tls, context in self._own.items() if tls in in_use)


def _new_context(settings: Settings, tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certifi.where())
    context.load_default_certs()
    if settings.ca_bundle or settings.adopted_authorities:
        context.load_verify_locations(settings.ca_bundle, cadata=settings.adopted_authorities)
    if tls.ca:
        context.load_verify_locations(cadata=tls.ca)
    if tls.certificate and tls.key:
        load_identity(context, tls.certificate, tls.key)
        context.post_handshake_auth = True  # for a server that asks only once it has seen the path
    # Set outright, because the default depends on the Python: 3.13 refuses an authority from `openssl req -x509`.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.sslobject_class = _Handshake
    return context
