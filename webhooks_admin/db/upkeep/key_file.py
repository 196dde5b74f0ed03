"""Reads and writes the file in `data_dir` that holds the secret key when the `secret_key` setting is not given."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from ...errors import Misconfigured
from ...settings import Settings
from ...settings.values import SHORTEST_SECRET
from .files import sync

KEY_FILE = "secret_key"


def read_secret_key(settings: Settings, *, generate: bool = False) -> str:
    """Return the `secret_key` setting or, if that is not set, the key from the key file in `data_dir`.

    With `generate`, a missing key file is created with a new random key.
    """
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
    """Write the key file atomically and durably. Without `replace`, an existing file is left as it is."""
    try:
        handle, draft = tempfile.mkstemp(prefix=f".{file.name}-", dir=file.parent)
        try:
            with open(handle, "wb") as stream:
                stream.write(os.fsencode(f"{secret_key}\n"))
            # The file keeps its owner, so that the service can still read it after root has replaced it.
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
