"""Finds the templates, static files and migrations."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent


def folder(name: Literal["templates", "static", "migrations"]) -> Path:
    """Return the path of a resource folder: inside the package when installed, or beside it in a source checkout."""
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
