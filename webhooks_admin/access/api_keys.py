"""Creates, revokes and authenticates API keys.

Only a SHA-256 hash of each key is stored. Keys are long and random, so they do not need a slow password hash.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from hashlib import sha256
from secrets import token_hex

from sqlalchemy import ColumnElement, bindparam, or_, select, update

from ..db.models import ApiKey
from ..db.store import Actor, Store, Transaction
from ..errors import Invalid, NotFound, quoted
from ..tenants.registry import refuse_if_being_erased
from ..values.ids import clean_id, new_id
from ..values.names import clean_name, clean_text
from ..values.times import rfc3339
from . import audit, roles

EXPIRY_WARNING = timedelta(days=14)  # how long before a key expires operators are warned

_USE_NOTED_EVERY = timedelta(minutes=1)
_UNREVOKED = select(ApiKey).where(ApiKey.token_hash == bindparam("hash"), ApiKey.revoked_at.is_(None))


class KeyScope(StrEnum):
    """A limit on what an API key may do. A key without a scope may do everything."""

    PUBLISH = "publish"
    READ = "read"
    METRICS = "metrics"

    @property
    def allows(self) -> str:
        """Describe what the scope permits, in words that complete the sentence "This key may only ..."."""
        return {"publish": "publish", "read": "read, and sees no secret", "metrics": "read /metrics"}[self]


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity and rights of the API key that authenticated a request."""

    name: str
    tenant: str | None
    key_id: str | None = field(default=None, compare=False)
    scope: KeyScope | None = None
    restricted: bool = False  # see `is_restricted`
    expires_at: datetime | None = None

    @property
    def actor(self) -> Actor:
        return audit.KeyActor("api", self.name, self.key_id)


def hash_token(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


def clean_key_name(name: str) -> str:
    name = clean_text(name, "name", 100)
    if not name or not name.isprintable():
        raise Invalid("name", "must be one line that says who uses the key.")
    return name


def check_scope(scope: KeyScope | None, tenant: str | None) -> None:
    if scope == KeyScope.METRICS and tenant is not None:
        raise Invalid("scope", "metrics cannot go with a tenant, since /metrics tells of all tenants.")


def check_lifetime(lifetime: timedelta | None) -> None:
    if lifetime is not None and lifetime < timedelta(seconds=1):
        raise Invalid("expires_in", "must be at least a second. Leave it out for a key that never expires.")


def live_condition(tx: Transaction) -> ColumnElement[bool]:
    """Return the SQL condition for keys that are neither revoked nor expired."""
    return ApiKey.revoked_at.is_(None) & (ApiKey.expires_at.is_(None) | (ApiKey.expires_at > tx.now))


def create_key(
    tx: Transaction,
    name: str,
    tenant: str | None = None,
    scope: KeyScope | None = None,
    lifetime: timedelta | None = None,
) -> tuple[ApiKey, str]:
    """Create an API key and return its row and its secret value. Only the value's hash is stored."""
    name = clean_key_name(name)
    check_scope(scope, tenant)
    check_lifetime(lifetime)
    token = f"whk_{token_hex(24)}"
    key = ApiKey(
        id=new_id("key", tx.now),
        name=name,
        tenant=None if tenant is None else clean_name(tenant, "tenant"),
        scope=scope,
        hint=token[:10],
        token_hash=hash_token(token),
        created_at=tx.now,
        expires_at=None if lifetime is None else tx.now + lifetime,
        created_by=audit.actor_label(tx.actor),
        maker_id=audit.operator_id_of(tx.actor),
    )
    if key.tenant:
        refuse_if_being_erased(tx, [key.tenant])
    tx.session.add(key)
    limits = (f", scope {scope}" if scope else "") + (f", expires {rfc3339(key.expires_at)}" if key.expires_at else "")
    audit.record(tx, "api_key.created", described(key) + limits, tenant=key.tenant)
    return key, token


def list_keys(tx: Transaction) -> list[ApiKey]:
    return list(tx.session.scalars(select(ApiKey).order_by(ApiKey.id.desc())))


def described(key: ApiKey) -> str:
    return f"{key.name} ({key.id})"


def is_restricted(tx: Transaction, key: ApiKey) -> bool:
    """Return whether the key is limited to publishing because the operator who made it is not an admin any more.

    The limit lasts until an admin keeps or revokes the key. Once `key.restricted` is stored, the limit holds even if
    the maker becomes an admin again. The maker's current role is checked as well, because the flag can be missing: this
    process may have different single sign-on settings from the others, or the key may have been created at the moment
    when its maker was removed.
    """
    return key.restricted or (key.maker_id is not None and not key.kept_by and not roles.is_admin(tx, key.maker_id))


def restricted_keys(tx: Transaction) -> list[ApiKey]:
    """Return the restricted API keys that an admin has yet to keep or revoke."""
    live = select(ApiKey).where(live_condition(tx), ApiKey.restricted | ApiKey.maker_id.is_not(None))
    return [key for key in tx.session.scalars(live.order_by(ApiKey.id)).all() if is_restricted(tx, key)]


def expiring_keys(tx: Transaction) -> list[ApiKey]:
    """Return the live API keys that expire within `EXPIRY_WARNING`, the soonest first."""
    soon = select(ApiKey).where(live_condition(tx), ApiKey.expires_at <= tx.now + EXPIRY_WARNING)
    return list(tx.session.scalars(soon.order_by(ApiKey.expires_at, ApiKey.id)))


def find_live_key(tx: Transaction, which: str) -> ApiKey:
    """Return the live API key whose id, name or secret value is `which`. Raise if none or several match."""
    which = clean_text(which, "key", 200)
    named = or_(ApiKey.id == clean_id(which), ApiKey.name == which, ApiKey.token_hash == hash_token(which))
    keys = tx.session.scalars(select(ApiKey).where(named, live_condition(tx))).all()
    if not keys:
        shown = which[:10] + "…" if which.startswith("whk_") else which
        raise NotFound(f"There is no live API key {quoted(shown)}.", hint="`webhooks-admin api-key list` shows them.")
    if len(keys) > 1:
        raise Invalid(
            "key", f"{len(keys)} keys are named {quoted(which)}; give an id: {', '.join(k.id for k in keys)}."
        )
    return keys[0]


def revoke_key(tx: Transaction, which: str) -> ApiKey:
    """Revoke the API key whose id, name or secret value is `which`. Every process refuses the key within a second."""
    key = find_live_key(tx, which)
    key.revoked_at = tx.now
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "api_key.revoked", described(key), tenant=key.tenant)
    return key


