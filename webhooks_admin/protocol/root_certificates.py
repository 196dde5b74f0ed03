"""Loads the trusted root certificates, or stores them in a directory from which OpenSSL reads only those it needs.

Loading all the usual roots into an `SSLContext` takes about 60 ms of CPU, and each client certificate needs a context
of its own. Pointing a context at a directory takes no time, but each file there must be named after a hash of its
certificate's subject. Only the `openssl rehash` command offers that hash, so this module computes it.
"""

import fcntl
import os
import re
import shutil
import ssl
import tempfile
import time
import weakref
from base64 import b64decode
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

import certifi

from .certificates import piped

_PREFIX = "webhooks-roots-"
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----([^-]+)-----END \1-----")
_UTF8_STRING, _VERSION = 0x0C, 0xA0  # DER tags
# The codec for each DER tag of a string type that OpenSSL normalises before it compares names.
_CODECS = {_UTF8_STRING: "utf-8", 28: "utf-32-be", 30: "utf-16-be", **dict.fromkeys((19, 20, 22, 26), "latin-1")}


def trusting_every_root(own_file: Path | None, own_pem: str | None) -> ssl.SSLContext:
    """Return a client's context that trusts certifi's roots, the system's roots, and any that are given."""
    context = ssl.create_default_context(cafile=certifi.where())
    context.load_default_certs()
    load_own_roots(context, own_file, own_pem)
    return context


def load_own_roots(context: ssl.SSLContext, own_file: Path | None, own_pem: str | None) -> None:
    """Load an installation's own roots, with the same effect whether they are given as a file or as its text."""
    if own_file:
        context.load_verify_locations(own_file)
    for block in certificates_in((own_pem or "").encode()):
        with piped(block) as path:  # `cadata` would skip a TRUSTED CERTIFICATE
            context.load_verify_locations(path)


def certificates_in(pem: bytes) -> list[str]:
    """Return the certificates' blocks, without any comments or private keys.

    Each keeps its label, because only under TRUSTED CERTIFICATE does OpenSSL read the marks that can distrust it.
    """
    return [block[0].decode("latin-1") + "\n" for block in _CERTIFICATE.finditer(pem)]


class RootDirectory:
    """A private temporary directory that holds the certificates of `pem`, for use as an `SSLContext`'s `capath`.

    Creating it raises `OSError` if no temporary directory is writable. It is deleted with this object, or at exit.
    """

    def __init__(self, pem: bytes) -> None:
        files: dict[str, dict[bytes, bytes]] = {}
        for block in _CERTIFICATE.finditer(pem):
            der = b64decode(block[2])
            files.setdefault(f"{subject_hash(der)}.0", {})[der] = block[0]
        self._names = set(files)
        try:
            directory = tempfile.mkdtemp(prefix=_PREFIX)
        except FileNotFoundError:  # a container with a read-only root usually still has /dev/shm
            directory = tempfile.mkdtemp(prefix=_PREFIX, dir="/dev/shm")
        _delete_abandoned(Path(directory).parent)
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        descriptor = os.open(directory, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd-tmpfiles and `_delete_abandoned` skip a locked directory
        # If the directory is deleted, another user could create one of the same name. The descriptor never leads there.
        self.path = by_descriptor if os.path.isdir(by_descriptor := f"/proc/self/fd/{descriptor}") else directory
        for name, blocks in files.items():
            Path(self.path, name).write_bytes(b"\n".join([*blocks.values(), b""]))

    def is_intact(self) -> bool:
        """Return False if something, such as a job that cleans /tmp, has deleted any of the files."""
        try:
            return self._names == set(os.listdir(self.path))
        except FileNotFoundError:
            return False


def _delete_abandoned(parent: Path) -> None:
    """Delete the directories that killed workers of this user left behind. A running worker holds a lock on its own."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(descriptor)
                # A directory that was created a moment ago may not be locked yet.
                if status.st_uid == os.geteuid() and status.st_mtime < time.time() - 60:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory)
            finally:
                os.close(descriptor)


def subject_hash(certificate: bytes) -> str:
    """Return what `openssl x509 -subject_hash` prints for a certificate in DER."""
    fields = _elements(_elements(_elements(certificate)[0][1])[0][1])
    _, subject = fields[5 if fields[0][0] == _VERSION else 4]
    canonical = b""
    for set_tag, attributes in _elements(subject):
        encoded = (_encode(tag, _canonical(attribute)) for tag, attribute in _elements(attributes))
        canonical += _encode(set_tag, b"".join(sorted(encoded)))
    return sha1(canonical, usedforsecurity=False).digest()[3::-1].hex()


def _canonical(attribute: bytes) -> bytes:
    """Rewrite one attribute of a name with its text in UTF-8, in lower case and with single spaces."""
    identifier, (tag, value) = _elements(attribute)
    if tag in _CODECS:
        tag, value = _UTF8_STRING, b" ".join(value.decode(_CODECS[tag], "replace").encode().lower().split())
    return _encode(*identifier) + _encode(tag, value)


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """Split consecutive DER elements into the tag and the content of each."""
    found, position = [], 0
    while position < len(der):
        tag, length, start = der[position], der[position + 1], position + 2
        if length > 0x80:
            length, start = int.from_bytes(der[start : start + length - 0x80]), start + length - 0x80
        position = start + length
        found.append((tag, der[start:position]))
    return found


def _encode(tag: int, content: bytes) -> bytes:
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8 or 1)
    return bytes([tag] if len(content) < 0x80 else [tag, 0x80 + len(length)]) + length + content
