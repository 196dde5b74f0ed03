"""Reads the raw text of settings from environment variables, the files that they name, and the ini file."""

import configparser
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import Misconfigured
from .schema import DECLARATIONS
from .values import bare

PREFIX = "webhooks."
FILE_SUFFIX = "_FILE"
# The parser treats " #" as the start of a comment, so the space before a colour such as #0a7d55 is removed first.
_BEFORE_A_COLOR = re.compile(r"^(webhooks\.accent_color *[=:])[ \t]+(?=#\w)", re.IGNORECASE | re.MULTILINE)

Sections = Mapping[str, Mapping[str, str]]


class Written(NamedTuple):
    """The text of one setting, and where the user wrote it."""

    source: str  # This is the environment variable or the ini key, as the user spelt it.
    text: str


def variable_of(name: str) -> str:
    return f"WEBHOOKS_{name.upper()}"


def written_values(section: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, Written]:
    """Return the settings that the user gave. The environment overrides `[app:main]`, and blank values are ignored."""
    in_file = {key.lower(): Written(key, bare(value)) for key, value in section.items()}
    written = {}
    for name in DECLARATIONS:
        candidates = [_from_environment(variable_of(name), environ), in_file.get(PREFIX + name)]
        if name == "includes":
            candidates.append(in_file.get("pyramid.includes"))
        if found := next((one for one in candidates if one and one.text), None):
            written[name] = found
    return written


def _from_environment(variable: str, environ: Mapping[str, str]) -> Written:
    source = variable + FILE_SUFFIX
    text, file = bare(environ.get(variable, "")), bare(environ.get(source, ""))
    if not file:
        return Written(variable, text)
    if text:
        raise Misconfigured(f"Both {variable} and {source} are set; keep one of them.")
    # The errors never quote the file's name, because the user may have put the secret itself there by mistake.
    try:
        return Written(source, bare(Path(os.path.expanduser(file)).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise Misconfigured(f"Cannot read the file that {source} names: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Misconfigured(f"The file that {source} names is not UTF-8; save it as UTF-8.") from None


def read_section(
    name: str, config: str | Path | None = None, environ: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """Return one section of the ini file. The result is empty if there is no such file or section."""
    return read_file(config, environ).get(name, {})


def read_file(config: str | Path | None, environ: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return the ini file's entries by section. Each section includes the entries of `[DEFAULT]`."""
    file = config or environ.get("WEBHOOKS_CONFIG", "").strip()
    return _read_ini(Path(file)) if file else {}


def _read_ini(file: Path) -> dict[str, dict[str, str]]:
    # Only PasteDeploy's %(here)s and %% are expanded, so that a percent-encoded password is read as it was written.
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(_BEFORE_A_COLOR.sub(r"\1", file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise Misconfigured(f"Cannot read the config file {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Misconfigured(f"The config file {file} is not UTF-8; save it as UTF-8.") from None
    except configparser.DuplicateOptionError as error:
        raise Misconfigured(f"{error.option} is set twice in {file} (line {error.lineno}).") from None
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a secret.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        raise Misconfigured(f"Line {line} of {file} is not `name = value` under one [section].") from None
    if not parser.has_section("app:main"):
        raise Misconfigured(f"The config file {file} has no [app:main] section.")
    for name in set(parser.sections()) - {"app:main"}:
        for key in set(parser[name]) - set(parser.defaults()):
            if key.startswith(PREFIX):
                raise Misconfigured(f"{key} is under [{name}] in {file}; move it under [app:main].")
    here = str(file.absolute().parent)
    return {
        name: {key: value.replace("%%", "%").replace("%(here)s", here) for key, value in section.items()}
        for name, section in parser.items()
    }
