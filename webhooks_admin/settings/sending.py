"""The settings that a worker must share with the web process, in a form that can be stored and compared."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..rules.signing import schemes
from .loading import parse_settings
from .schema import Settings

# Without these a worker fails what the web process accepts, or goes round its proxy.
_REACH = ("guard", "allowed_networks", "ca_bundle", "proxy_url")
SHARED = (
    *_REACH,
    *("blocked_networks", "proxy_resolves", "app_name", "user_agent", "connect_timeout", "total_timeout"),
    *("max_response_bytes", "max_redirects", "max_attempts", "retry_base", "retry_multiplier", "retry_cap"),
    *("retry_jitter", "retry_schedule", "max_retry_after", "max_delay", "rate_limit_per_minute", "breaker_after"),
    *("probe_interval", "disable_after", "disable_on_gone", "payload_retention", "history_retention"),
    "max_endpoint_timeout",
)
_SCHEMES = "signing schemes"

Profile = Mapping[str, str]  # by name, as text that holds no secret


class Difference(NamedTuple):
    name: str
    on_worker: str
    on_web: str

    def __str__(self) -> str:
        return f"{self.name} is {self.on_worker} (the web process has {self.on_web})"


def profile_of(settings: Settings) -> Profile:
    return {**_written(settings), _SCHEMES: ", ".join(sorted(schemes()))}


def differences(worker: Profile, web: Profile) -> list[Difference]:
    """A name that only one of them knows belongs to another release, and is left out."""
    return [Difference(name, own, web[name]) for name, own in worker.items() if web.get(name, own) != own]


def is_unconfigured(settings: Settings) -> bool:
    return _written(settings) == _defaults()


def lacks_reach(worker: Profile, web: Profile) -> bool:
    return any(difference.name in _REACH for difference in differences(worker, web))


@cache
def _defaults() -> Profile:
    return _written(parse_settings({}, {}))


def _written(settings: Settings) -> Profile:
    return {name: _text(name, getattr(settings, name)) for name in SHARED}


def _text(name: str, value: object) -> str:
    match value:
        case None | ():
            return "none"
        case bool():
            return str(value).lower()
        case timedelta():
            return f"{value.total_seconds():.10g}s"
        case Path():
            return "a file"  # whose path may differ between machines
        case tuple():
            entries = [_text(name, entry) for entry in value]
            return ", ".join(entries if name == "retry_schedule" else sorted(set(entries)))
        case str() if name == "proxy_url":
            return urlsplit(value).netloc.rpartition("@")[2]
    return str(value)
