"""The objects that the client's methods return. The service describes each field at /api/v1/docs."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def _model(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, kw_only=True)(cls)


@_model
class MessageDelivery:
    id: str
    endpoint_id: str
    status: str


@_model
class Message:
    id: str
    tenant: str
    event_type: str
    tags: list[str] = field(default_factory=list)
    ordering_key: str | None = None
    traceparent: str | None = None
    created_at: datetime
    payload_pruned: bool
    retracted: bool = False
    deliveries: list[MessageDelivery]


@_model
class Tls:
    certificate: str | None
    ca: str | None


@_model
class OAuth:
    token_url: str
    client_id: str
    scope: str | None
    audience: str | None
    auth_method: str


@_model
class Endpoint:
    id: str
    uid: str | None = None
    tenant: str
    kind: str = "push"
    url: str | None
    description: str
    event_types: list[str]
    headers: dict[str, str]
    signing: str
    key_id: str | None
    signature_header: str | None
    rate_limit_per_minute: int | None
    timeout: float | None
    accepted_statuses: list[int]
    tls: Tls | None
    oauth: OAuth | None
    ordered: bool = False
    filter: dict[str, Any] | None = None
    template: str | None = None
    enabled: bool
    paused: bool
    breaker_open: bool
    disabled_reason: str | None
    consecutive_failures: int
    created_at: datetime


@_model
class SigningKey:
    """The key with which a receiver verifies signatures: `public_key` for the scheme `ed25519`, otherwise `secret`."""

    secret: str | None = field(default=None, repr=False)
    public_key: str | None = None


@_model
class CreatedEndpoint(Endpoint, SigningKey):
    pull_token: str | None = field(default=None, repr=False)


@_model
class PullToken:
    pull_token: str = field(repr=False)


@_model
class Retried:
    queued: int


@_model
class Delivery:
    id: str
    message_id: str
    endpoint_id: str
    event_type: str
    status: str
    series: int
    attempts: int
    next_attempt_at: datetime | None
    error_code: str | None
    cancel_reason: str | None
    created_at: datetime


@_model
class Attempt:
    id: str
    number: int
    series: int
    manual: bool
    started_at: datetime
    duration_ms: int
    status_code: int | None
    response_excerpt: str | None
    response_truncated: bool
    retry_after: int | None
    url: str | None
    address: str | None
    error_code: str | None
    error_message: str | None


@_model
class SkippedDelivery:
    id: str
    code: str
    detail: str


@_model
class MessageRedelivery:
    queued: list[Delivery]
    skipped: list[SkippedDelivery]


@_model
class _Queued:
    queued: int
    skipped_pruned: int


@_model
class _Progress(_Queued):
    id: str
    status: str
    arrived: int
    waiting: int
    missed_again: int
    taken_back: int


@_model
class _EndpointCounts:
    endpoints: int
    enabled: int
    skipped_endpoints: int
    retried: int


@_model
class Redelivery(_Progress):
    endpoint_id: str


@_model
class RedeliveryPreview(_Queued):
    capped: bool = False
    unwanted: int = 0


@_model
class Recovery(_Progress, _EndpointCounts):
    pass


@_model
class RecoveryPreview(_Queued, _EndpointCounts):
    capped: bool = False


@_model
class _Incident:
    id: str
    tenant: str | None
    event_type: str | None
    tag: str | None
    created_at: datetime
    created_by: str


@_model
class Freeze(_Incident):
    reason: str


@_model
class _RetractionCounts:
    messages: int
    cancelled: int
    already_sent: int


@_model
class Retraction(_Incident, _RetractionCounts):
    since: datetime
    until: datetime
    status: str
    ended_at: datetime | None
    redelivered: int
    skipped: int


@_model
class RetractionPreview(_RetractionCounts):
    capped: bool = False


@_model
class AffectedTenant:
    tenant: str
    already_sent: int


@_model
class SentDelivery:
    id: str
    message_id: str
    endpoint_id: str
    status: str
    status_code: int | None
    error_code: str | None


@_model
class EventType:
    name: str
    description: str
    example: Any
    schema: Any
    created_at: datetime


@_model
class Tenant:
    id: str
    created_at: datetime
    being_erased: bool
    name: str | None
    contact_emails: list[str]
    publish_limit_per_minute: int | None
    rate_limit_per_minute: int | None
    max_endpoints: int | None
    payload_retention: int | None


@_model
class PortalLink:
    id: str
    url: str = field(repr=False)
    expires_at: datetime


@_model
class AuditEntry:
    id: str
    at: datetime
    who: str
    channel: str
    action: str
    tenant: str | None
    subject: str | None
    detail: str
    key_id: str | None
    link_user: str | None


@_model
class UsageDay:
    tenant: str
    day: date
    messages: int
    payload_bytes: int
    attempts: int


@_model
class Percentiles:
    p50: int | None
    p95: int | None
    p99: int | None


@_model
class EndpointStats:
    since: datetime
    succeeded: int
    failed: int
    waiting: int
    capped: bool
    delay_ms: Percentiles
    response_ms: Percentiles
