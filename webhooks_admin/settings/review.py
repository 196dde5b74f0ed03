"""Warns about settings that are valid but probably not what the user intended."""

import logging
import os
from collections.abc import Iterator, Mapping
from datetime import timedelta

from ..values.times import parse_duration
from .mistakes import unread_variables
from .schema import DECLARATIONS, Settings
from .values import BARE_NUMBER, PLACEHOLDER

log = logging.getLogger(__name__)


def log_warnings(settings: Settings) -> None:
    for warning in warnings_about(settings):
        log.warning("%s", warning)


def warnings_about(settings: Settings, environ: Mapping[str, str] = os.environ) -> Iterator[str]:
    """Yield a warning for each doubtful setting. No warning includes a value that may be a secret."""
    for variable in unread_variables(environ):
        if variable.upper().startswith("WEBHOOKS_"):
            yield f"{variable} is not a setting and is ignored."
    if PLACEHOLDER.search(settings.secret_key or ""):
        yield (
            "secret_key seems to hold a variable, but none is expanded, so it is easy to guess. "
            "If the database was set up with this key, change it with `webhooks-admin rekey`."
        )
    for name, text in settings.given.items():
        value, default = getattr(settings, name), DECLARATIONS[name].default
        if isinstance(value, timedelta) and value and BARE_NUMBER.fullmatch(text) and _is_far_from(default, value):
            yield (
                f"{name} = {text} is read as {text} seconds, while the default is {default}. "
                f"Give it a unit: {text}s if that is meant, or else ms, m, h or d."
            )


def _is_far_from(default: str, value: timedelta) -> bool:
    """Return whether a duration is so much shorter or longer than its default that its unit was probably forgotten."""
    usual = parse_duration(default, "default") if default else value
    too_short = default[-1:].isalpha() and value <= usual / 20 and value < timedelta(hours=1)
    return too_short or value >= usual * 100
