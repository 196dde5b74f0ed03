"""Loads and validates one process's settings. The environment overrides the ini file, which overrides the defaults."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import Invalid, Misconfigured
from . import mistakes
from .schema import DECLARATIONS, Settings
from .sources import FILE_SUFFIX, Sections, Written, read_file, variable_of, written_values
from .values import PLACEHOLDER

# PasteDeploy keeps an inline comment as part of the value. It is removed, so that all processes read the same value.
_COMMENT = re.compile(r"(?<=\s)[#;].*")
_UNEXPANDED_IN_A_FILE = re.compile(r"\$\{\w+\}")


def load_settings(config: str | Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """Load the settings from the environment and an ini file: `config`, or else the file in WEBHOOKS_CONFIG, if any."""
    sections = read_file(config, environ)
    return _parse(sections.get("app:main", {}), environ, sections)


def parse_settings(
    section: Mapping[str, str], environ: Mapping[str, str] = os.environ, *, read_from: str | None = None
) -> Settings:
    """Load the settings from the environment and the entries of an `[app:main]` section that has already been read.

    If PasteDeploy read the section, `read_from` names its file, and that whole file is checked for mistakes too.
    """
    sections: Sections = {}
    if read_from:
        section = {key: _COMMENT.sub("", value) for key, value in section.items()}
        with contextlib.suppress(Misconfigured):  # PasteDeploy accepts some files that `read_file` does not.
            sections = read_file(read_from, environ)
    return _parse(section, environ, sections)


def _parse(section: Mapping[str, str], environ: Mapping[str, str], sections: Sections) -> Settings:
    written = written_values(section, environ)
    found = [
        *mistakes.in_names(section),
        *mistakes.in_file(sections, has_includes="includes" in written),
        *mistakes.in_environment(environ),
    ]
    if found:
        raise Misconfigured(" ".join(found))
    settings = Settings(
        given={name: one.text for name, one in written.items()},
        **{name: _value(name, written.get(name, Written(name, ""))) for name in DECLARATIONS},
    )
    if settings.database.startswith("postgresql") and not settings.secret_key:
        raise Misconfigured(
            "Set secret_key (WEBHOOKS_SECRET_KEY) to the same 32 or more characters on every machine; "
            "PostgreSQL needs it."
        )
    _check_single_sign_on(settings)
    return settings


def _value(name: str, written: Written) -> Any:
    source, text = written
    # A value from a `_FILE` variable is checked less strictly, so that there is a way to give a value that merely looks
    # like an unexpanded variable.
    has_variable = (_UNEXPANDED_IN_A_FILE if source.endswith(FILE_SUFFIX) else PLACEHOLDER).search(text)
    if has_variable and name != "secret_key":  # `values.new_secret` explains this exception.
        raise Misconfigured(
            f"{source} seems to hold a variable, but none is expanded. "
            f"Write the value itself, there or in a file that {variable_of(name)}{FILE_SUFFIX} names."
        )
    try:
        return DECLARATIONS[name].value_of(text, source)
    except Invalid as error:
        hint = " A variable in a value is not expanded." if has_variable else ""
        raise Misconfigured(f"Wrong setting {error.detail}{hint}") from None


def _check_single_sign_on(settings: Settings) -> None:
    needed = {
        "oidc_client_id": settings.oidc_client_id,
        "oidc_admins, oidc_viewers or oidc_support": settings.oidc_admitted,
    }
    if settings.oidc_issuer and (missing := [name for name, value in needed.items() if not value]):
        raise Misconfigured(f"oidc_issuer is set, so single sign-on also needs {' and '.join(missing)}.")
