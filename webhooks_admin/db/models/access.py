"""Who may come in, and what they did. Tokens and passwords are stored only as hashes."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column

from .base import Base, Key


class ApiKey(Base):
    __tablename__ = "api_keys"

    id: Mapped[Key] = mapped_column(primary_key=True)
    name: Mapped[str]
    tenant: Mapped[str | None]
    scope: Mapped[str | None]  # a `KeyScope`; None may do everything
    hint: Mapped[str]  # the key's first characters, to recognise it by
    token_hash: Mapped[Key] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]  # to within a minute or so
    created_by: Mapped[str | None]  # None if the audit log no longer told when release 0.3 was installed
    # The operator who made it. It is no foreign key: it stays when they are removed, and then matches no admin.
    maker_id: Mapped[Key | None]
    restricted: Mapped[bool] = mapped_column(default=False, server_default=false())  # see `api_keys.is_restricted`
    kept_by: Mapped[str | None]  # who chose that it should outlast its maker's rights


class Operator(Base):
    __tablename__ = "operators"

    id: Mapped[Key] = mapped_column(primary_key=True)
    name: Mapped[Key] = mapped_column(unique=True)  # lower case
    password_hash: Mapped[str]  # blank for one who logs in through an OpenID provider
    read_only: Mapped[bool]  # with single sign-on, only as last recorded; ask `roles.present_role`
    created_at: Mapped[datetime]
    oidc_issuer: Mapped[str | None]
    oidc_subject: Mapped[str | None]
    # The entries of `oidc_admins` or `oidc_viewers` that would match what the provider said at their last login.
    # Release 0.2 did not store them, so until the next login they are None, or presumed from the name and the settings.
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

    subject: Mapped[Key] = mapped_column(primary_key=True)  # a hash of the name or the address that failed
    count: Mapped[int]
    last_at: Mapped[datetime]


class PortalLink(Base):
    __tablename__ = "portal_links"

    id: Mapped[Key] = mapped_column(primary_key=True)
    token_hash: Mapped[Key] = mapped_column(unique=True)
    tenant: Mapped[str]
    read_only: Mapped[bool]
    expires_at: Mapped[datetime]
    ended: Mapped[bool] = mapped_column(default=False, server_default=false())  # by somebody, before its time
    link_user: Mapped[str | None]  # whom it was made for
    return_url: Mapped[str | None]
    created_by: Mapped[str | None]
    key_id: Mapped[Key | None]  # the API key that made it, with which it ends
    maker_id: Mapped[Key | None]  # the operator who made it, with whose right to change things it ends

    __table_args__ = (Index("ix_portal_links_tenant", "tenant", "expires_at"),)


class FormRecord(Base):
    """A request's stored answer, or a form's draft, which only its sender can find and decrypt."""

    __tablename__ = "form_records"

    key: Mapped[Key] = mapped_column(primary_key=True)
    content: Mapped[bytes]
    expires_at: Mapped[datetime]
    tenant: Mapped[Key | None]  # whose data it holds

    __table_args__ = (Index("ix_form_records_tenant", "tenant"), Index("ix_form_records_expiry", "expires_at"))


class AuditEntry(Base):
    __tablename__ = "audit_entries"

    id: Mapped[Key] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    channel: Mapped[str]
    actor: Mapped[str]
    key_id: Mapped[str | None]  # if the actor is an API key
    link_user: Mapped[str | None]  # if it is a portal link that names its user
    action: Mapped[str]
    tenant: Mapped[Key | None]
    endpoint_id: Mapped[Key | None]
    detail: Mapped[str]

    __table_args__ = (
        Index("ix_audit_entries_endpoint", "endpoint_id", "id"),
        Index("ix_audit_entries_tenant", "tenant", "id"),
    )
