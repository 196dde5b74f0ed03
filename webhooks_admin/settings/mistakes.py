"""Finds ini lines and environment variables that look like settings but would be ignored, such as misspelt names.

Any such mistake stops the process from starting. The messages never include a value, because it may be a secret.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches

from .schema import DECLARATIONS
from .sources import FILE_SUFFIX, PREFIX, Sections, variable_of
from .values import bare

_KEYS = [PREFIX + name for name in DECLARATIONS]
_VARIABLES = {"WEBHOOKS_CONFIG", *(variable_of(name) + end for name in DECLARATIONS for end in ("", FILE_SUFFIX))}
_SERVER_KEYS = ("use", "listen", "host", "port", "workers")
_SETTING_PREFIX = re.compile(r"^web_?hooks?([_-]admin)?[._-]", re.IGNORECASE)
_LIBRARY_KEY = re.compile(r"use$|filter-with$|require$|[gs]et |(pyramid|paste|jinja2|debugtoolbar|tm|retry)\.")
# Kubernetes sets such variables for every Service, and this service may well be named "webhooks".
_KUBERNETES_VARIABLE = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_|_PORT=(tcp|udp|sctp)://")
_INDENTED_LINE = re.compile(rf"\n([\w.-]+(?= *=)|{re.escape(PREFIX)}\w+(?= *:))")
# These are other programs' names for these settings. They differ too much for fuzzy matching to find them.
_OTHER_NAMES = {
    **dict.fromkeys(("db_url", "db_uri", "postgres_url", "postgresql_url"), "database_url"),
    **dict.fromkeys(("redis_url", "broker_url"), "queue_url"),
    **dict.fromkeys(("proxy", "http_proxy", "https_proxy"), "proxy_url"),
    **dict.fromkeys(("smtp_host", "smtp_server", "mail_url", "email_url"), "smtp_url"),
    **dict.fromkeys(("smtp_from", "from_email"), "mail_from"),
    **dict.fromkeys(("retention", "retention_days"), "history_retention"),
}


def in_names(section: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each key of `[app:main]` that is an unknown setting or lacks the `webhooks.` prefix."""
    for key in section:
        name = key.lower().removeprefix(PREFIX)
        if key.lower().startswith(PREFIX) and name not in DECLARATIONS:
            yield f"There is no setting {key}.{_did_you_mean(PREFIX + name, _KEYS, 0.75)}"
        elif name in DECLARATIONS and name == key.lower():
            yield f"The setting {key} must be written {PREFIX}{name}."


def in_file(sections: Sections, *, has_includes: bool) -> Iterator[str]:
    """Yield a message for each line of the ini file that would be ignored or read as part of another line."""
    yield from _indented_lines(sections)
    yield from _unread_app_keys(sections, has_includes=has_includes)
    yield from _unread_server_keys(sections)


def in_environment(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each environment variable that seems to be a misspelt setting."""
    for variable, meant in unread_variables(environ).items():
        if meant:
            yield f"{variable} is not a setting. Did you mean {meant}?"


def unread_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Map each variable that looks like a setting, but is not one, to the most similar setting or to None."""
    unread = {}
    for variable, value in sorted(environ.items()):
        looks_like_a_setting = _SETTING_PREFIX.match(variable) and not _KUBERNETES_VARIABLE.search(
            f"{variable}={value}"
        )
        if looks_like_a_setting and variable not in _VARIABLES and bare(value):
            unread[variable] = _variable_meant_by(variable)
    return unread


def _variable_meant_by(variable: str) -> str | None:
    written = _SETTING_PREFIX.sub("", variable).upper()
    name = written.removesuffix(FILE_SUFFIX).lower()
    # A variable with another prefix, such as WEBHOOK_, may belong to another program, so it needs a closer match.
    if variable.upper().startswith("WEBHOOKS_"):
        matches = get_close_matches(_OTHER_NAMES.get(name, name), [*DECLARATIONS, "config"], 1, 0.8)
    else:
        matches = get_close_matches(name, [*DECLARATIONS, "config"], 1, 0.95)
    if not matches:
        return None
    from_a_file = written.endswith(FILE_SUFFIX) and matches[0] != "config"
    return variable_of(matches[0]) + (FILE_SUFFIX if from_a_file else "")


def _indented_lines(sections: Sections) -> Iterator[str]:
    for section in ("app:main", "server:main"):
        for key, value in sections.get(section, {}).items():
            for swallowed in _INDENTED_LINE.findall(value):
                yield f"{swallowed} is indented, so it would be read as part of {key}. Remove the indentation."


def _unread_app_keys(sections: Sections, *, has_includes: bool) -> Iterator[str]:
    for key, value in sections.get("app:main", {}).items():
        if not value or key.startswith(PREFIX) or key in DECLARATIONS or _LIBRARY_KEY.match(key):
            continue
        hint = _did_you_mean(PREFIX + _SETTING_PREFIX.sub("", key), _KEYS, 0.9)
        in_every_section = key in sections["DEFAULT"]
        if key in _SERVER_KEYS and not in_every_section:
            yield f"{key} is not read under [app:main]. Move it under [server:main]."
        elif hint or not (has_includes or in_every_section):  # An included module may have its own settings.
            yield f"{key} is not a setting.{hint}"


def _unread_server_keys(sections: Sections) -> Iterator[str]:
    if "server:main" not in sections:
        for name in sections:
            if hint := _did_you_mean(f"[{name.lower()}]", ["[server:main]"], 0.75):
                yield f"The section [{name}] is not read.{hint}"
    elif "webhooks" in sections["server:main"].get("use", "webhooks"):  # Other WSGI servers have other keys.
        for key, value in sections["server:main"].items():
            if value and key not in _SERVER_KEYS and key not in sections["DEFAULT"]:
                hint = _did_you_mean(key, _SERVER_KEYS, 0.75) or _did_you_mean(
                    f"{PREFIX}{key} under [app:main]", [f"{known} under [app:main]" for known in _KEYS], 0.97
                )
                yield f"{key} is not a setting of [server:main].{hint}"


def _did_you_mean(written: str, known: Iterable[str], min_similarity: float) -> str:
    return "".join(f" Did you mean {match}?" for match in get_close_matches(written, list(known), 1, min_similarity))
