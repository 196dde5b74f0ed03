"""The tables for API keys, operators, sessions, portal links and the audit log.

API keys, session tokens, link tokens and passwords are stored only as hashes.
"""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Key, partial_index


class ApiKey(Base):
    __tablename__ = "api_keys"

    id: Mapped[Key] = mapped_column(primary_key=True)
    name: Mapped[str]
    tenant: Mapped[str | None]
    scope: Mapped[str | None]  # a `KeyScope`, or None if the key may do everything
    hint: Mapped[str]  # the key's first characters, shown so that people can recognise the key
    token_hash: Mapped[Key] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]
    expires_at: Mapped[datetime | None]
    expiry_announced: Mapped[bool] = mapped_column(default=False, server_default=false())  # by an alert
    last_used_at: Mapped[datetime | None]  # accurate to about a minute
    created_by: Mapped[str | None]  # None for a key from before release 0.3 whose audit entry had been pruned
    # The id of the operator who made the key. This is not a foreign key, because the id must remain after the operator
    # is removed: that is how the key is known to have lost its maker.
    maker_id: Mapped[Key | None]
    restricted: Mapped[bool] = mapped_column(default=False, server_default=false())  # see `api_keys.is_restricted`
    kept_by: Mapped[str | None]  # who chose to keep the key after its maker stopped being an admin

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def is_live(self, now: datetime) -> bool:
        return not (self.revoked_at or self.has_expired(now))


class Operator(Base):
    __tablename__ = "operators"

    id: Mapped[Key] = mapped_column(primary_key=True)
    name: Mapped[Key] = mapped_column(unique=True)  # lower case
    password_hash: Mapped[str]  # empty for an operator who uses single sign-on
    read_only: Mapped[bool]  # may be out of date with single sign-on; use `roles.present_role`
    support: Mapped[bool] = mapped_column(default=False, server_default=false())  # if true, so is `read_only`
    created_at: Mapped[datetime]
    oidc_issuer: Mapped[str | None]
    oidc_subject: Mapped[str | None]
    # The address, domain and groups that the provider reported at the operator's last login, written as entries of
    # settings like `oidc_admins`. If that login was under release 0.2, this is None or inferred from the operator's
    # name and the settings; `oidc_entries_presumed` marks an uncertain inference.
    oidc_entries: Mapped[list[str] | None]
    oidc_entries_presumed: Mapped[bool] = mapped_column(default=False, server_default=false())

    __table_args__ = (Index("ix_operators_oidc", "oidc_issuer", "oidc_subject", unique=True),)


class OperatorSession(Base):
    __tablename__ = "operator_sessions"

    token_hash: Mapped[Key] = mapped_column(primary_key=True)
    operator_id: Mapped[Key] = mapped_column(ForeignKey("operators.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime]


class LoginFailure(Base):
    __tablename__ = "login_failures"

    subject: Mapped[Key] = mapped_column(primary_key=True)  # a hash of the login name, the IP address or both
    count: Mapped[int]
    last_at: Mapped[datetime]


class PortalLink(Base):
    __tablename__ = "portal_links"

    id: Mapped[Key] = mapped_column(primary_key=True)
    token_hash: Mapped[Key] = mapped_column(unique=True)
    tenant: Mapped[str]
    read_only: Mapped[bool]
    expires_at: Mapped[datetime]
    # True if the link was ended before it expired
    ended: Mapped[bool] = mapped_column(default=False, server_default=false())
    link_user: Mapped[str | None]  # the person whom the link was made for
    return_url: Mapped[str | None]
    created_by: Mapped[str | None]
    key_id: Mapped[Key | None]  # the API key that made the link; revoking the key ends the link
    maker_id: Mapped[Key | None]  # the operator who made the link, which works only while that operator is an admin

    __table_args__ = (Index("ix_portal_links_tenant", "tenant", "expires_at"),)


class FormRecord(Base):
    """An encrypted response or form draft that only the request's sender can read. See `access.form_records`."""

    __tablename__ = "form_records"

    key: Mapped[Key] = mapped_column(primary_key=True)
    content: Mapped[bytes]
    expires_at: Mapped[datetime]
    tenant: Mapped[Key | None]  # the tenant whose data the record holds, so that erasing the tenant deletes it

    __table_args__ = (Index("ix_form_records_tenant", "tenant"), Index("ix_form_records_expiry", "expires_at"))


class AuditEntry(Base):
    __tablename__ = "audit_entries"

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    channel: Mapped[str]
    actor: Mapped[str]
    key_id: Mapped[str | None]  # set if the actor is an API key
    link_user: Mapped[str | None]  # set if the actor is a portal link that names its user
    action: Mapped[str]
    tenant: Mapped[Key | None]
    endpoint_id: Mapped[Key | None]
    detail: Mapped[str]

    @property
    def subject(self) -> str | None:
        """What the action was done to: the endpoint's id if it concerns an endpoint, and otherwise the `detail`."""
        return self.endpoint_id or self.detail or None

    __table_args__ = (
        Index("ix_audit_entries_endpoint", "endpoint_id", "id"),
        Index("ix_audit_entries_tenant", "tenant", "id"),
        Index("ix_audit_entries_action", "action", "id"),
        Index("ix_audit_entries_actor", "actor", "id"),
        partial_index("ix_audit_entries_key", "key_id", "id", where="key_id IS NOT NULL"),
        partial_index("ix_audit_entries_link_user", "link_user", "id", where="link_user IS NOT NULL"),
    )
