"""Builds the `SSLContext` objects that decide which authorities a connection trusts and which certificate it shows."""

import asyncio
import logging
import os
import ssl
import threading
from collections import OrderedDict
from collections.abc import Container
from pathlib import Path

import certifi

from ...protocol.certificates import Tls, load_identity
from ...protocol.root_certificates import RootDirectory, trusting_every_root
from ...settings import Settings
from . import failures
from .progress import Progress
from .shared_tasks import SharedTasks

log = logging.getLogger(__name__)

_KEPT = 256  # a context is needed only to open a connection, and one that has loaded every root takes a megabyte
_BUILT_AT_ONCE = 4


class _Handshake(ssl.SSLObject):
    """Records on a handshake's error whether a cipher had been agreed.

    TLS 1.2 uses the same alert for "no common cipher" and for "no client certificate", and this tells them apart.
    """

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            error.cipher_agreed = self.cipher() is not None  # type: ignore[attr-defined]
            raise


class Contexts:
    """Provides one `SSLContext` for all endpoints without `tls` settings, and one for each distinct `Tls` value.

    Every context trusts certifi's roots, the system's roots and `ca_bundle`.
    """

    def __init__(self, settings: Settings) -> None:
        system = ssl.get_default_verify_paths()
        self._system_directory = os.environ.get(system.openssl_capath_env, system.openssl_capath)
        self._root_files = [Path(file) for file in (certifi.where(), system.cafile, settings.ca_bundle) if file]
        self._settings = settings
        self._root_directory: RootDirectory | None = None
        self._root_directory_lock = threading.Lock()
        self._has_warned = False
        # This context is built at once, because a busy worker may have no file descriptor left to read the roots with.
        self._default = _configured(self._with_every_root(), Tls())
        self._own: OrderedDict[Tls, ssl.SSLContext] = OrderedDict()
        self._builds = SharedTasks(self._build_and_keep, _BUILT_AT_ONCE)

    async def get(self, tls: Tls | None, progress: Progress) -> ssl.SSLContext:
        """Return the context for `tls`. The request's deadline is paused while a thread builds a new context."""
        if tls is None:
            return self._default
        if tls in self._own:
            self._own.move_to_end(tls)
            return self._own[tls]
        building = await self._builds.start(tls, progress)
        try:
            with progress.preparing():
                return await building
        except OSError as error:
            if failures.is_local_shortage(error):
                raise failures.out_of_sockets() from None
            raise

    def discard(self, tls: Tls) -> None:
        self._own.pop(tls, None)

    def keep_only(self, in_use: Container[Tls | None]) -> None:
        self._own = OrderedDict((tls, context) for tls, context in self._own.items() if tls in in_use)

    async def _build_and_keep(self, tls: Tls) -> ssl.SSLContext:
        context = self._own.get(tls) or await asyncio.to_thread(lambda: _configured(self._with_roots_on_demand(), tls))
        self._own[tls] = context
        if len(self._own) > _KEPT:
            self._own.popitem(last=False)
        return context

    def _with_every_root(self) -> ssl.SSLContext:
        return trusting_every_root(self._settings.ca_bundle, self._settings.adopted_authorities)

    def _with_roots_on_demand(self) -> ssl.SSLContext:
        """Return a context that trusts the same roots as `_with_every_root`, but reads each root on demand."""
        if not (roots := self._directory_of_roots()):
            return self._with_every_root()
        context = ssl.create_default_context(capath=roots.path)
        if self._system_directory:
            context.load_verify_locations(capath=self._system_directory)
        context.roots = roots  # type: ignore[attr-defined]  # the directory must exist for as long as the context does
        return context

    def _directory_of_roots(self) -> RootDirectory | None:
        with self._root_directory_lock:
            if not (self._root_directory and self._root_directory.is_intact()):
                adopted = (self._settings.adopted_authorities or "").encode()
                try:
                    self._root_directory = RootDirectory(b"\n".join([*map(Path.read_bytes, self._root_files), adopted]))
                except (OSError, ValueError, IndexError) as error:
                    if not self._has_warned:
                        advice = "Each endpoint with tls settings costs much more CPU. Is TMPDIR writable?"
                        log.warning("The trusted roots cannot be copied to a directory (%s). %s", error, advice)
                    self._root_directory, self._has_warned = None, True
            return self._root_directory


def _configured(context: ssl.SSLContext, tls: Tls) -> ssl.SSLContext:
    if tls.ca:
        context.load_verify_locations(cadata=tls.ca)
    if tls.certificate and tls.key:
        load_identity(context, tls.certificate, tls.key)
        context.post_handshake_auth = True  # some servers ask for the certificate only once they have seen the path
    # The default flags depend on the Python version: 3.13 refuses an authority made with `openssl req -x509`.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.sslobject_class = _Handshake
    return context
