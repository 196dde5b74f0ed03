"""Describes a process's shared settings as text without secrets, so that they can be compared, logged and shown.

Such a description is called a profile. See `sharing` for how the processes of an installation share settings.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from .loading import parse_settings
from .schema import DECLARATIONS, Settings, Sharing
from .sharing import SHARED, SIGNING_SCHEMES, Texts, adopt, inherited_sticky_settings, installed_schemes

log = logging.getLogger(__name__)

_COMPARED = [name for name in SHARED if DECLARATIONS[name].sharing is not Sharing.TUNABLE]
_DAY = timedelta(days=1)

Profile = Mapping[str, str]  # It maps each setting's name to a description of its value.


class Difference(NamedTuple):
    name: str
    own: str
    of_the_installation: str

    def __str__(self) -> str:
        return f"{self.name} is {self.own} (the installation has {self.of_the_installation})"


def profile_of(settings: Settings) -> Profile:
    return {**{name: in_words(settings, name) for name in _COMPARED}, SIGNING_SCHEMES: installed_schemes()}


def profile_of_texts(texts: Texts) -> Profile:
    """Return the profile of the installation's stored settings. It is empty until a web process has stored any."""
    if SIGNING_SCHEMES not in texts:
        return {}
    return {**profile_of(adopt(_defaults(), texts)), SIGNING_SCHEMES: texts[SIGNING_SCHEMES]}


def differences(own: Profile, installation: Profile) -> list[Difference]:
    """List the settings whose values differ.

    A setting that only one of the profiles has belongs to another release, and is skipped.
    """
    return [
        Difference(name, text, installation[name]) for name, text in own.items() if installation.get(name, text) != text
    ]


def log_kept_settings(settings: Settings) -> None:
    for note in notes_on_kept_settings(settings):
        log.warning("%s", note)


def notes_on_kept_settings(settings: Settings) -> Iterator[str]:
    for name in inherited_sticky_settings(settings):
        yield (
            f"This process was given no {name}, so the installation's applies: {in_words(settings, name)}. "
            "To change that, start the web process with another value"
            + ("." if DECLARATIONS[name].default else ", or with none as the value.")
        )


def in_words(settings: Settings, name: str) -> str:
    """Describe a setting's value in a form that reveals no secret and is the same on every machine."""
    match name:
        case "ca_bundle":  # The file's path may differ between machines.
            return "a file" if settings.ca_bundle or settings.adopted_authorities else "none"
        case "queue_url":  # The server's host name may differ between machines.
            return settings.queue.partition("://")[0]
        case "proxy_url" if settings.proxy_url:
            return urlsplit(settings.proxy_url).netloc.rpartition("@")[2]
    value = getattr(settings, name)
    if DECLARATIONS[name].secret and value:
        return "set"
    if isinstance(value, tuple) and value:
        entries = list(map(_text, value))
        return ", ".join(entries if name == "retry_schedule" else sorted(set(entries)))
    return _text(value)


def _text(value: object) -> str:
    match value:
        case None | ():
            return "none"
        case bool():
            return str(value).lower()
        case timedelta():
            return f"{value.days}d" if value and not value % _DAY else f"{value.total_seconds():.10g}s"
    return str(value)


@cache
def _defaults() -> Settings:
    return parse_settings({}, {})
