"""Creates the data folder, and syncs and renames files so that the changes survive a power cut."""

import os
from pathlib import Path

from ...errors import Misconfigured


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misconfigured(f"Cannot create the folder {folder} ({error.strerror}); check data_dir.") from None


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def rename(file: Path, target: Path) -> None:
    file.rename(target)
    sync(target.parent)
