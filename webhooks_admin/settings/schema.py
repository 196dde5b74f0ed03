"""Declares every setting, with its parser, its default, and whether the processes of an installation share it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import Misconfigured
from ..protocol.addresses import AddressPolicy, Network
from ..protocol.retry import RetryPolicy
from ..values.names import SYSTEM_TENANT
from ..values.statuses import EndpointKind
from ..values.times import parse_duration
from . import mail, urls, values
from .admission import parse_entries

MAX_RATE_LIMIT = 10_000_000
MAX_ENDPOINTS = 1_000_000
# After an attempt's deadline, its worker has this much longer to record the result before its claim expires.
_CLAIM_MARGIN = timedelta(seconds=20)


class Sharing(Enum):
    """Whether and how the processes of one installation share a setting. `sharing.py` applies these rules."""

    # Each process has its own value. Use this only if a process that falls back on the default cannot delete, fail,
    # delay or misroute anything.
    OWN = auto()
    # A process that was given no value uses the installation's value. A process that was given a different value uses
    # it, and the difference is reported.
    SHARED = auto()
    # Like SHARED, but machines may well need different values, so a difference is not reported.
    TUNABLE = auto()
    # Like SHARED, and the installation keeps its value even when every web process leaves it out.
    STICKY = auto()
    # Like STICKY, for a list: a process uses its own entries in addition to the installation's entries.
    ADDS_UP = auto()


@dataclass(frozen=True)
class Declaration:
    sharing: Sharing
    parse: values.Parser[Any]
    default: str  # This is text, as a user would write it in the ini file.
    blank: Any  # This is the value when the setting is not given and has no default.
    secret: bool

    def value_of(self, text: str, source: str) -> Any:
        """Parse `text`, or the default if `text` is empty. An error names `source` as the place of the wrong value."""
        text = text or self.default
        return self.parse(text, source) if text else self.blank


def _setting(
    sharing: Sharing, parse: values.Parser[Any], default: str = "", *, blank: Any = None, secret: bool = False
) -> Any:
    return field(repr=not secret, metadata={"declaration": Declaration(sharing, parse, default, blank, secret)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    # These two are not settings. `given` holds the text of each setting that this process was started with, and
    # `adopted` holds the text of each setting that it took from the installation.
    given: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    adopted: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    data_dir: Path = _setting(Sharing.OWN, values.path, "./webhooks-data")
    database_url: str | None = _setting(Sharing.OWN, urls.url("postgresql", "sqlite"), secret=True)
    queue_url: str | None = _setting(Sharing.SHARED, urls.queue, secret=True)
    secret_key: str | None = _setting(Sharing.OWN, values.secret, secret=True)
    includes: tuple[str, ...] = _setting(Sharing.OWN, values.list_of(values.text), blank=())

    public_url: str | None = _setting(Sharing.OWN, urls.site)
    trusted_proxies: tuple[Network, ...] = _setting(Sharing.OWN, values.list_of(values.network), blank=())
    app_name: str = _setting(Sharing.SHARED, values.text, "webhooks-admin")
    log_format: str = _setting(Sharing.OWN, values.one_of("text", "json"), "text")
    log_level: str = _setting(Sharing.OWN, values.one_of("debug", "info", "warning", "error"), "info")
    worker_listen: str | None = _setting(Sharing.OWN, values.listen_address)

    portal_frame_origins: tuple[str, ...] = _setting(Sharing.OWN, values.list_of(urls.origin), blank=())
    logo: Path | None = _setting(Sharing.OWN, values.image_file)
    accent_color: str | None = _setting(Sharing.OWN, values.hex_color)
    public_catalogue: bool = _setting(Sharing.OWN, values.flag, "false")

    oidc_issuer: str | None = _setting(Sharing.OWN, urls.issuer)
    oidc_client_id: str | None = _setting(Sharing.OWN, values.text)
    oidc_client_secret: str | None = _setting(Sharing.OWN, values.text, secret=True)
    oidc_admins: tuple[str, ...] = _setting(Sharing.OWN, parse_entries, blank=())
    oidc_viewers: tuple[str, ...] = _setting(Sharing.OWN, parse_entries, blank=())
    oidc_support: tuple[str, ...] = _setting(Sharing.OWN, parse_entries, blank=())
    oidc_groups_claim: str = _setting(Sharing.OWN, values.text, "groups")
    oidc_scopes: tuple[str, ...] = _setting(Sharing.OWN, values.list_of(values.text), blank=())

    smtp_url: mail.MailServer | None = _setting(Sharing.SHARED, mail.server, secret=True)
    mail_from: mail.Mailbox | None = _setting(Sharing.SHARED, mail.mailbox)
    mail_link: str | None = _setting(Sharing.SHARED, mail.link)
    mail_after: timedelta = _setting(Sharing.SHARED, values.positive_duration, "30m")

    user_agent: str | None = _setting(Sharing.SHARED, values.header_value)
    connect_timeout: timedelta = _setting(Sharing.SHARED, values.positive_duration, "5")
    total_timeout: timedelta = _setting(Sharing.SHARED, values.positive_duration, "10")
    max_endpoint_timeout: timedelta = _setting(Sharing.SHARED, values.positive_duration, "60")
    max_response_bytes: int = _setting(Sharing.SHARED, values.whole(0, 1 << 20), "4096")
    max_redirects: int = _setting(Sharing.SHARED, values.whole(0, 20), "0")
    guard: bool = _setting(Sharing.SHARED, values.flag, "true")
    allowed_networks: tuple[Network, ...] = _setting(Sharing.SHARED, values.list_of(values.network), blank=())
    blocked_networks: tuple[Network, ...] = _setting(
        Sharing.ADDS_UP, values.or_none(values.list_of(values.network), ()), blank=()
    )
    allow_http: bool = _setting(Sharing.SHARED, values.flag, "false")
    ca_bundle: Path | None = _setting(Sharing.SHARED, values.pem_file)
    proxy_url: str | None = _setting(Sharing.STICKY, values.or_none(urls.proxy, None), secret=True)
    proxy_resolves: bool = _setting(Sharing.SHARED, values.flag, "false")

    max_attempts: int = _setting(Sharing.SHARED, values.whole(1, 10_000), "8")
    retry_base: timedelta = _setting(Sharing.SHARED, parse_duration, "60")
    retry_multiplier: float = _setting(Sharing.SHARED, values.number(1, 1000), "4")
    retry_cap: timedelta = _setting(Sharing.SHARED, parse_duration, "9h")
    retry_jitter: float = _setting(Sharing.SHARED, values.number(0, 1), "0.1")
    retry_schedule: tuple[timedelta, ...] = _setting(Sharing.SHARED, values.schedule, blank=())
    max_retry_after: timedelta = _setting(Sharing.SHARED, parse_duration, "1d")

    max_delay: timedelta = _setting(Sharing.SHARED, parse_duration, "900")
    sweep_batch: int = _setting(Sharing.TUNABLE, values.whole(1, 1_000_000), "1000")
    requeue_after: timedelta = _setting(Sharing.SHARED, values.positive_duration, "120")

    rate_limit_per_minute: int = _setting(Sharing.SHARED, values.whole(0, MAX_RATE_LIMIT), "60")
    max_in_flight_per_endpoint: int = _setting(Sharing.TUNABLE, values.whole(1, 10_000), "32")
    max_in_flight: int = _setting(Sharing.TUNABLE, values.whole(1, 100_000), "4096")
    breaker_after: timedelta = _setting(Sharing.SHARED, parse_duration, "5m")
    probe_interval: timedelta = _setting(Sharing.SHARED, values.positive_duration, "1m")
    behind_after: timedelta = _setting(Sharing.SHARED, parse_duration, "15m")
    disable_after: int = _setting(Sharing.SHARED, values.whole(0, 1_000_000), "5")
    disable_on_gone: bool = _setting(Sharing.SHARED, values.flag, "true")
    rotation_grace: timedelta = _setting(Sharing.SHARED, parse_duration, "1d")
    pull_expiry: timedelta = _setting(Sharing.SHARED, values.positive_duration, "7d")

    payload_retention: timedelta = _setting(Sharing.STICKY, values.retention, "30d")
    history_retention: timedelta = _setting(Sharing.STICKY, values.retention, "90d")
    max_payload_bytes: int = _setting(Sharing.SHARED, values.whole(1, 64 << 20), "1048576")
    max_endpoints_per_tenant: int = _setting(Sharing.SHARED, values.whole(1, MAX_ENDPOINTS), "10000")
    publish_limit_per_minute: int = _setting(Sharing.SHARED, values.whole(0, MAX_RATE_LIMIT), "0")
    strict_event_types: bool = _setting(Sharing.SHARED, values.flag, "false")

    @cached_property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir / 'webhooks.db'}"

    @cached_property
    def queue(self) -> str:
        return self.queue_url or f"sqlite:///{self.data_dir / 'queue.db'}"

    @property
    def adopted_authorities(self) -> str | None:
        """The PEM text of the installation's `ca_bundle`, if this process adopted that setting.

        The text is shared instead of the path, because the file may be on another machine.
        """
        return self.adopted.get("ca_bundle")

    @cached_property
    def longest_claim(self) -> timedelta:
        return max(self.total_timeout, self.max_endpoint_timeout) + _CLAIM_MARGIN

    @cached_property
    def address_policy(self) -> AddressPolicy:
        return AddressPolicy(self.guard, self.allowed_networks, self.blocked_networks)

    @cached_property
    def retry_policy(self) -> RetryPolicy:
        return RetryPolicy(
            max_attempts=self.max_attempts,
            base=self.retry_base,
            multiplier=self.retry_multiplier,
            cap=self.retry_cap,
            jitter=self.retry_jitter,
            schedule=self.retry_schedule,
        )

    def mail_sender(self) -> mail.Mailbox:
        """Return `mail_from`, or raise. Loading cannot insist on it, since it may come from the installation."""
        if not self.mail_from:
            raise Misconfigured("smtp_url is set, so mail also needs mail_from, the address that it is sent from.")
        return self.mail_from

    @property
    def oidc_admitted(self) -> tuple[str, ...]:
        """The entries that admit somebody by single sign-on, in any role."""
        return self.oidc_admins + self.oidc_viewers + self.oidc_support

    def attempt_timeout(self, own_seconds: float | None) -> timedelta:
        """Return the timeout of one attempt, for an endpoint whose own `timeout` field is `own_seconds`."""
        if own_seconds is None:
            return self.total_timeout
        return min(timedelta(seconds=own_seconds), self.max_endpoint_timeout)

    def claim_lifetime(self, own_timeout: float | None) -> timedelta:
        """Return how long a claim on a delivery lasts, for an endpoint whose own `timeout` is `own_timeout`."""
        return self.attempt_timeout(own_timeout) + _CLAIM_MARGIN

    def rate_limit(self, tenant: str | None, own_limit: int | None, kind: str = EndpointKind.PUSH) -> int:
        """Return an endpoint's requests per minute: its own limit, or else the setting. 0 means no limit.

        The setting does not apply to the `_system` tenant, so that alerts are not delayed. Nor does it apply to
        a pull endpoint, whose consumer sets its own pace.
        """
        if own_limit is not None:
            return own_limit
        return 0 if tenant == SYSTEM_TENANT or kind == EndpointKind.PULL else self.rate_limit_per_minute


def declarations_of(settings_class: type[Settings]) -> dict[str, Declaration]:
    """Return each setting's declaration by name. Raise `TypeError` for a field that was not made with `_setting`."""
    declared = {one.name: one.metadata.get("declaration") for one in fields(settings_class)}
    del declared["given"], declared["adopted"]
    for name, declaration in declared.items():
        if not (declaration and isinstance(declaration.sharing, Sharing)):
            raise TypeError(f"Declare {name} with _setting(Sharing.…), which says whether processes share it.")
    return {name: declaration for name, declaration in declared.items() if declaration}


DECLARATIONS = declarations_of(Settings)
