"""The code that an installation runs: this checkout's, or an earlier commit's, taken from the checkout's history."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tests.support.installation import CHECKOUT

from .errors import InvalidRun

LAST_RELEASE = "c68f9dd"
_FOLDERS = ("webhooks_admin", "migrations", "templates", "static")


class Release(NamedTuple):
    name: str
    environment: Mapping[str, str]  # makes the programs of this virtual environment run that code


THIS_CODE = Release("this code", {})


def earlier_release(commit: str, directory: Path) -> Release:
    """Unpacks the commit under `directory`. It runs with the libraries that are installed for this code."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit, *_FOLDERS], capture_output=True)
    if archive.returncode:
        raise InvalidRun(
            f"The commit {commit} cannot be read from the git history of {CHECKOUT}, so there is nothing to compare "
            "with. Use a clone with its whole history; `git fetch --unshallow` completes a shallow one. "
            f"Git said: {archive.stderr.decode().strip()}"
        )
    folder = directory / "releases" / commit
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    release = Release(commit, {"PYTHONPATH": str(folder)})
    where = [sys.executable, "-c", "import webhooks_admin; print(webhooks_admin.__file__)"]
    imported = subprocess.check_output(where, cwd=directory, env={**os.environ, **release.environment}, text=True)
    if not Path(imported.strip()).is_relative_to(folder):
        raise InvalidRun(f"Python imports {imported.strip()} instead of the code of {commit}.")
    return release
