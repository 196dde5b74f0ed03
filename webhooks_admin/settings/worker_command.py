"""Builds the shell command that starts a worker with the same settings as this process."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from .schema import DECLARATIONS, Settings
from .sources import FILE_SUFFIX, variable_of
from .values import bare, path


def worker_command(settings: Settings, config: str | Path | None, environ: Mapping[str, str] = os.environ) -> str:
    """Return a shell command that starts a worker, and that works from any directory.

    Secrets are not included. The command refers to them as `${NAME:?}`, so the shell stops if such a variable is unset.
    """
    config = config or environ.get("WEBHOOKS_CONFIG", "").strip()
    words = [_assignment("WEBHOOKS_CONFIG", Path(config).absolute())] if config else []
    for name, declaration in DECLARATIONS.items():
        variable, value = variable_of(name), getattr(settings, name)
        if file := bare(environ.get(variable + FILE_SUFFIX, "")):
            words.append(_assignment(variable + FILE_SUFFIX, path(file, name)))
        elif not bare(environ.get(variable, "")):
            if name == "data_dir" and value.is_relative_to(Path.cwd()):  # It may be a relative path.
                words.append(_assignment(variable, value))
        elif value and declaration.secret:
            words.append(f'{variable}="${{{variable}:?}}"')
        else:
            words.append(_assignment(variable, value if isinstance(value, Path) else environ[variable]))
    return " ".join([*words, shlex.quote(_consumer()), "webhooks_admin.worker.huey"])


def _assignment(variable: str, value: object) -> str:
    return f"{variable}={shlex.quote(str(value))}"


def _consumer() -> str:
    """Return the full path of `huey_consumer` if possible, because it may not be on the user's PATH."""
    return shutil.which("huey_consumer", path=sysconfig.get_path("scripts")) or "huey_consumer"
