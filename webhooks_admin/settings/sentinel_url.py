"""Parses a `queue_url` that names Redis Sentinels, such as `redis+sentinel://one:26379,two:26379/mymaster/0`."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from ..errors import Invalid

SCHEMES = ("redis+sentinel", "rediss+sentinel")

_DEFAULT_PORT = 26379
_LOGIN_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_URL = re.compile(
    r"(?P<scheme>[a-z+]+)://(?:(?P<username>[^:/?#@]*)(?::(?P<password>[^/?#@]*))?@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@\s]+)(?:/(?P<database>[0-9]{1,9})?)?(?:\?(?P<options>[^#]*))?"
)
_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class SentinelUrl:
    sentinels: list[tuple[str, int]]
    name: str  # The Sentinels know the primary and its replicas by this name.
    database: int
    # These three hold keyword arguments for redis-py.
    login: dict[str, str] = field(repr=False)
    sentinel_login: dict[str, str] = field(repr=False)
    tls: dict[str, str | bool]


def parse_sentinel_url(url: str, setting: str) -> SentinelUrl:
    """Raise `Invalid` for a wrong URL. The errors never quote any part of it, which could be a misplaced password."""
    malformed = Invalid(
        setting,
        "must be like redis+sentinel://HOST:PORT,HOST:PORT/NAME/DB, where NAME is the Sentinels' name for the primary; "
        "percent-encode / ? # @ & in a password.",
    )
    parts = _URL.fullmatch(url)
    if not parts or not all(map(_HOST.fullmatch, hosts := parts["hosts"].split(","))):
        raise malformed
    if parts["name"].isdigit() and not parts["database"]:  # This is how a plain Redis URL names its database.
        raise malformed
    try:
        sentinels = [(str(one.hostname), one.port or _DEFAULT_PORT) for one in (urlsplit(f"//{h}") for h in hosts)]
    except ValueError:
        raise malformed from None

    uses_tls = parts["scheme"].startswith("rediss")
    known = _LOGIN_OPTIONS + (_TLS_OPTIONS if uses_tls else ())
    # A plus sign stays as it is, unlike in a form, because generated passwords often have one.
    pairs = [option.partition("=") for option in (parts["options"] or "").split("&") if option]
    options = {key: unquote(value) for key, _, value in pairs}
    if not options.keys() <= set(known) or not all(options.values()):
        advice = "" if uses_tls else " For TLS, start it with rediss+sentinel://."
        raise Invalid(setting, f"takes only these options, each with a value: {', '.join(known)}.{advice}")
    return SentinelUrl(
        sentinels,
        unquote(parts["name"]),
        int(parts["database"] or 0),
        login={key: unquote(parts[key]) for key in ("username", "password") if parts[key]},
        sentinel_login={key.removeprefix("sentinel_"): options[key] for key in _LOGIN_OPTIONS if key in options},
        tls={"ssl": True, **{key: options[key] for key in _TLS_OPTIONS if key in options}} if uses_tls else {},
    )
