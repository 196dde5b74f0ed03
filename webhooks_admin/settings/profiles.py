"""Shared settings in words that hold no secret, so that they can be compared, logged and shown."""

import logging
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from .loading import parse_settings
from .schema import DECLARATIONS, Settings, Sharing
from .sharing import SHARED, SIGNING_SCHEMES, Texts, adopt, installed_schemes, kept_although_left_out

log = logging.getLogger(__name__)

_COMPARED = [name for name in SHARED if DECLARATIONS[name].sharing is not Sharing.TUNABLE]
_DAY = timedelta(days=1)

Profile = Mapping[str, str]  # by name


class Difference(NamedTuple):
    name: str
    own: str
    of_the_installation: str

    def __str__(self) -> str:
        return f"{self.name} is {self.own} (the installation has {self.of_the_installation})"


def profile_of(settings: Settings) -> Profile:
    return {**{name: in_words(settings, name) for name in _COMPARED}, SIGNING_SCHEMES: installed_schemes()}


def profile_of_texts(texts: Texts) -> Profile:
    """Empty if no web process has made an offer yet, since there is then nothing to compare with."""
    if SIGNING_SCHEMES not in texts:
        return {}
    return {**profile_of(adopt(_defaults(), texts)), SIGNING_SCHEMES: texts[SIGNING_SCHEMES]}


def differences(own: Profile, installation: Profile) -> list[Difference]:
    """A name that only one of them knows belongs to another release, and is left out."""
    return [
        Difference(name, text, installation[name]) for name, text in own.items() if installation.get(name, text) != text
    ]


def log_kept_settings(settings: Settings) -> None:
    for note in notes_on_kept_settings(settings):
        log.warning("%s", note)


def notes_on_kept_settings(settings: Settings) -> Iterator[str]:
    for name in kept_although_left_out(settings):
        yield (
            f"This process was given no {name}, so the installation's applies: {in_words(settings, name)}. "
            "To change that, start the web process with another value"
            + ("." if DECLARATIONS[name].default else ", or with none as the value.")
        )


def in_words(settings: Settings, name: str) -> str:
    match name:
        case "ca_bundle":  # whose path may differ between machines
            return "a file" if settings.ca_bundle or settings.adopted_authorities else "none"
        case "queue_url":  # and so may the name of its server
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
