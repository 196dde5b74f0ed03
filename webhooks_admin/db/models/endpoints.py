"""Tenants, their endpoints, and the catalogue of event types."""

from datetime import datetime

from sqlalchemy import JSON, Double, ForeignKey, Index, Integer, false, literal_column, select, text
from sqlalchemy.orm import Mapped, column_property, mapped_column, validates

from ...protocol.urls import origin_of
from ...values.statuses import EndpointKind
from ..column_types import Instant, Numbers
from ..disclosure import OAuthOptions, SecretText, SecretUrl
from .base import Base, Count, Key, partial_index

_MAYBE_TROUBLED = "coalesce(disabled_at, paused_at, failing_since) IS NOT NULL OR signing <> 'standard'"
MAYBE_TROUBLED = text(f"({_MAYBE_TROUBLED})")
# These are the conditions and the sort order of the two indexes from which the overview lists endpoints.
TROUBLE_SINCE = literal_column("coalesce(disabled_at, failing_since, paused_at)", Instant)
URGENCY = literal_column(
    "(CASE WHEN disabled_reason = 'manual' THEN 0 WHEN disabled_at IS NULL THEN 1 ELSE 2 END)", Integer
)
IN_TROUBLE = text(f"coalesce(deleted_at, 0) = 0 AND {TROUBLE_SINCE} IS NOT NULL")
HEALTHY_WITH_OTHER_SIGNING = text(
    "signing <> 'standard' AND coalesce(deleted_at, disabled_at, failing_since, paused_at) IS NULL"
)


class Tenant(Base):
    __tablename__ = "tenants"

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]

    name: Mapped[str | None]
    contact_emails: Mapped[list[str]] = mapped_column(server_default="[]")
    # These four are the tenant's plan. None means that the setting applies.
    publish_limit_per_minute: Mapped[int | None]
    rate_limit_per_minute: Mapped[int | None]
    max_endpoints: Mapped[int | None]
    payload_retention: Mapped[Count | None]  # In seconds.
    # No message of the tenant up to this id has a payload. See `retention/tenant_retention.py`.
    payloads_pruned_through: Mapped[str | None]

    __table_args__ = (
        Index("ix_tenants_created", "created_at", "id"),
        partial_index("ix_tenants_retention", "payload_retention", where="payload_retention IS NOT NULL"),
    )


