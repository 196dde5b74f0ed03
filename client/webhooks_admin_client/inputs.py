"""The types of the arguments that the client's methods accept."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import Any, TypedDict

from .encoding import encode

# A point in time. A datetime without a time zone is read as UTC. A string may be an age: "24h" means 24 hours ago.
When = date | str

OPTIONAL_TEXTS = ("ordering_key", "idempotency_key", "traceparent")


class MessageOptions(TypedDict, total=False):
    tags: Sequence[str]
    ordering_key: str | None
    idempotency_key: str | None
    traceparent: str | None


@dataclass
class NewMessage:
    """An event to publish. `body` is the payload as JSON, encoded once when the object is created."""

    tenant: str
    event_type: str
    payload: Any = field(repr=False)
    _: KW_ONLY
    tags: Sequence[str] = ()
    ordering_key: str | None = None
    idempotency_key: str | None = None
    traceparent: str | None = None
    body: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.tags, str):
            raise TypeError("tags is a list of strings, not one string.")
        self.tags = list(self.tags)
        texts = [("tenant", self.tenant), ("event_type", self.event_type), *(("a tag", tag) for tag in self.tags)]
        texts += [(name, getattr(self, name)) for name in OPTIONAL_TEXTS if getattr(self, name) is not None]
        for name, value in texts:
            if not isinstance(value, str):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
        self.body = encode(self.payload)


class TlsFields(TypedDict, total=False):
    certificate: str | None
    key: str | None
    ca: str | None


class OAuthFields(TypedDict, total=False):
    token_url: str
    client_id: str
    client_secret: str | None
    scope: str | None
    audience: str | None
    auth_method: str | None


class EndpointFields(TypedDict, total=False):
    """An endpoint's optional fields. In an update, an omitted field keeps its value and None clears the field."""

    kind: str
    description: str | None
    event_types: Sequence[str] | None
    headers: Mapping[str, str] | None
    signing: str
    secret: str | None
    key_id: str | None
    signature_header: str | None
    rate_limit_per_minute: int | None
    timeout: float | None
    accepted_statuses: Sequence[int] | None
    tls: TlsFields | None
    oauth: OAuthFields | None
    ordered: bool
    filter: Any
    template: str | None


class EndpointChanges(EndpointFields, total=False):
    url: str
    uid: str | None


class TenantChanges(TypedDict, total=False):
    name: str | None
    contact_emails: Sequence[str] | None
    publish_limit_per_minute: int | None
    rate_limit_per_minute: int | None
    max_endpoints: int | None
    payload_retention: int | None  # In seconds.