def has_any(tx: Transaction, tenant: str) -> bool:
    """Return whether any API key, revoked or not, is limited to this tenant."""
    return tx.execute(select(ApiKey.id).where(ApiKey.tenant == tenant).limit(1)).first() is not None


def revoke_keys_of(tx: Transaction, tenant: str) -> None:
    tx.execute(update(ApiKey).where(ApiKey.tenant == tenant, ApiKey.revoked_at.is_(None)).values(revoked_at=tx.now))
    tx.follow_ups.append(tx.store.cache.forget)


def is_live(tx: Transaction, token: str) -> bool:
    key = tx.session.scalar(_UNREVOKED, {"hash": hash_token(token)})
    return key is not None and not key.has_expired(tx.now)


def authenticate(store: Store, token: str) -> Caller | None:
    """Return the caller that this API key identifies, or None if the key is unknown, revoked or expired."""
    now, digest = store.clock(), hash_token(token)
    cache = store.cache.at(now)
    if ("key", digest) not in cache:
        with store.read() as tx:
            if (key := tx.session.scalar(_UNREVOKED, {"hash": digest})) is None or key.has_expired(now):
                return None
            scope = KeyScope(key.scope) if key.scope else None
            cache["key", digest] = Caller(key.name, key.tenant, key.id, scope, is_restricted(tx, key), key.expires_at)
        if key.last_used_at is None or now - key.last_used_at >= _USE_NOTED_EVERY:
            store.tally.key_used(key.id, now)
    caller: Caller = cache["key", digest]
    return None if caller.expires_at and caller.expires_at <= now else caller


def expired_at(tx: Transaction, token: str) -> datetime | None:
    """Return when this API key expired, or None if it is unknown, revoked or live."""
    key = tx.session.scalar(_UNREVOKED, {"hash": hash_token(token)})
    return key.expires_at if key and key.has_expired(tx.now) else None