class Endpoint(Base):
    """A recipient of a tenant's messages. A deleted endpoint keeps its row, since the history refers to it."""

    __tablename__ = "endpoints"

    id: Mapped[Key] = mapped_column(primary_key=True)
    tenant: Mapped[Key] = mapped_column(ForeignKey("tenants.id"))
    created_at: Mapped[datetime]
    deleted_at: Mapped[datetime | None]

    uid: Mapped[Key | None]  # The producer's own name for the endpoint.
    kind: Mapped[str] = mapped_column(default=EndpointKind.PUSH, server_default=EndpointKind.PUSH)
    # The URL's credentials are only in `sealed`. A pull endpoint's URL is empty.
    url: Mapped[str] = mapped_column(SecretUrl, server_default="")
    # The URL's scheme, host and port, which are not secret and can be searched. Setting `url` also sets this.
    origin: Mapped[str] = mapped_column(
        default=lambda insert: origin_of(insert.get_current_parameters()["url"]), server_default=""
    )
    description: Mapped[str] = mapped_column(default="")
    event_types: Mapped[list[str]] = mapped_column(default=list)
    header_names: Mapped[list[str]] = mapped_column(default=list)
    filter: Mapped[str | None]  # JSON text, in which numbers keep their exact spelling.
    # When the filter, or the event types of an endpoint with a filter, last changed. Earlier messages had other rules.
    filter_changed_at: Mapped[datetime | None]
    template: Mapped[str | None] = mapped_column(SecretText)
    template_changed_at: Mapped[datetime | None]
    signing: Mapped[str]
    key_id: Mapped[str | None]
    signature_header: Mapped[str | None]
    timeout: Mapped[float | None] = mapped_column(Double)  # In seconds.
    accepted_statuses: Mapped[tuple[int, ...]] = mapped_column(Numbers, default=(), server_default="")
    ordered: Mapped[bool] = mapped_column(default=False, server_default=false())
    # These two hold only the parts that may be shown. The complete values, with their secrets, are in `sealed`.
    tls: Mapped[dict[str, str | None] | None] = mapped_column(JSON(none_as_null=True))
    oauth: Mapped[dict[str, str | None] | None] = mapped_column(OAuthOptions)
    revision: Mapped[int] = mapped_column(default=0, server_default="0")  # See `EndpointRevision`.
    sealed: Mapped[bytes]  # An encrypted `EndpointSecrets`.
    grace_ends_at: Mapped[datetime | None]

    rate_limit_per_minute: Mapped[int | None]
    # Whether a portal link or a tenant's key set that limit. If so, the tenant's plan caps it even when it is lowered.
    rate_limit_by_customer: Mapped[bool] = mapped_column(default=False, server_default=false())
    planned_rate_limit: Mapped[int | None] = column_property(
        select(Tenant.rate_limit_per_minute).where(Tenant.id == tenant).correlate_except(Tenant).scalar_subquery(),
        expire_on_flush=False,
    )
    rate_limit_due_at: Mapped[datetime | None]  # The state of its `Throttle`.
    held_until: Mapped[datetime | None]  # The receiver asked, with Retry-After, for no requests before this time.

    paused_at: Mapped[datetime | None]
    disabled_at: Mapped[datetime | None]
    disabled_reason: Mapped[str | None]
    # Whether an operator, a command or a key without a tenant paused or disabled it. A customer cannot undo that.
    paused_by_operator: Mapped[bool] = mapped_column(default=False, server_default=false())
    disabled_by_operator: Mapped[bool] = mapped_column(default=False, server_default=false())
    consecutive_failures: Mapped[int] = mapped_column(default=0)
    # When the first failed attempt since the last success began, and how the latest attempt failed.
    failing_since: Mapped[datetime | None]
    error_code: Mapped[str | None]
    status_code: Mapped[int | None]
    last_attempt_was_fast: Mapped[bool | None]  # Whether it succeeded within 2 s. None before the first attempt.

    # When the outage began that `endpoint.failing` has announced. Only `endpoint.recovered` clears it, so that closing
    # the breaker by hand neither repeats the first alert nor loses the second.
    outage_since: Mapped[datetime | None]
    breaker_opened_at: Mapped[datetime | None]
    breaker_closed_at: Mapped[datetime | None]  # The wait of `breaker_after` starts no earlier than this.
    probe_at: Mapped[datetime | None]
    # How long the endpoint has been paused since the breaker opened, and when the last pause ended.
    breaker_paused_ms: Mapped[Count | None]
    breaker_resumed_at: Mapped[datetime | None]

    # These three are for pull endpoints. One that was imported has no token until the token is first rotated.
    pull_token_hash: Mapped[str | None]
    last_pulled_at: Mapped[datetime | None]  # It is written at most once a minute.
    expiry_counts_from: Mapped[datetime | None]  # When its last pause or freeze ended. See `retention/pull_expiry.py`.

    # These record the progress of a change to the endpoint's whole backlog. See `queue/backlog_changes.py`.
    cancelling_before: Mapped[datetime | None]
    retry_cursor: Mapped[str | None]
    retry_all: Mapped[bool | None]
    order_cursor: Mapped[str | None]

    __table_args__ = (
        Index("ix_endpoints_tenant", "tenant", "id"),
        partial_index("ix_endpoints_uid", "uid", "tenant", where="uid IS NOT NULL AND deleted_at IS NULL", unique=True),
        partial_index("ix_endpoints_failing", "failing_since", where="failing_since IS NOT NULL"),
        partial_index("ix_endpoints_urgency", text(str(URGENCY)), text(str(TROUBLE_SINCE)), where=IN_TROUBLE.text),
        partial_index("ix_endpoints_signing", "signing", "key_id", where=HEALTHY_WITH_OTHER_SIGNING.text),
        partial_index("ix_endpoints_troubled", "id", where=_MAYBE_TROUBLED),
        partial_index("ix_endpoints_deleted", "id", where="deleted_at IS NOT NULL"),
    )

    @validates("url")
    def _keep_origin_in_step(self, _name: str, url: str) -> str:
        self.origin = origin_of(url)
        return url

    @property
    def is_pull(self) -> bool:
        return self.kind == EndpointKind.PULL

    @property
    def label(self) -> str:
        """What people call the endpoint: its URL or, if it has none, its uid or the end of its id."""
        return self.url or f"Pull endpoint {self.uid or self.id[-6:]}"

    @property
    def enabled(self) -> bool:
        return self.disabled_at is None

    @property
    def paused(self) -> bool:
        return self.paused_at is not None

    @property
    def deleted(self) -> bool:
        return self.deleted_at is not None


class EndpointRevision(Base):
    """An endpoint's URL and masked headers as they were before an edit, so that old attempts show what they used."""

    __tablename__ = "endpoint_revisions"

    endpoint_id: Mapped[Key] = mapped_column(ForeignKey("endpoints.id", ondelete="CASCADE"), primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    replaced_at: Mapped[datetime]
    url: Mapped[str] = mapped_column(SecretUrl, server_default="")
    headers: Mapped[dict[str, str]] = mapped_column(JSON)


class EventType(Base):
    __tablename__ = "event_types"

    name: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    description: Mapped[str] = mapped_column(default="")
    example: Mapped[bytes | None]  # JSON, exactly as it was given.
    schema: Mapped[bytes | None]  # A JSON Schema, exactly as it was given.
